add_subdirectory(unit)

if(MONOGRAPH_BUILD_COMPILER)
  configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
  find_program(MONOGRAPH_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR}
               REQUIRED)
  file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  file(CREATE_LINK ${MONOGRAPH_LIT}
       ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/monograph-lit SYMBOLIC)
endif()
