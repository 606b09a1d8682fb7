# Finds what the build needs, and names all that is missing in one message.

set(missing)
find_program(MONOGRAPH_FLATC flatc)
if(NOT MONOGRAPH_FLATC)
  list(APPEND missing flatbuffers-compiler)
endif()

function(monograph_require_header header package)
  string(MAKE_C_IDENTIFIER "MONOGRAPH_${header}" variable)
  find_path(${variable} ${header})
  mark_as_advanced(${variable})
  if(${variable})
    include_directories(SYSTEM ${${variable}})
  else()
    set(missing ${missing} ${package} PARENT_SCOPE)
  endif()
endfunction()
monograph_require_header(dlpack/dlpack.h libdlpack-dev)
monograph_require_header(flatbuffers/flatbuffers.h libflatbuffers-dev)
monograph_require_header(nlohmann/json.hpp nlohmann-json3-dev)
monograph_require_header(xxhash.h libxxhash-dev)

if(MONOGRAPH_BUILD_COMPILER)
  # CMake would pass over a wrong folder in silence, and take another MLIR.
  if(MLIR_DIR AND NOT EXISTS ${MLIR_DIR}/MLIRConfig.cmake)
    message(FATAL_ERROR
      "MLIR_DIR is ${MLIR_DIR}, which has no MLIRConfig.cmake. "
      "Set it to the lib/cmake/mlir folder of an MLIR 22.")
  endif()
  find_package(MLIR QUIET CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
  if(NOT MLIR_FOUND)
    list(APPEND missing libmlir-22-dev llvm-22-dev mlir-22-tools)
  elseif(NOT LLVM_VERSION_MAJOR EQUAL 22)
    message(FATAL_ERROR
      "Monograph needs MLIR 22, but ${MLIR_DIR} holds ${LLVM_PACKAGE_VERSION}. "
      "Set MLIR_DIR to the lib/cmake/mlir folder of an MLIR 22.")
  endif()
endif()

if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR
    "Monograph cannot be built without these packages, as Debian 12 names them:\n"
    "  apt-get install ${missing}\n"
    "Set CMAKE_PREFIX_PATH or MLIR_DIR if they are installed elsewhere.")
endif()
