# What find_package(Monograph) reads.
#
#   Monograph::Runtime  The library with the C API.
#   Monograph::Dialect  The mg dialect, given COMPONENTS Dialect. It finds MLIR,
#                       but links none of it: a plugin takes MLIR from its tool.

include(CMakeFindDependencyMacro)
include(${CMAKE_CURRENT_LIST_DIR}/MonographRuntimeTargets.cmake)

foreach(component IN LISTS Monograph_FIND_COMPONENTS)
  set(file ${CMAKE_CURRENT_LIST_DIR}/Monograph${component}.cmake)
  if(EXISTS ${file})
    include(${file})
  endif()
  if(TARGET Monograph::${component})
    set(Monograph_${component}_FOUND TRUE)
  elseif(Monograph_FIND_REQUIRED_${component})
    set(Monograph_FOUND FALSE)
    set(Monograph_NOT_FOUND_MESSAGE "Its component ${component} is not installed.")
  endif()
endforeach()
