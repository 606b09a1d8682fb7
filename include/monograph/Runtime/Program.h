//===- Program.h - Artifacts, and programs on a device ----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_PROGRAM_H
#define MONOGRAPH_RUNTIME_PROGRAM_H

#include "monograph/Program/Artifact.h"
#include "monograph/Runtime/Device.h"
#include "monograph/Runtime/Outside.h"
#include "monograph/Runtime/Tensor.h"

namespace monograph::runtime {

/// A validated artifact. It needs no device.
class Artifact {
public:
  struct Embedded {
    std::vector<NamedTensor> tensors;
    std::shared_ptr<const void> owner;
  };

  /// `origin` names the bytes in messages.
  Artifact(const SharedBytes &bytes, std::string origin);
  static std::shared_ptr<Artifact> open(const std::string &path);

  const fb::Program &getRoot() const {
    return *fb::GetProgram(program.bytes.data());
  }
  const fb::Entry &getEntry(size_t index) const;

  /// These throw, with the names that there are, if there is no such name.
  size_t findEntry(std::string_view name) const;
  size_t findGlobal(std::string_view name) const;
  size_t findPool(std::string_view name) const;

  /// The type of a global, as a dense tensor with no data.
  DLTensor getGlobalType(size_t global, DLDevice device = {kDLCPU, 0}) const;

  /// Writes the artifact, with `contents` embedded for the globals of those
  /// indices.
  void save(const std::string &path,
            const std::map<size_t, DLTensor> &contents) const;

  std::string describe() const;
  std::string describe(const fb::Entry &entry, const Profile &profile) const;

  /// Throws if they were evicted, and the file has changed since.
  std::shared_ptr<const Embedded> getEmbedded() const;
  /// Frees the host's copy of large tensors that can be read again.
  void evictEmbedded() const;

private:
  std::string origin;
  /// A copy, so that it does not keep the tensors in memory.
  SharedBytes program;
  uint64_t checksum;
  std::set<std::string, std::less<>> embeddedNames;
  /// The bookkeeping mutex guards this.
  mutable std::shared_ptr<const Embedded> embedded;
  /// Null unless the tensors may be evicted.
  std::unique_ptr<InputFile> file;
};

/// A weight on the device, or a state's first contents on the host.
struct Contents {
  bool isSet = false;
  /// For a state, null stands for zeros.
  const void *data = nullptr;
  std::shared_ptr<const void> owner = nullptr;
  /// The size of a borrowed weight, and the buffer it lies in if that is ours.
  size_t borrowedBytes = 0;
  std::optional<std::weak_ptr<Buffer>> lender = std::nullopt;
};

/// The contents of each global. A change makes a new table.
using ContentsTable = std::vector<Contents>;

/// An artifact's code and weights, on one device. It is thread-safe.
class Program {
public:
  struct Signature {
    std::vector<DLTensor> inputs, results;
  };

  Program(std::shared_ptr<const Artifact> artifact,
          const MgLoadOptions &options, std::span<const MgOutsideOp> ops = {});

  const fb::Program &getRoot() const { return artifact->getRoot(); }
  const Signature &getSignature(size_t entry) const;

  struct Weight {
    std::string_view name;
    DLTensor tensor;
    /// What keeps the tensor alive. With that, it is borrowed if it can be.
    std::shared_ptr<void> owner;
  };

  /// A call sees all of the change or none of it, as with loadWeights.
  void setWeights(std::span<const Weight> weights);
  void loadWeights(const std::string &path);
  void save(const std::string &path) const;

  std::shared_ptr<const ContentsTable> getContents() const;
  /// A cheaper way to compare with getContents().
  bool isCurrent(const ContentsTable *table) const { return latest == table; }

  const std::shared_ptr<const Artifact> artifact;
  Device &device;
  /// Present in checking mode.
  const std::optional<uint64_t> checkSeed;
  const OutsideOps outsideOps;
  const std::unique_ptr<Module> module;

private:
  Contents makeContents(size_t global, const SharedBytes &host);
  Contents makeContents(size_t global, const Weight &weight);
  void adopt(const SafetensorsIndex &index,
             const std::shared_ptr<const void> &owner,
             const std::string &origin);
  void publish(const std::map<size_t, Contents> &changes);

  std::vector<Signature> signatures;
  /// The bookkeeping mutex guards this.
  std::shared_ptr<const ContentsTable> contents;
  std::atomic<const ContentsTable *> latest = nullptr;
};

/// Joins the first five names, and counts the others.
std::string summarize(const std::vector<std::string> &names);

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_PROGRAM_H
