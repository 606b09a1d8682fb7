add_monograph_library(MonographExpansionTransforms
  ExpandAttention.cpp
  ExpandConvolution.cpp
  ExpandLinearAlgebra.cpp
  ExpandSample.cpp
  ExpandScan.cpp
  ExpandSort.cpp
  OrderScatters.cpp
  LINK_LIBS MonographInputTransforms)
