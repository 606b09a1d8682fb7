//===- Graph.h - Calls with fixed addresses ---------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_GRAPH_H
#define MONOGRAPH_RUNTIME_GRAPH_H

#include "monograph/Runtime/Instance.h"

namespace monograph::runtime {

/// Several calls, launched as one graph. It is thread-safe.
class Graph {
public:
  struct Call {
    std::shared_ptr<Instance> instance;
    size_t entry;
    Tensors inputs, results;
  };

  explicit Graph(std::span<const Call> calls);
  Graph(const Graph &) = delete;
  ~Graph();

  void launch(Stream stream);

private:
  struct Step {
    std::shared_ptr<Instance> instance;
    Arguments arguments;
    /// The instance's generation when the graph was recorded.
    uint64_t generation = 0;
  };
  struct Watch {
    std::weak_ptr<Buffer> buffer;
    std::string description;
  };

  void checkWatches() const;
  void prepare(bool isCapturing);
  void enqueue(Queue &queue);

  std::vector<Step> steps;
  std::vector<Watch> watches;
  Backend *backend = nullptr;
  TurnstileSet turnstiles;
  Recording recording;
};

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_GRAPH_H
