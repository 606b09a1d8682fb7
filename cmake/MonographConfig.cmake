# What find_package(Monograph) reads. Monograph::Runtime is the library with the C API.
include(${CMAKE_CURRENT_LIST_DIR}/MonographRuntimeTargets.cmake)
