add_library(MonographPlanner STATIC
  Checker.cpp
  FirstFit.cpp
  Packing.cpp
  Planner.cpp
)
target_compile_options(MonographPlanner PRIVATE -fno-exceptions)
