add_monograph_library(MonographPipelines
  Pipelines.cpp
  LINK_LIBS
  MonographConversion
  MonographFusionTransforms
  MonographGraphTransforms
  MonographInputTransforms
  MonographProfileTransforms)

add_monograph_library(MonographCompiler
  Compiler.cpp
  LINK_LIBS MonographPipelines MonographReport MonographTarget)
