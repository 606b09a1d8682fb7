add_monograph_library(MonographTransformUtils
  Decisions.cpp
  Expander.cpp
  OrderKey.cpp
  Rewrites.cpp
  StageBuilder.cpp
  StaticShapePass.cpp
  LINK_LIBS MonographAnalysis)

add_subdirectory(Attention)
add_subdirectory(Expansion)
add_subdirectory(Fusion)
add_subdirectory(Graph)
add_subdirectory(Input)
add_subdirectory(Profile)
add_subdirectory(Schedule)
