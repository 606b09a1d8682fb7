add_library(MonographPlanner STATIC
  Bounds.cpp
  BufferTable.cpp
  CSV.cpp
  Checker.cpp
  FirstFit.cpp
  Greedy.cpp
  Packing.cpp
  Planner.cpp
  Search.cpp
  Skyline.cpp
  Split.cpp
)
# Fused multiply-adds would make a plan depend on the processor.
target_compile_options(MonographPlanner PRIVATE -fno-exceptions -ffp-contract=off)
