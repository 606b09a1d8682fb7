add_monograph_library(MonographExpansionTransforms
  ExpandAttention.cpp
  ExpandConvolution.cpp
  ExpandScan.cpp
  ExpandSort.cpp
  Expander.cpp
  OrderScatters.cpp
  LINK_LIBS MonographInputTransforms)
