add_subdirectory(Report)

add_monograph_library(MonographTarget
  Backend.cpp
  Calls.cpp
  Globals.cpp
  Host/HostBackend.cpp
  Host/HostMachine.cpp
  Kernel/Atomics.cpp
  Kernel/BodyEmitter.cpp
  Kernel/Faults.cpp
  Kernel/Indexer.cpp
  Kernel/FunctionEmitter.cpp
  Kernel/KernelGenerator.cpp
  Kernel/LaunchEmitter.cpp
  Kernel/ResidentEmitter.cpp
  Kernel/LoadHoisting.cpp
  Kernel/Machine.cpp
  Kernel/Mailbox.cpp
  Kernel/PackedEmitter.cpp
  Kernel/Primitives.cpp
  Kernel/ProductEmitter.cpp
  Kernel/ReductionEmitter.cpp
  Kernel/RunEmitter.cpp
  LowerToLLVM.cpp
  NVPTX/CUDABackend.cpp
  NVPTX/CUDAMachine.cpp
  Serializer.cpp
  Sizes.cpp
  Translate.cpp
  LINK_LIBS MonographAnalysis MonographMemoryAnalysis MonographProgram)
add_dependencies(MonographTarget MonographSchema)
