cmake_minimum_required(VERSION 3.25)

option(MONOGRAPH_BUILD_COMPILER "Build the parts that need MLIR" ON)
option(MONOGRAPH_BUILD_TESTS "Build the tests" ON)

include(cmake/MonographToolchain.cmake)
project(Monograph VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)

add_compile_options(-Wall -Wextra -Wno-unused-parameter -ffunction-sections
                    -fdata-sections)
include_directories(${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include)

include(GNUInstallDirs)
include(MonographDependencies)
if(MONOGRAPH_BUILD_COMPILER)
  include(MonographMLIR)
endif()

add_subdirectory(include/monograph)
add_subdirectory(lib)
add_subdirectory(tools)
if(MONOGRAPH_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
