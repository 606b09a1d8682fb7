add_monograph_unittest(ReportTests ReportTest.cpp LINK MonographReport MLIR LLVM)
