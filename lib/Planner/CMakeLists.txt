add_library(MonographPlanner STATIC
  BufferTable.cpp
  CSV.cpp
  Checker.cpp
  FirstFit.cpp
  Packing.cpp
  Planner.cpp
)
target_compile_options(MonographPlanner PRIVATE -fno-exceptions)
