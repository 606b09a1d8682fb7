//===- Instance.h - A program's graphs, arenas and state --------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_INSTANCE_H
#define MONOGRAPH_RUNTIME_INSTANCE_H

#include "monograph/Runtime/Arguments.h"
#include "monograph/Runtime/Monitor.h"

namespace monograph::runtime {

/// Its public methods are thread-safe, and each is described in the C API.
class Instance : public std::enable_shared_from_this<Instance> {
public:
  using PoolBindings = std::map<std::string, std::shared_ptr<Pool>>;

  static std::shared_ptr<Instance> create(std::shared_ptr<Program> program,
                                          const PoolBindings &bindings = {});
  ~Instance();

  void launch(size_t entry, Tensors inputs, Tensors results, Stream stream);
  void launchAndMeasure(size_t entry, Tensors inputs, Tensors results,
                        Stream stream);
  std::string profile(size_t entry, Tensors inputs, Tensors results,
                      Stream stream);

  void check();
  /// Like check, if a fault has been seen and no call is under way.
  void reportKnownFault();
  void requestCancel() { monitor.requestCancel(); }
  void cancel();
  void setTripLimit(int64_t trips);

  void getState(std::string_view name, const DLTensor &tensor);
  void setState(std::string_view name, const DLTensor &tensor);
  void resetState();

  std::shared_ptr<Pool> getPool(std::string_view name) const {
    return pools[program->artifact->findPool(name)];
  }

  const std::shared_ptr<Program> program;

private:
  friend class Graph;

  using Resources = std::vector<std::shared_ptr<const void>>;

  struct EntryPoint {
    std::unique_ptr<Executable> executable;
    /// All that a call of the entry uses, and must lock.
    TurnstileSet turnstiles;
    Arguments arguments;
    Slots slots;
  };

  Instance(std::shared_ptr<Program> program, const PoolBindings &bindings);
  void createArenas(const PoolBindings &bindings);
  void createEntryPoints();
  Buffer &findState(std::string_view name, const DLTensor &tensor);
  EntryPoint &getEntryPoint(size_t entry);

  /// Locks `mutex`, which is or includes the instance's own turnstile.
  template <typename Mutex>
  std::unique_lock<Mutex> acquire(Mutex &mutex) {
    backend.checkIsReachable();
    std::unique_lock lock(mutex);
    checkIsWhole();
    return lock;
  }

  template <typename Run>
  void call(EntryPoint &point, Tensors inputs, Tensors results, Stream stream,
            Run run);
  void capture(EntryPoint &point, Tensors inputs, Tensors results,
               Stream stream);

  // These need the entry's turnstiles to be locked.

  void checkIsWhole() const;
  /// Throws a kept fault, and follows the weights and arenas if they have
  /// moved.
  void prepare(Arguments &arguments, bool isCapturing);
  void adoptWeights(bool isCapturing);
  Bases getBases(const Arguments &arguments);
  void enqueue(const Arguments &arguments, Queue &queue);
  /// Adds all that a captured call needs to outlast its graph.
  void addResources(const Arguments &arguments, Resources &resources);
  void reportFault();

  Backend &backend;
  Turnstile turnstile;
  Monitor monitor;

  std::vector<std::shared_ptr<Pool>> pools;
  /// Null for a pool that no entry needs an arena in.
  std::vector<std::shared_ptr<Arena>> arenas;
  std::vector<size_t> arenaSizes;
  /// Its own, and those of the arenas that it shares.
  TurnstileSet turnstiles;
  /// Null for a global that is a weight.
  std::vector<std::shared_ptr<Buffer>> states;
  std::shared_ptr<const ContentsTable> weights;
  /// Earlier weights, which calls that are under way may still read.
  Resources retiredWeights;
  /// The weights that are borrowed from buffers of ours.
  std::vector<size_t> lentWeights;

  std::vector<void *> bases;
  /// Counts the changes to the addresses of arenas and weights.
  uint64_t generation = 0;
  std::vector<EntryPoint> entryPoints;
};

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_INSTANCE_H
