//===- Runtime.h - The runtime's C API --------------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Loads .mgx artifacts and runs them. docs/c-api.md is the guide.
//
// Errors: a function that returns an MgStatus other than MG_OK has left a
// message for mgLastError, and has written to none of its output parameters.
//
// Lifetime: each object that a function creates is released once, by its
// release function, which also accepts NULL. An object keeps alive the objects
// that it was made from, so they may be released in any order. Text that a
// function writes to a `json` parameter lasts until the thread's next call of
// such a function.
//
// Threads: any function may be called from any thread, on any object, at once.
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_C_RUNTIME_H
#define MONOGRAPH_C_RUNTIME_H

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MG_API __attribute__((visibility("default")))

/// DLPack's type code of a boolean, which its headers name from version 0.8.
#define MG_DL_BOOL 6
/// Those of the 8-bit floats, which they name from version 1.1.
#define MG_DL_FLOAT8_E4M3FN 10
#define MG_DL_FLOAT8_E5M2 12

typedef enum MgStatus {
  MG_OK = 0,
  MG_INVALID_ARGUMENT = 1,
  /// A file is damaged, or is of another kind or a newer version.
  MG_INVALID_FILE = 2,
  MG_IO_ERROR = 3,
  /// There is no device, driver or library that can do this.
  MG_UNAVAILABLE = 4,
  MG_OUT_OF_MEMORY = 5,
  /// A call failed a check on the device, ran too many trips or was cancelled.
  MG_DEVICE_FAULT = 6,
  MG_DEAD_INPUT = 7,
  /// The driver reported an error, or the checking mode found one.
  MG_INTERNAL_ERROR = 8,
} MgStatus;

/// The message of this thread's last error. It lasts until the next one.
MG_API const char *mgLastError(void);

/// The library's version, such as "0.1.0".
MG_API const char *mgVersion(void);

//===----------------------------------------------------------------------===//
// Devices, streams and events
//===----------------------------------------------------------------------===//

/// A device lasts as long as the process. A GPU is used through its primary
/// context, which the CUDA runtime and PyTorch share.
typedef struct MgDevice MgDevice;

/// On a GPU, any CUstream of the primary context. NULL is the default stream.
/// On the CPU, work is done by the time the function that asks for it returns.
typedef void *MgStream;

typedef void *MgEvent;

/// Counts the devices of type kDLCPU or kDLCUDA. There is no GPU without a
/// driver, or in a child forked after CUDA had started. mgDeviceGet says why.
MG_API MgStatus mgDeviceCount(DLDeviceType type, int *count);
MG_API MgStatus mgDeviceGet(DLDevice id, MgDevice **device);

/// Writes the device's name, capability, processor count and memory size.
MG_API MgStatus mgDeviceDescribe(MgDevice *device, const char **json);

/// Says whether the device is a GPU, and cuDNN 9.10.2 or later can be opened.
MG_API MgStatus mgDeviceHasCudnn(MgDevice *device, bool *answer);

/// Waits for all work on the device, and reports one fault if any is kept.
MG_API MgStatus mgDeviceSynchronize(MgDevice *device);

/// Enqueues a copy. Either side may be in the device's or the host's memory.
MG_API MgStatus mgDeviceCopy(MgDevice *device, void *to, const void *from,
                             size_t bytes, MgStream stream);

/// What decides the random numbers that programs on a device draw next.
typedef struct MgRandomState {
  uint64_t seed;
  uint64_t draws;
} MgRandomState;

/// Both first wait for the calls that draw numbers.
MG_API MgStatus mgDeviceGetRandomState(MgDevice *device, MgRandomState *state);
MG_API MgStatus mgDeviceSetRandomState(MgDevice *device, MgRandomState state);

MG_API MgStatus mgStreamCreate(MgDevice *device, MgStream *stream);
MG_API void mgStreamRelease(MgDevice *device, MgStream stream);
MG_API MgStatus mgStreamQuery(MgDevice *device, MgStream stream, bool *isIdle);
MG_API MgStatus mgStreamWait(MgDevice *device, MgStream stream, MgEvent event);

/// Waits for the stream, and reports one fault of an idle instance if any is
/// kept.
MG_API MgStatus mgStreamSynchronize(MgDevice *device, MgStream stream);

MG_API MgStatus mgEventCreate(MgDevice *device, bool isTimed, MgEvent *event);
MG_API void mgEventRelease(MgDevice *device, MgEvent event);
MG_API MgStatus mgEventRecord(MgDevice *device, MgEvent event, MgStream stream);
MG_API MgStatus mgEventQuery(MgDevice *device, MgEvent event, bool *isDone);
MG_API MgStatus mgEventSynchronize(MgDevice *device, MgEvent event);
MG_API MgStatus mgEventElapsed(MgDevice *device, MgEvent start, MgEvent end,
                               double *milliseconds);

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

/// A caching allocator. It lasts as long as anything that lies in it.
typedef struct MgPool MgPool;

/// Memory from a pool, aligned to 256 bytes.
typedef struct MgBuffer MgBuffer;

/// Where a pool gets memory. Any thread may make the calls.
typedef struct MgPoolSource {
  void *context;
  /// Memory that is the pool's from the start, and all that it will have, or
  /// NULL. Bytes before its first multiple of 256 are not used.
  void *memory;
  size_t memoryBytes;
  /// If there is no `memory`: returns memory aligned to 256 bytes, or NULL.
  void *(*allocate)(void *context, size_t bytes);
  /// Takes back `memory`, or what `allocate` returned. It may be NULL.
  void (*release)(void *context, void *memory);
} MgPoolSource;

/// With a NULL `source`, the pool takes its memory from the device.
MG_API MgStatus mgPoolCreate(MgDevice *device, const char *name,
                             const MgPoolSource *source, MgPool **pool);
MG_API MgStatus mgPoolGetDefault(MgDevice *device, MgPool **pool);
MG_API void mgPoolRelease(MgPool *pool);

/// A number that no other pool of the process has.
MG_API uint64_t mgPoolId(const MgPool *pool);

/// Counts the handles, instances and buffers that keep the pool alive.
MG_API size_t mgPoolUseCount(const MgPool *pool);

/// Once the buffer is released, later work on `stream` may reuse its memory.
/// Use on any other stream must have finished by then.
MG_API MgStatus mgBufferAllocate(MgPool *pool, size_t bytes, MgStream stream,
                                 MgBuffer **buffer);
MG_API void mgBufferRelease(MgBuffer *buffer);
MG_API void *mgBufferData(const MgBuffer *buffer);

/// Makes a dense tensor with the type and shape of `like`, which keeps the
/// buffer alive until its deleter is called.
MG_API MgStatus mgBufferExport(MgBuffer *buffer, const DLTensor *like,
                               DLManagedTensor **tensor);

/// Writes the current and peak use of the device's pools.
MG_API MgStatus mgMemoryStatistics(MgDevice *device, const char **json);
MG_API MgStatus mgMemoryResetPeaks(MgDevice *device);

/// Waits for the device, and gives back the memory that no buffer uses.
MG_API MgStatus mgMemoryEmptyCache(MgDevice *device);

/// Keeps the last `limit` actions of the device's pools; 0 stops and forgets.
/// Unless `tag` is NULL, each allocation calls it for a number to record.
MG_API MgStatus mgMemoryRecordHistory(MgDevice *device, size_t limit,
                                      uint64_t (*tag)(void));

/// Writes the segments and blocks of the device's pools, and the history.
MG_API MgStatus mgMemorySnapshot(MgDevice *device, const char **json);

/// Called before an allocation fails, on its thread. NULL removes it.
typedef void (*MgOutOfMemoryObserver)(MgDevice *device, size_t bytes,
                                      size_t allocatedBytes, size_t freeBytes);
MG_API MgStatus mgMemorySetObserver(MgDevice *device,
                                    MgOutOfMemoryObserver observer);

/// Called when the device is short of memory, before one more try, to give back
/// what other libraries have cached. NULL removes it.
typedef void (*MgCacheReleaser)(MgDevice *device);
MG_API MgStatus mgMemorySetCacheReleaser(MgDevice *device,
                                         MgCacheReleaser release);

//===----------------------------------------------------------------------===//
// Artifacts and programs
//===----------------------------------------------------------------------===//

/// A validated .mgx file. It holds machine code, so trust it as you would a
/// shared library.
typedef struct MgArtifact MgArtifact;

/// An artifact's code and weights, on one device.
typedef struct MgProgram MgProgram;

/// Reads the file. Nothing that happens to it later affects a loaded program.
MG_API MgStatus mgArtifactOpen(const char *path, MgArtifact **artifact);

/// Copies the bytes.
MG_API MgStatus mgArtifactFromBytes(const void *bytes, size_t size,
                                    MgArtifact **artifact);
MG_API void mgArtifactRelease(MgArtifact *artifact);

/// Writes the artifact's target, pools, globals, entries and metadata.
MG_API MgStatus mgArtifactDescribe(const MgArtifact *artifact,
                                   const char **json);

/// Writes the compiler's report.
MG_API MgStatus mgArtifactReport(const MgArtifact *artifact, const char **json);

MG_API MgStatus mgArtifactFindEntry(const MgArtifact *artifact,
                                    const char *name, size_t *entry);

typedef struct MgWeight {
  const char *name;
  DLTensor tensor;
} MgWeight;

/// Writes the artifact, with `weights` embedded beside or in place of those
/// that it has. `path` gets all of it, or stays as it was.
MG_API MgStatus mgArtifactSave(const MgArtifact *artifact, const char *path,
                               const MgWeight *weights, size_t weightCount);

typedef struct MgLoadOptions {
  /// The first device that can run the artifact, if NULL.
  MgDevice *device;
  /// On the CPU, runs nodes in a random legal order and poisons dead memory.
  /// The environment variable MONOGRAPH_CHECK=<seed> does the same.
  bool check;
  uint64_t checkSeed;
} MgLoadOptions;

/// `options` may be NULL.
MG_API MgStatus mgProgramLoad(MgArtifact *artifact,
                              const MgLoadOptions *options,
                              MgProgram **program);
MG_API void mgProgramRelease(MgProgram *program);
MG_API MgDevice *mgProgramDevice(const MgProgram *program);

/// An entry's inputs and results, as dense tensors on the program's device
/// whose `data` is NULL. An extent that varies is given as its bound. They last
/// as long as the program.
typedef struct MgSignature {
  const DLTensor *inputs;
  size_t inputCount;
  const DLTensor *results;
  size_t resultCount;
} MgSignature;

MG_API MgStatus mgProgramSignature(const MgProgram *program, size_t entry,
                                   MgSignature *signature);

/// Writes to `shape` the extents that a result has for such inputs, whose
/// `data` is not read. One that depends on data is given as its bound. It fails
/// as a call would if the entry does not take their shapes. With a NULL
/// `shape`, that check is all that it does.
MG_API MgStatus mgProgramResultShape(const MgProgram *program, size_t entry,
                                     const DLTensor *inputs, size_t inputCount,
                                     size_t result, int64_t *shape);

/// Lets a program use a tensor where it lies, until `release` is called with
/// the tensor's address, by any thread. If that is NULL, the tensor must
/// outlast all calls.
typedef struct MgLoan {
  void *context;
  void (*release)(void *context, void *memory);
} MgLoan;

/// One call of an op that the host supplies. It lasts until `run` returns.
typedef struct MgOutsideCall {
  /// `group` is empty unless the op is a collective.
  const char *name, *config, *group;
  /// All are dense. The inputs that it writes are also its first results.
  const DLTensor *inputs;
  size_t inputCount;
  const DLTensor *results;
  size_t resultCount;
  MgStream stream;
  /// If this is not 0, the stream is being captured, and the work may be only
  /// kernels, fills and copies on the device. The calls that share a number
  /// never run at once, so they may share temporaries.
  uint64_t graph;
  /// If the op fills this in, it is released, with NULL for the memory, once
  /// the captured work can no longer run.
  MgLoan *temporaries;
} MgOutsideCall;

/// On the CPU, and for an op that cannot be in a graph, `run` is called each
/// time that the op runs. On a GPU it is otherwise called when an instance is
/// made, and again only if a weight or an arena that it uses has moved. It
/// returns NULL or a message, and may not use the instance.
typedef struct MgOutsideOp {
  const char *name;
  /// It must outlast the program and all that is made from it.
  void *context;
  const char *(*run)(void *context, const MgOutsideCall *call);
} MgOutsideOp;

/// Like mgProgramLoad, for an artifact whose description lists outside ops.
MG_API MgStatus mgProgramLoadWithOps(MgArtifact *artifact,
                                     const MgLoadOptions *options,
                                     const MgOutsideOp *ops, size_t opCount,
                                     MgProgram **program);

/// Sets a weight for later calls, or the first contents of a state. No work may
/// still be writing `tensor`. With a `loan`, a weight that is dense, aligned to
/// 16 bytes and on the program's device is borrowed. Anything else is copied,
/// and then, as after an error, the loan is released at once.
MG_API MgStatus mgProgramSetWeight(MgProgram *program, const char *name,
                                   const DLTensor *tensor, const MgLoan *loan);

/// Sets several weights at once: a call sees all of the change or none of it,
/// and an error changes nothing. `loans`, and each of its items, may be NULL.
MG_API MgStatus mgProgramSetWeights(MgProgram *program, const MgWeight *weights,
                                    const MgLoan *const *loans, size_t count);

/// Reads a safetensors file, and sets at once each global that it holds.
MG_API MgStatus mgProgramLoadWeights(MgProgram *program, const char *path);

/// Like mgArtifactSave, with all the weights that the program has now.
MG_API MgStatus mgProgramSave(const MgProgram *program, const char *path);

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

/// A program's graphs, arenas and state. The calls of one instance run one
/// after another, whatever their threads, streams and graphs. Different
/// instances run at once.
typedef struct MgInstance MgInstance;

/// Several calls with fixed addresses, launched as one graph.
typedef struct MgGraph MgGraph;

/// Backs the program's pool of that name. Instances that back a pool of the
/// same name with the same MgPool share one arena, and so take turns.
typedef struct MgPoolBinding {
  const char *name;
  MgPool *pool;
} MgPoolBinding;

/// Every global of the program must have contents by now.
MG_API MgStatus mgInstanceCreate(MgProgram *program, const MgPoolBinding *pools,
                                 size_t poolCount, MgInstance **instance);

/// Waits for the instance's calls. A fault that was never reported is kept for
/// mgDeviceSynchronize.
MG_API void mgInstanceRelease(MgInstance *instance);

/// Makes a handle to what backs the program's pool of that name.
MG_API MgStatus mgInstanceGetPool(MgInstance *instance, const char *name,
                                  MgPool **pool);

/// Waits for the instance's calls, and reports their first fault.
MG_API MgStatus mgInstanceCheck(MgInstance *instance);

/// Makes the loops of the calls that are under way end with a fault.
MG_API MgStatus mgInstanceCancel(MgInstance *instance);

/// Sets the most trips that a loop may make. It starts as 1,000,000,000.
MG_API MgStatus mgInstanceSetTripLimit(MgInstance *instance, int64_t trips);

/// These three wait for the instance's calls, and then for their own copies. No
/// other work may still be using `tensor`. To be written, it must be dense.
MG_API MgStatus mgInstanceGetState(MgInstance *instance, const char *name,
                                   const DLTensor *tensor);
MG_API MgStatus mgInstanceSetState(MgInstance *instance, const char *name,
                                   const DLTensor *tensor);
MG_API MgStatus mgInstanceResetState(MgInstance *instance);

/// Tensors lie on the program's device or in pinned host memory, with any
/// strides and alignment. An input with no dimensions may also lie in plain
/// host memory, and is then read at once. A result may overlap an input, but a
/// mutated input may overlap nothing.
typedef struct MgCall {
  MgInstance *instance;
  size_t entry;
  const DLTensor *inputs;
  size_t inputCount;
  const DLTensor *results;
  size_t resultCount;
} MgCall;

/// Enqueues a call. If an earlier call has left a fault, it reports that
/// instead. If the stream is being captured, the call's nodes join the capture.
MG_API MgStatus mgLaunch(const MgCall *call, MgStream stream);

/// Like mgLaunch, but also takes an entry with results whose shapes depend on
/// data. Each of those is dense, with a `shape` array of its own as
/// mgProgramResultShape gives it. This waits for the call, reports its fault,
/// writes the true extents to that array, and enqueues a dense copy to `data`.
MG_API MgStatus mgLaunchAndMeasure(const MgCall *call, MgStream stream);

/// A graph that holds captured calls takes turns with all other calls. But if
/// another thread may be using the same instance, pool or random state, launch
/// it between these two. Use nothing else of the runtime between them.
MG_API void mgReplayBegin(void);
MG_API void mgReplayEnd(void);

/// Makes a call with its control flow driven from the host, and waits for it.
/// Writes how often each node ran, and for how long. It measures results too.
MG_API MgStatus mgProfile(const MgCall *call, MgStream stream,
                          const char **json);

/// The calls must be on one device. They run in order.
MG_API MgStatus mgGraphCreate(const MgCall *calls, size_t count,
                              MgGraph **graph);
MG_API void mgGraphRelease(MgGraph *graph);

/// Launches nothing, and reports MG_DEAD_INPUT, if a tensor of the calls or a
/// borrowed weight lay in an MgBuffer that has since been released.
MG_API MgStatus mgGraphLaunch(MgGraph *graph, MgStream stream);

/// Makes SIGINT cancel every instance, before it runs the handler that is set
/// now. It does nothing if the signal has no handler.
MG_API MgStatus mgCancelOnInterrupt(void);

#ifdef __cplusplus
}
#endif

#endif // MONOGRAPH_C_RUNTIME_H
