# Stands for the code that the compiler generates, so it is never instrumented.
add_library(MonographTestKernels MODULE Kernels.cpp)
target_compile_options(MonographTestKernels PRIVATE -fno-sanitize=all)
set_target_properties(MonographTestKernels PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_monograph_unittest(MonographRuntimeTests
  APITest.cpp
  CPUTest.cpp
  FormatTest.cpp
  FuzzTest.cpp
  Sketch.cpp
  SoakTest.cpp
  ValidatorTest.cpp
  LINK monograph MonographRunTool)
add_dependencies(MonographRuntimeTests MonographTestKernels)
target_compile_definitions(MonographRuntimeTests PRIVATE
  MONOGRAPH_TEST_KERNELS="$<TARGET_FILE:MonographTestKernels>")
