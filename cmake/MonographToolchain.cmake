# Picks the compiler and the linker, unless they are given. It is read before
# project(), so that tools/dev, pip and plain CMake all build the same thing.

# scikit-build-core fills CXX with the compiler that built Python.
if(NOT DEFINED CMAKE_CXX_COMPILER AND (SKBUILD OR NOT DEFINED ENV{CXX}))
  find_program(MONOGRAPH_CLANG clang-22)
  find_program(MONOGRAPH_CLANGXX clang++-22)
  find_program(MONOGRAPH_LLD ld.lld-22)
  if(MONOGRAPH_CLANG AND MONOGRAPH_CLANGXX AND MONOGRAPH_LLD)
    set(CMAKE_C_COMPILER ${MONOGRAPH_CLANG} CACHE FILEPATH "")
    set(CMAKE_CXX_COMPILER ${MONOGRAPH_CLANGXX} CACHE FILEPATH "")
    foreach(kind EXE SHARED MODULE)
      set(CMAKE_${kind}_LINKER_FLAGS_INIT -fuse-ld=lld-22)
    endforeach()
  elseif(MONOGRAPH_BUILD_COMPILER)
    message(FATAL_ERROR
      "Monograph is built with clang-22 and lld-22, which are not both on PATH. "
      "Install them, or set CMAKE_C_COMPILER and CMAKE_CXX_COMPILER. On Debian 12:\n"
      "  apt-get install clang-22 lld-22")
  endif()
endif()

set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build")
# Assertions stay on: a crash is better than a wrong program.
set(CMAKE_CXX_FLAGS_RELEASE -O2 CACHE STRING "Flags of a release build")
