add_monograph_library(MonographConversion
  CheckInput.cpp
  ConvertToStages.cpp
  FinishStage.cpp
  Globals.cpp
  GuardScalars.cpp
  LowerArgReduce.cpp
  LowerControlFlow.cpp
  LowerConvolution.cpp
  LowerIndexing.cpp
  LowerLinalg.cpp
  LowerRandom.cpp
  LowerRelayout.cpp
  LowerTensor.cpp
  Normalize.cpp
  ThreadState.cpp
  LINK_LIBS MonographInputTransforms)
