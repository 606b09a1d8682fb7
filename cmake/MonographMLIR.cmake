# Finds MLIR 22 and defines how the compiler's libraries are built against it.

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR
    "Monograph needs MLIR 22, but ${MLIR_DIR} holds ${LLVM_PACKAGE_VERSION}. "
    "Set MLIR_DIR to the lib/cmake/mlir folder of an MLIR 22.")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include_directories(SYSTEM ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})

add_custom_target(monograph-headers)

# Parsing MLIR's headers is most of the time that a file takes to compile.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(MonographPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_compile_options(MonographPrecompiled PRIVATE -fno-exceptions)
target_precompile_headers(MonographPrecompiled PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h>
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/MLProgram/IR/MLProgram.h>
  <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/IR/IRMapping.h>
  <mlir/Pass/Pass.h>
  <mlir/Pass/PassManager.h>)

# Adds a library of the compiler. It names no MLIR library, because the plugin
# takes MLIR from the process that loads it, and the driver links it statically.
function(add_monograph_library name)
  cmake_parse_arguments(ARG "" "" "LINK_LIBS" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_compile_options(${name} PRIVATE -fno-exceptions)
  target_precompile_headers(${name} REUSE_FROM MonographPrecompiled)
  target_link_libraries(${name} PUBLIC ${ARG_LINK_LIBS})
  add_dependencies(${name} monograph-headers)
endfunction()

# Makes a tool that runs where LLVM is not installed. The archives are named by
# path, as Debian's CMake targets all lead to the shared libraries.
function(monograph_link_mlir_statically target)
  file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
  list(JOIN archives "," archives)
  target_link_libraries(${target} PRIVATE
    "$<LINK_GROUP:RESCAN,${archives}>" -l:libz.so.1 -l:libzstd.so.1)
  target_link_options(${target} PRIVATE LINKER:--gc-sections -static-libstdc++)
endfunction()
