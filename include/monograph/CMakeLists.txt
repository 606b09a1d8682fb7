add_subdirectory(Program)
