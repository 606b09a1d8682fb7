add_subdirectory(Planner)
