add_monograph_library(MonographStageBuilder
  StageBuilder.cpp
  LINK_LIBS MonographAnalysis)

add_subdirectory(Fusion)
add_subdirectory(Graph)
add_subdirectory(Input)
add_subdirectory(Profile)
