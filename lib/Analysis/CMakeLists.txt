add_monograph_library(MonographAnalysis
  Fingerprint.cpp
  IndexMath.cpp
  MatrixProduct.cpp
  PackedWeights.cpp
  Reach.cpp
  Schedule.cpp
  Stages.cpp
  Window.cpp
  LINK_LIBS MonographDialect)
add_subdirectory(Memory)
