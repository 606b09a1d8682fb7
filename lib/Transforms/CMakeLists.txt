add_monograph_library(MonographTransformUtils
  Decisions.cpp
  OrderKey.cpp
  StageBuilder.cpp
  LINK_LIBS MonographAnalysis)

add_subdirectory(Expansion)
add_subdirectory(Fusion)
add_subdirectory(Graph)
add_subdirectory(Input)
add_subdirectory(Profile)
add_subdirectory(Schedule)
