find_package(Threads REQUIRED)

add_library(MonographRuntime STATIC
  Arguments.cpp
  Artifact.cpp
  Device.cpp
  File.cpp
  Fork.cpp
  Graph.cpp
  Instance.cpp
  Interrupt.cpp
  Ledger.cpp
  Monitor.cpp
  Outside.cpp
  Pool.cpp
  Program.cpp
  Shapes.cpp
  Tensor.cpp
  Turnstile.cpp
  Walker.cpp
  CPU/Checker.cpp
  CPU/Emulator.cpp
  CPU/HostBackend.cpp
  CPU/HostExecutable.cpp
  CPU/HostModule.cpp
  CPU/Matmul.cpp
  CPU/Overlap.cpp
  CPU/Reference.cpp
  CPU/ThreadPool.cpp
)
target_link_libraries(MonographRuntime
  PUBLIC MonographProgram
  PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(CPU/Emulator.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-sanitize=all;-fcf-protection=none")

# Only the toolkit's headers are used. Its libraries are opened at run time.
option(MONOGRAPH_ENABLE_CUDA "Build the CUDA back end if there is a toolkit" ON)
if(MONOGRAPH_ENABLE_CUDA)
  find_package(CUDAToolkit 12.8 QUIET GLOBAL)
endif()
if(CUDAToolkit_FOUND)
  target_sources(MonographRuntime PRIVATE
    CUDA/CapturedCall.cpp
    CUDA/Context.cpp
    CUDA/DeviceBackend.cpp
    CUDA/DeviceExecutable.cpp
    CUDA/DeviceGate.cpp
    CUDA/DeviceModule.cpp
    CUDA/Driver.cpp
    CUDA/GraphBuilder.cpp
    CUDA/GraphQueue.cpp
    CUDA/HostDriver.cpp
    CUDA/LibraryCall.cpp
    CUDA/LibraryNode.cpp
    CUDA/Matmul.cpp
    CUDA/OutsideCaptures.cpp
    CUDA/PtxCall.cpp
  )
  target_include_directories(MonographRuntime SYSTEM PRIVATE
    ${CUDAToolkit_INCLUDE_DIRS})

  # NVIDIA ships cudnn-frontend's headers in a Python package.
  file(GLOB packages ${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages)
  find_path(MONOGRAPH_CUDNN_FRONTEND cudnn_frontend.h HINTS ${packages}
            PATH_SUFFIXES include)
  find_path(MONOGRAPH_CUDNN cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${packages}
            PATH_SUFFIXES nvidia/cudnn/include)
  if(MONOGRAPH_CUDNN_FRONTEND AND MONOGRAPH_CUDNN)
    target_sources(MonographRuntime PRIVATE CUDA/Cudnn.cpp)
    set_source_files_properties(CUDA/Cudnn.cpp PROPERTIES
      COMPILE_DEFINITIONS
        "NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING;CUDNN_FRONTEND_SKIP_JSON_LIB"
      COMPILE_OPTIONS
        "-isystem${MONOGRAPH_CUDNN_FRONTEND};-idirafter${MONOGRAPH_CUDNN}")
  else()
    message(STATUS "Without cudnn.h and cudnn_frontend.h, the runtime has no cuDNN")
    target_sources(MonographRuntime PRIVATE CUDA/CudnnAbsent.cpp)
  endif()
else()
  message(STATUS "Without the CUDA toolkit 12.8 or later, the runtime is CPU only")
  target_sources(MonographRuntime PRIVATE CUDA/Absent.cpp)
endif()

add_subdirectory(Tool)
add_subdirectory(XLA)
