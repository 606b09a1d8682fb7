add_monograph_unittest(AnalysisTests IndexMathTest.cpp
  LINK MonographAnalysis MLIR LLVM)
