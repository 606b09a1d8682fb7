# Defines how the compiler's libraries and tools are built against MLIR.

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

# Links a tool with MLIR. STATIC makes one that runs where LLVM is not installed,
# and SHARED one that loads plugins. An MLIR that has only one kind of library
# serves for both.
function(monograph_link_mlir target kind)
  # Debian's CMake targets all lead to the shared libraries, so go by path.
  file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
  if(TARGET MLIR AND (kind STREQUAL "SHARED" OR NOT archives MATCHES "libMLIRIR"))
    target_link_libraries(${target} PRIVATE MLIR LLVM)
    return()
  endif()
  list(JOIN archives "," archives)
  target_link_libraries(${target} PRIVATE
    "$<LINK_GROUP:RESCAN,${archives}>" -l:libz.so.1 -l:libzstd.a)
  target_link_options(${target} PRIVATE LINKER:--gc-sections -static-libstdc++)
endfunction()
