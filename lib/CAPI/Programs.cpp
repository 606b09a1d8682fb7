//===- Programs.cpp - Artifacts and programs in C -------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Wrap.h"

using namespace monograph;
using namespace monograph::runtime;

MgStatus mgArtifactOpen(const char *path, MgArtifact **artifact) {
  return guard([&] {
    REQUIRE(artifact);
    SharedBytes file = readFile(REQUIRE(path));
    *artifact = new MgArtifact{
        std::make_shared<Artifact>(file, concat('\'', path, '\''))};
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

MgStatus mgProgramLoad(MgArtifact *artifact, const MgLoadOptions *options,
                       MgProgram **program) {
  return guard([&] {
    REQUIRE(program);
    *program = new MgProgram{std::make_shared<Program>(
        REQUIRE(artifact)->object, options ? *options : MgLoadOptions())};
  });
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

MgStatus mgProgramSetWeight(MgProgram *program, const char *name,
                            const DLTensor *tensor, const MgLoan *loan) {
  return guard([&] {
    char *address = getAddress(*REQUIRE(tensor));
    std::shared_ptr<void> owner;
    if (loan)
      owner.reset(address, [terms = *loan](void *memory) {
        if (terms.release)
          terms.release(terms.context, memory);
      });
    REQUIRE(program)->object->setWeight(REQUIRE(name), *tensor, owner);
  });
}

MgStatus mgProgramLoadWeights(MgProgram *program, const char *path) {
  return guard([&] { REQUIRE(program)->object->loadWeights(REQUIRE(path)); });
}

MgStatus mgProgramSave(const MgProgram *program, const char *path) {
  return guard([&] { REQUIRE(program)->object->save(REQUIRE(path)); });
}
