add_subdirectory(Report)
