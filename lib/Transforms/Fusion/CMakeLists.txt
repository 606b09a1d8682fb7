add_monograph_library(MonographFusionTransforms
  ChannelsLast.cpp
  Epilogue.cpp
  FormKernels.cpp
  ForwardScatters.cpp
  FuseControlFlow.cpp
  FuseConvolutions.cpp
  Gelu.cpp
  InlineStages.cpp
  KernelCost.cpp
  Parts.cpp
  Rewriting.cpp
  SelectLibraryCalls.cpp
  ShapeReductions.cpp
  SplitComponents.cpp
  LINK_LIBS MonographInputTransforms)
