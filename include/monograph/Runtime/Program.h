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
#include "monograph/Runtime/Tensor.h"

namespace monograph::runtime {

/// A validated artifact. It needs no device.
class Artifact {
public:
  /// `origin` names the bytes in messages.
  Artifact(SharedBytes file, const std::string &origin);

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

  /// A copy, so that a change to the file cannot undo its validation.
  SharedBytes program;
  std::vector<NamedTensor> tensors;
  std::shared_ptr<const void> tensorOwner;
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
          const MgLoadOptions &options);

  const fb::Program &getRoot() const { return artifact->getRoot(); }
  const Signature &getSignature(size_t entry) const;

  /// Given what keeps the tensor alive, it borrows the tensor if it can.
  void setWeight(std::string_view name, const DLTensor &tensor,
                 const std::shared_ptr<void> &owner);
  void loadWeights(const std::string &path);
  void save(const std::string &path) const;

  std::shared_ptr<const ContentsTable> getContents() const;
  /// A cheaper way to compare with getContents().
  bool isCurrent(const ContentsTable *table) const { return latest == table; }

  const std::shared_ptr<const Artifact> artifact;
  Device &device;
  const std::unique_ptr<Module> module;

private:
  Contents makeContents(size_t global, const SharedBytes &host);
  void adopt(std::span<const NamedTensor> tensors,
             const std::shared_ptr<const void> &owner,
             const std::string &origin);
  void publish(const std::map<size_t, Contents> &changes);

  std::vector<Signature> signatures;
  mutable std::mutex mutex;
  std::shared_ptr<const ContentsTable> contents;
  std::atomic<const ContentsTable *> latest = nullptr;
};

/// Joins the first five names, and counts the others.
std::string summarize(const std::vector<std::string> &names);

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_PROGRAM_H
