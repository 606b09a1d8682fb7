add_monograph_library(MonographProfile
  PrintMemoryProfile.cpp
  LINK_LIBS MonographMemoryAnalysis)
