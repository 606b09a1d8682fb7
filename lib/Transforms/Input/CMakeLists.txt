add_monograph_library(MonographInputTransforms
  HoistPools.cpp
  InlineCalls.cpp
  RemoveDeadCode.cpp
  Simplify.cpp
  SimplifyBranches.cpp
  SimplifyLoops.cpp
  SimplifyScatters.cpp
  LINK_LIBS MonographTransformUtils)
