//===- HostExecutable.cpp - Runs a planned graph on the CPU ---------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Checker.h"
#include "Emulator.h"
#include "HostModule.h"
#include "Library.h"
#include "Overlap.h"
#include "ThreadPool.h"
#include "monograph/Runtime/Outside.h"
#include "monograph/Runtime/Walker.h"

#include <array>
#include <chrono>
#include <cstring>
#include <utility>

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cpu;

/// A kernel whose buffers are smaller ends before other threads could help.
static constexpr size_t leastParallelBytes = 64 << 10;

/// What the checking mode leaves in a handle once it has been read.
static constexpr uint32_t unsetHandle = 0xdeadc0de;

static constexpr uint32_t sharedAlignment = 64;

/// Returns this thread's stand-in for a block's shared memory.
static void *getSharedMemory(size_t bytes, bool isPoisoned) {
  struct alignas(sharedAlignment) Line {
    std::array<char, sharedAlignment> bytes;
  };
  thread_local std::vector<Line> lines;
  if (lines.size() * sizeof(Line) <= bytes)
    lines.resize(bytes / sizeof(Line) + 1);
  if (isPoisoned)
    std::memset(lines.data(), poison, bytes);
  return lines.data();
}

[[noreturn]] static void failAt(const fb::Node &node,
                                const std::string &message) {
  std::string_view location = view(node.location());
  fail(MG_INTERNAL_ERROR, location, location.empty() ? "" : ": ", message);
}

namespace {
class HostExecutable : public Executable, private Walker {
public:
  HostExecutable(const HostModule &module, const fb::Entry &entry,
                 abi::Status *status)
      : Walker(entry), module(module), slots(module.program, &entry),
        status(status), handles(entry.handle_count()) {
    if (module.checkSeed)
      checker.emplace(entry, slots, *module.checkSeed);
  }

  void launch(Bases addresses, Stream) override { call(addresses, nullptr); }
  Profile profile(Bases addresses, Stream) override {
    Profile times;
    call(addresses, &times);
    return times;
  }

private:
  void call(Bases addresses, Profile *times);
  void runOutside(const fb::Node &node);
  void runKernel(const fb::Node &node);
  void runBlocks(const fb::Node &node, size_t bytes);
  char *locate(uint32_t buffer) const {
    return slots.locate(*entry.buffers()->Get(buffer), bases);
  }

  void run(const fb::Node &node) override;
  void finishConditional() override { overlap.settle(); }
  double time(const fb::Node &node) override;
  uint32_t readHandle(const fb::Node &node) override;
  std::vector<uint32_t> reorder(const fb::Graph &graph) override {
    return checker ? checker->orderNodes(graph) : std::vector<uint32_t>();
  }

  const HostModule &module;
  Slots slots;
  abi::Status *status;
  std::vector<uint32_t> handles;
  std::optional<Checker> checker;
  Overlap overlap;
  Bases bases;
  std::vector<void *> arguments;
  /// An outside op's error, while it stands in for the call's first fault.
  std::exception_ptr failure;
};
} // namespace

void HostExecutable::call(Bases addresses, Profile *times) {
  bases = addresses;
  overlap.settle();
  if (entry.has_loops())
    status->stopped = 0;
  std::fill(handles.begin(), handles.end(), checker ? unsetHandle : 0);
  if (checker)
    checker->startCall(bases);
  try {
    walk(times);
  } catch (...) {
    if (!failure)
      throw;
  }
  if (failure) {
    status->recordClaimed = 0;
    std::rethrow_exception(std::exchange(failure, nullptr));
  }
}

uint32_t HostExecutable::readHandle(const fb::Node &node) {
  overlap.settle();
  uint32_t &handle = handles[node.operation_as_ConditionalNode()->handle()];
  if (!checker)
    return handle;
  if (handle == unsetHandle)
    failAt(node, "a conditional node read a handle that no kernel had set");
  return std::exchange(handle, unsetHandle);
}

double HostExecutable::time(const fb::Node &node) {
  auto start = std::chrono::steady_clock::now();
  run(node);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

void HostExecutable::run(const fb::Node &node) {
  if (checker)
    checker->touchBuffers(node, bases);
  if (module.program.code()->programmatic_edges()) {
    std::map<uint32_t, std::span<char>> buffers;
    for (uint32_t buffer : getBuffers(node))
      buffers[buffer] = {locate(buffer), entry.buffers()->Get(buffer)->size()};
    overlap.startNode(buffers);
  }
  auto find = [this](uint32_t buffer) { return locate(buffer); };
  if (const auto *matmul = node.operation_as_MatmulNode())
    runMatmul(*matmul, find);
  else if (const auto *attention = node.operation_as_AttentionNode())
    runAttention(*attention, find);
  else if (const auto *convolution = node.operation_as_ConvolutionNode())
    runConvolution(*convolution, find);
  else if (node.operation_as_OutsideNode())
    runOutside(node);
  else
    runKernel(node);
}

/// After an error the call goes on as after a fault, so that other ranks learn
/// of it. If it is a collective that fails, they cannot be told.
void HostExecutable::runOutside(const fb::Node &node) {
  try {
    module.outsideOps.run(node, getAddresses(entry, node, slots, bases),
                          /*stream=*/nullptr);
  } catch (const Error &) {
    // After a fault, the op may well have been given nonsense.
    if (std::exchange(status->recordClaimed, 1) == 0)
      failure = std::current_exception();
    status->stopped = 1;
    if (failure && (!module.outsideOps.hasCollectives() ||
                    !view(node.operation_as_OutsideNode()->group()).empty()))
      throw;
  }
}

void HostExecutable::runKernel(const fb::Node &node) {
  const fb::KernelNode &kernel = *node.operation_as_KernelNode();
  size_t bytes = 0;
  arguments.clear();
  for (uint32_t buffer : view(kernel.buffers())) {
    arguments.push_back(locate(buffer));
    bytes += entry.buffers()->Get(buffer)->size();
  }
  for (uint32_t handle : view(kernel.handles()))
    arguments.push_back(&handles[handle]);
  if (kernel.takes_status())
    arguments.push_back(status);
  runBlocks(node, bytes);
}

void HostExecutable::runBlocks(const fb::Node &node, size_t bytes) {
  const fb::Code &code = *module.program.code();
  uint32_t index = node.operation_as_KernelNode()->function();
  const fb::Function &function = *code.functions()->Get(index);
  abi::HostFunction body = module.functions[index];
  bool isEmulated = code.machine() == fb::Machine::EmulatedCUDA;

  auto emulate = [&](std::span<const Block> blocks) {
    if (auto hang = emulateBlocks(blocks, checker ? &checker->random : nullptr))
      failAt(node, concat("in kernel ", view(function.symbol()), ", ", *hang));
  };
  if (function.cooperation() != fb::Cooperation::None) {
    size_t pitch =
        function.shared_bytes() + -function.shared_bytes() % sharedAlignment;
    // The last block faults past its end, as all would on a GPU.
    constexpr size_t guardBytes = 1 << 20;
    size_t bytes = function.blocks() * pitch;
    GuardedMemory memory(bytes, guardBytes);
    char *shared = memory.getEnd() - bytes;
    std::memset(shared, poison, bytes);
    std::vector<Block> blocks;
    blocks.reserve(function.blocks());
    for (uint32_t block = 0; block < function.blocks(); ++block)
      blocks.push_back({body,
                        arguments.data(),
                        block,
                        function.threads(),
                        shared + block * pitch,
                        {},
                        int64_t(pitch)});
    return emulate(blocks);
  }

  auto runBlock = [&](uint32_t block) {
    void *shared =
        getSharedMemory(function.shared_bytes(), isEmulated || checker);
    if (!isEmulated) {
      abi::HostThread thread = {};
      thread.block = block;
      thread.shared = shared;
      return body(arguments.data(), &thread);
    }
    // Some blocks from all parts of the grid start as early as they could.
    constexpr uint32_t earlyBlocks = 8;
    std::function<void()> finish;
    if (overlap.hasStaleBuffers() &&
        (block % (function.blocks() / earlyBlocks + 1) == 0 ||
         block + 1 == function.blocks())) {
      overlap.exchange();
      finish = [&] { overlap.exchange(); };
    }
    emulate(std::array{Block{body, arguments.data(), block, function.threads(),
                             shared, finish}});
  };

  if (checker) {
    for (uint32_t block : checker->orderBlocks(function.blocks()))
      runBlock(block);
  } else if (isEmulated || function.blocks() == 1 ||
             bytes < leastParallelBytes) {
    for (uint32_t block = 0; block < function.blocks(); ++block)
      runBlock(block);
  } else {
    parallelFor(function.blocks(), std::cref(runBlock));
  }
}

std::unique_ptr<Executable>
HostModule::instantiate(const fb::Entry &entry, abi::Status *status, Bases) {
  return std::make_unique<HostExecutable>(*this, entry, status);
}
