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
  std::string profile(size_t entry, Tensors inputs, Tensors results,
                      Stream stream);

  void check();
  /// Like check, if a fault has been seen and no call waits on another stream.
  void reportKnownFault(std::optional<Stream> stream);
  void requestCancel() { monitor.requestCancel(); }
  void cancel() { monitor.cancel(); }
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

  template <typename Run>
  void call(size_t entry, Tensors inputs, Tensors results, Stream stream,
            bool isCapturing, Run run);

  // These need the entry's turnstiles to be locked.

  /// Throws a kept fault, and follows the weights and arenas if they have
  /// moved.
  void prepare(Arguments &arguments, bool isCapturing);
  void adoptWeights();
  Bases getBases(const Arguments &arguments);
  void retainInCapture(const Arguments &arguments, Stream stream);
  void reportFault();

  Backend &backend;
  Turnstile turnstile;
  Monitor monitor;

  std::vector<std::shared_ptr<Pool>> pools;
  /// Null for a pool that no entry needs an arena in.
  std::vector<std::shared_ptr<Arena>> arenas;
  std::vector<size_t> arenaSizes;
  /// Null for a global that is a weight.
  std::vector<std::shared_ptr<Buffer>> states;
  std::shared_ptr<const ContentsTable> weights;
  /// The weights that are borrowed from buffers of ours.
  std::vector<size_t> lentWeights;

  std::vector<void *> bases;
  /// Counts the changes to the addresses of arenas and weights.
  uint64_t generation = 0;
  std::vector<EntryPoint> entryPoints;
};

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_INSTANCE_H
