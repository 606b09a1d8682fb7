//===- call_overhead.cu - A call from C beside a bare launch --------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// call_overhead.py builds and runs this. Its argument is an artifact whose
// @main adds 1 to a 4xf32, in one kernel.
//
//===----------------------------------------------------------------------===//

#include "monograph-c/Runtime.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <vector>

__global__ void addOne(const float *x, float *y) {
  y[threadIdx.x] = x[threadIdx.x] + 1;
}

static void check(MgStatus status) {
  if (status == MG_OK)
    return;
  std::fprintf(stderr, "%s\n", mgLastError());
  std::exit(1);
}

static void check(cudaError_t error) {
  if (error == cudaSuccess)
    return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
  std::exit(1);
}

/// The median over rounds of the microseconds a launch, with a wait after each
/// `batch`.
template <typename Launch>
static double measure(cudaStream_t stream, int batch, Launch launch) {
  constexpr int rounds = 21, launches = 2000;
  std::vector<double> times;
  for (int round = 0; round < rounds; ++round) {
    auto start = std::chrono::steady_clock::now();
    for (int i = 1; i <= launches; ++i) {
      launch(i);
      if (i % batch == 0)
        check(cudaStreamSynchronize(stream));
    }
    std::chrono::duration<double, std::micro> elapsed =
        std::chrono::steady_clock::now() - start;
    times.push_back(elapsed.count() / launches);
  }
  std::sort(times.begin(), times.end());
  return times[rounds / 2];
}

int main(int argc, char **argv) {
  if (argc != 2)
    return 1;
  cudaStream_t stream;
  float *memory;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaMalloc(&memory, 1024));

  cudaGraph_t captured;
  cudaGraphExec_t bare;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  addOne<<<1, 4, 0, stream>>>(memory, memory + 64);
  check(cudaStreamEndCapture(stream, &captured));
  check(cudaGraphInstantiate(&bare, captured));

  MgArtifact *artifact;
  MgProgram *program;
  MgInstance *instance;
  MgSignature signature;
  MgGraph *graph;
  check(mgArtifactOpen(argv[1], &artifact));
  check(mgProgramLoad(artifact, nullptr, &program));
  check(mgInstanceCreate(program, nullptr, 0, &instance));
  check(mgProgramSignature(program, 0, &signature));
  DLTensor input = signature.inputs[0], result = signature.results[0];
  input.data = memory;
  result.data = memory + 64;
  MgCall call = {instance, 0, &input, 1, &result, 1};
  check(mgGraphCreate(&call, 1, &graph));

  for (int batch : {1, 100}) {
    std::printf("From C, waiting after every %d:\n", batch);
    double baseline = measure(
        stream, batch, [&](int) { check(cudaGraphLaunch(bare, stream)); });
    auto report = [&](const char *name, double time) {
      std::printf("  %-42s %7.2f us  %.2fx\n", name, time, time / baseline);
    };
    report("cudaGraphLaunch", baseline);
    report("mgLaunch (target: 1.2x)", measure(stream, batch, [&](int) {
             check(mgLaunch(&call, stream));
           }));
    report("mgGraphLaunch", measure(stream, batch, [&](int) {
             check(mgGraphLaunch(graph, stream));
           }));
    report("mgLaunch, with a new address each time",
           measure(stream, batch, [&](int i) {
             result.data = memory + 64 + i % 32 * 4;
             check(mgLaunch(&call, stream));
           }));
  }
}
