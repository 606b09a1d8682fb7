add_subdirectory(monograph-plan)
