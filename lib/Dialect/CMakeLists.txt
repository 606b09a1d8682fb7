add_monograph_library(MonographDialect
  ControlFlowOps.cpp
  Dialect.cpp
  GraphOps.cpp
  MemoryOps.cpp
  StageOps.cpp
  TensorOps.cpp)
