add_monograph_library(MonographPipelines
  Pipelines.cpp
  VerifyLevel.cpp
  LINK_LIBS
  MonographAttentionTransforms
  MonographConversion
  MonographExpansionTransforms
  MonographFusionTransforms
  MonographGraphTransforms
  MonographInputTransforms
  MonographProfileTransforms
  MonographScheduleTransforms)

add_monograph_library(MonographOptimizer
  Files.cpp
  Optimizer.cpp
  LINK_LIBS MonographPipelines)
set_source_files_properties(Optimizer.cpp PROPERTIES
  COMPILE_DEFINITIONS MONOGRAPH_VERSION="${PROJECT_VERSION}")

add_monograph_library(MonographCompiler
  Compiler.cpp
  LINK_LIBS MonographOptimizer MonographReport MonographTarget)
