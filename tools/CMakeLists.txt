add_subdirectory(monograph-plan)
add_subdirectory(monograph-run)
if(MONOGRAPH_BUILD_COMPILER)
  add_subdirectory(monograph-compile)
  add_subdirectory(monograph-opt)
  add_subdirectory(monograph-plugin)

  # What the Python package holds.
  add_custom_target(monograph-package)
  add_dependencies(monograph-package
    monograph monograph-compile monograph-plan monograph-run)
  if(TARGET monograph-xla)
    add_dependencies(monograph-package monograph-xla)
  endif()
endif()
