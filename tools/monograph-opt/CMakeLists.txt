add_executable(monograph-opt monograph-opt.cpp)
target_link_libraries(monograph-opt PRIVATE MonographPipelines MLIR LLVM)
