//===- run_artifact.c - Runs an artifact from C ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Calls @main with each f32 input set to 1, 2, 3 and so on, and prints the
// results. It is the same for the CPU and for a GPU.
//
//   cc run_artifact.c $(pkg-config --cflags --libs monograph) -o run_artifact
//   ./run_artifact program.mgx
//
//===----------------------------------------------------------------------===//

#include <monograph-c/Runtime.h>
#include <stdio.h>
#include <stdlib.h>

static void require(bool condition, const char *message) {
  if (condition)
    return;
  fprintf(stderr, "error: %s\n", message);
  exit(1);
}

static void check(MgStatus status) { require(status == MG_OK, mgLastError()); }

static void *allocate(size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  require(memory, "out of memory");
  return memory;
}

static size_t countFloats(const DLTensor *tensor) {
  require(tensor->dtype.code == kDLFloat && tensor->dtype.bits == 32,
          "this example handles only f32");
  size_t count = 1;
  for (int i = 0; i < tensor->ndim; ++i)
    count *= tensor->shape[i];
  return count;
}

/// Copies, and waits for the copy and for all that came before it.
static void copy(MgDevice *device, void *to, const void *from, size_t count) {
  check(mgDeviceCopy(device, to, from, count * sizeof(float), NULL));
  check(mgStreamSynchronize(device, NULL));
}

static void fill(MgDevice *device, const DLTensor *tensor) {
  size_t count = countFloats(tensor);
  float *values = allocate(count, sizeof(float));
  for (size_t i = 0; i < count; ++i)
    values[i] = i + 1;
  copy(device, tensor->data, values, count);
  free(values);
}

static void print(MgDevice *device, const DLTensor *tensor) {
  size_t count = countFloats(tensor);
  float *values = allocate(count, sizeof(float));
  copy(device, values, tensor->data, count);
  for (size_t i = 0; i < count; ++i)
    printf(i == 0 ? "%g" : " %g", values[i]);
  printf("\n");
  free(values);
}

int main(int argc, char **argv) {
  require(argc == 2, "usage: run_artifact <program.mgx>");
  MgArtifact *artifact;
  MgProgram *program;
  MgInstance *instance;
  MgPool *pool;
  MgSignature signature;
  size_t entry;
  check(mgArtifactOpen(argv[1], &artifact));
  check(mgArtifactFindEntry(artifact, "main", &entry));
  check(mgProgramLoad(artifact, NULL, &program));
  check(mgProgramSignature(program, entry, &signature));
  check(mgInstanceCreate(program, NULL, 0, &instance));
  MgDevice *device = mgProgramDevice(program);
  check(mgPoolGetDefault(device, &pool));

  // The signature's tensors lack only their data.
  size_t inputs = signature.inputCount, all = inputs + signature.resultCount;
  DLTensor *tensors = allocate(all, sizeof(DLTensor));
  MgBuffer **buffers = (MgBuffer **)allocate(all, sizeof(MgBuffer *));
  for (size_t i = 0; i < all; ++i) {
    tensors[i] =
        i < inputs ? signature.inputs[i] : signature.results[i - inputs];
    check(mgBufferAllocate(pool, countFloats(&tensors[i]) * sizeof(float), NULL,
                           &buffers[i]));
    tensors[i].data = mgBufferData(buffers[i]);
  }
  for (size_t i = 0; i < inputs; ++i)
    fill(device, &tensors[i]);

  MgCall call = {instance,         entry,       tensors, inputs,
                 tensors + inputs, all - inputs};
  check(mgLaunch(&call, NULL));
  check(mgInstanceCheck(instance));
  for (size_t i = inputs; i < all; ++i)
    print(device, &tensors[i]);

  for (size_t i = 0; i < all; ++i)
    mgBufferRelease(buffers[i]);
  free((void *)buffers);
  free(tensors);
  mgPoolRelease(pool);
  mgInstanceRelease(instance);
  mgProgramRelease(program);
  mgArtifactRelease(artifact);
  return 0;
}
