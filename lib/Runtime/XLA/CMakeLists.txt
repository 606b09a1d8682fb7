# XLA's header comes with jaxlib, which pip and tools/dev install for the build.
file(GLOB packages ${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages)
find_path(MONOGRAPH_XLA_FFI xla/ffi/api/c_api.h HINTS ${packages}
          PATH_SUFFIXES jaxlib/include)
if(NOT MONOGRAPH_XLA_FFI)
  message(STATUS "Without jaxlib's headers, JAX cannot call programs")
  return()
endif()

add_library(monograph-xla MODULE Handler.cpp)
target_include_directories(monograph-xla SYSTEM PRIVATE ${MONOGRAPH_XLA_FFI})
target_link_libraries(monograph-xla PRIVATE monograph)
target_link_options(monograph-xla PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/lib/CAPI/exports.map)
set_target_properties(monograph-xla PROPERTIES INSTALL_RPATH $ORIGIN)

install(TARGETS monograph-xla DESTINATION monograph/lib
        COMPONENT Package EXCLUDE_FROM_ALL)
