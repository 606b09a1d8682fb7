add_monograph_library(MonographMemoryAnalysis
  Aliasing.cpp
  Lifetimes.cpp
  MemoryProfile.cpp
  SourceLocation.cpp
  Timeline.cpp
  LINK_LIBS MonographDialect)
