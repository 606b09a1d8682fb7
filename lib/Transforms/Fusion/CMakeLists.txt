add_monograph_library(MonographFusionTransforms
  FormKernels.cpp
  ForwardScatters.cpp
  FuseControlFlow.cpp
  InlineStages.cpp
  KernelCost.cpp
  Rewriting.cpp
  SelectLibraryCalls.cpp
  ShapeReductions.cpp
  LINK_LIBS MonographInputTransforms)
