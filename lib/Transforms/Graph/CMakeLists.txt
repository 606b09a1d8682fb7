add_monograph_library(MonographGraphTransforms
  Accesses.cpp
  AgreeRanks.cpp
  AlternateBuffers.cpp
  Bufferize.cpp
  Bufferize/Coalescing.cpp
  Bufferize/CopyInsertion.cpp
  Bufferize/KernelAliasing.cpp
  Bufferize/Scheduling.cpp
  ForwardCopies.cpp
  LowerCond.cpp
  MakeResident.cpp
  MergeLaunches.cpp
  OrderNodes.cpp
  Ownership.cpp
  PlanMemory.cpp
  Prerequisites.cpp
  VerifyPlan.cpp
  VerifyPlan/Edges.cpp
  VerifyPlan/Exchanges.cpp
  VerifyPlan/Kernels.cpp
  VerifyPlan/Resident.cpp
  VerifyPlan/Touches.cpp
  LINK_LIBS MonographMemoryAnalysis MonographPlanner MonographTransformUtils)

# libstdc++ 12's std::stable_sort calls a function that it has deprecated.
target_compile_options(MonographGraphTransforms PRIVATE
  -Wno-deprecated-declarations)
