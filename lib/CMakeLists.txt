add_subdirectory(Planner)
if(MONOGRAPH_BUILD_COMPILER)
  add_subdirectory(Dialect)
endif()
