//===- Programs.cpp - Artifacts and programs in C -------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Wrap.h"

#include <algorithm>

using namespace monograph;
using namespace monograph::runtime;

MgStatus mgArtifactOpen(const char *path, MgArtifact **artifact) {
  return guard([&] {
    REQUIRE(artifact);
    *artifact = new MgArtifact{Artifact::open(REQUIRE(path))};
  });
}

MgStatus mgArtifactFromBytes(const void *bytes, size_t size,
                             MgArtifact **artifact) {
  return guard([&] {
    REQUIRE(artifact);
    SharedBytes file = copyBytes(
        requireArray(static_cast<const uint8_t *>(bytes), size, "bytes"));
    *artifact = new MgArtifact{std::make_shared<Artifact>(file, "the bytes")};
  });
}

void mgArtifactRelease(MgArtifact *artifact) { delete artifact; }

MgStatus mgArtifactDescribe(const MgArtifact *artifact, const char **json) {
  return guard([&] {
    *REQUIRE(json) = keepText(REQUIRE(artifact)->object->describe());
  });
}

MgStatus mgArtifactReport(const MgArtifact *artifact, const char **json) {
  return guard([&] {
    std::string report(view(REQUIRE(artifact)->object->getRoot().report()));
    *REQUIRE(json) = keepText(report.empty() ? "{}" : report);
  });
}

MgStatus mgArtifactFindEntry(const MgArtifact *artifact, const char *name,
                             size_t *entry) {
  return guard([&] {
    *REQUIRE(entry) = REQUIRE(artifact)->object->findEntry(REQUIRE(name));
  });
}

MgStatus mgArtifactSave(const MgArtifact *artifact, const char *path,
                        const MgWeight *weights, size_t weightCount) {
  return guard([&] {
    const Artifact &source = *REQUIRE(artifact)->object;
    std::map<size_t, DLTensor> contents;
    for (const MgWeight &weight : requireArray(weights, weightCount, "weights"))
      contents[source.findGlobal(REQUIRE(weight.name))] = weight.tensor;
    source.save(REQUIRE(path), contents);
  });
}

MgStatus mgProgramLoadWithOps(MgArtifact *artifact,
                              const MgLoadOptions *options,
                              const MgOutsideOp *ops, size_t opCount,
                              MgProgram **program) {
  return guard([&] {
    REQUIRE(program);
    std::span<const MgOutsideOp> supplied = requireArray(ops, opCount, "ops");
    for (const MgOutsideOp &op : supplied) {
      REQUIRE(op.name);
      REQUIRE(op.run);
    }
    *program = new MgProgram{std::make_shared<Program>(
        REQUIRE(artifact)->object, options ? *options : MgLoadOptions(),
        supplied)};
  });
}

MgStatus mgProgramLoad(MgArtifact *artifact, const MgLoadOptions *options,
                       MgProgram **program) {
  return mgProgramLoadWithOps(artifact, options, nullptr, 0, program);
}

void mgProgramRelease(MgProgram *program) { delete program; }

MgDevice *mgProgramDevice(const MgProgram *program) {
  return program ? wrap(&program->object->device) : nullptr;
}

MgStatus mgProgramSignature(const MgProgram *program, size_t entry,
                            MgSignature *signature) {
  return guard([&] {
    const auto &[inputs, results] =
        REQUIRE(program)->object->getSignature(entry);
    *REQUIRE(signature) = {inputs.data(), inputs.size(), results.data(),
                           results.size()};
  });
}

MgStatus mgProgramResultShape(const MgProgram *program, size_t entry,
                              const DLTensor *inputs, size_t inputCount,
                              size_t result, int64_t *shape) {
  return guard([&] {
    Shapes shapes(REQUIRE(program)->object->artifact->getEntry(entry),
                  requireArray(inputs, inputCount, "inputs"));
    if (shape)
      std::ranges::copy(shapes.getResultShape(result), shape);
  });
}

/// Returns what ends the loan when it is dropped.
static std::shared_ptr<void> takeLoan(const MgLoan *loan,
                                      const DLTensor &tensor) {
  if (!loan)
    return nullptr;
  return {getAddress(tensor), [terms = *loan](void *memory) {
            if (terms.release)
              terms.release(terms.context, memory);
          }};
}

MgStatus mgProgramSetWeights(MgProgram *program, const MgWeight *weights,
                             const MgLoan *const *loans, size_t count) {
  return guard([&] {
    std::vector<Program::Weight> changes;
    for (const MgWeight &weight : requireArray(weights, count, "weights"))
      changes.push_back(
          {{},
           weight.tensor,
           takeLoan(loans ? loans[changes.size()] : nullptr, weight.tensor)});
    // Only now can an error release every loan.
    for (size_t i = 0; i < count; ++i)
      changes[i].name = require(weights[i].name, "name");
    REQUIRE(program)->object->setWeights(changes);
  });
}

MgStatus mgProgramSetWeight(MgProgram *program, const char *name,
                            const DLTensor *tensor, const MgLoan *loan) {
  MgWeight weight;
  MgStatus status = guard([&] { weight = {name, *REQUIRE(tensor)}; });
  return status == MG_OK ? mgProgramSetWeights(program, &weight, &loan, 1)
                         : status;
}

MgStatus mgProgramLoadWeights(MgProgram *program, const char *path) {
  return guard([&] { REQUIRE(program)->object->loadWeights(REQUIRE(path)); });
}

MgStatus mgProgramSave(const MgProgram *program, const char *path) {
  return guard([&] { REQUIRE(program)->object->save(REQUIRE(path)); });
}
