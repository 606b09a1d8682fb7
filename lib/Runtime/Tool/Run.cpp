//===- Run.cpp - What monograph-run does ----------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Instance.h"
#include "monograph/Runtime/Tool.h"

#include <algorithm>
#include <filesystem>

using namespace monograph;
using namespace monograph::runtime;

static HostTensor readInput(const std::string &text, size_t index) {
  try {
    if (text.starts_with('@'))
      return parseNpy(readFile(text.substr(1)).bytes);
    return parseLiteral(text);
  } catch (const Error &error) {
    constexpr size_t shown = 60;
    fail(error.status, "input ", index, " (", text.substr(0, shown),
         text.size() > shown ? "..." : "", "): ", error.what());
  }
}

static size_t chooseEntry(const Artifact &artifact, const std::string &name) {
  if (name.empty() && Items(artifact.getRoot().entries()).size() == 1)
    return 0;
  return artifact.findEntry(name.empty() ? "main" : name);
}

static std::shared_ptr<Instance> load(const std::shared_ptr<Artifact> &artifact,
                                      const RunOptions &options) {
  MgLoadOptions loading = {nullptr, options.checkSeed.has_value(),
                           options.checkSeed.value_or(0)};
  if (options.device)
    loading.device = wrap(
        &Device::get({Device::getType(artifact->getRoot().code()->machine()),
                      int(std::min<uint64_t>(*options.device, INT32_MAX))}));
  auto program = std::make_shared<Program>(artifact, loading);
  for (const std::string &path : options.weightFiles)
    program->loadWeights(path);
  program->device.setRandomState({options.seed, 0});
  std::shared_ptr<Instance> instance = Instance::create(program);
  if (options.tripLimit)
    instance->setTripLimit(std::min<uint64_t>(*options.tripLimit, INT64_MAX));
  return instance;
}

/// A tensor that the call wrote, and the stem of the file for it.
using Output = std::pair<std::string, const HostTensor *>;

static void writeOutputs(const std::vector<Output> &outputs,
                         const std::filesystem::path &directory,
                         std::ostream &out) {
  if (directory.empty()) {
    for (const auto &[stem, tensor] : outputs)
      out << formatLiteral(*tensor) << '\n';
    return;
  }
  std::error_code error;
  if (std::filesystem::create_directories(directory, error); error)
    fail(MG_IO_ERROR, "cannot create '", directory.string(),
         "': ", error.message());
  for (const Output &output : outputs)
    writeFile(directory / (output.first + ".npy"),
              [&](const Sink &sink) { writeNpy(*output.second, sink); });
}

void runtime::runArtifact(const RunOptions &options, std::ostream &out,
                          std::ostream &log) {
  std::shared_ptr<Artifact> artifact = Artifact::open(options.artifact);
  if (options.describe) {
    out << artifact->describe() << '\n';
    return;
  }
  size_t entry = chooseEntry(*artifact, options.entry);
  std::vector<HostTensor> inputs, results;
  inputs.reserve(options.inputs.size());
  for (const std::string &text : options.inputs)
    inputs.push_back(readInput(text, inputs.size()));
  std::vector<DLTensor> types;
  for (const HostTensor &input : inputs)
    types.push_back(makeTensor(input.element, input.shape, {kDLCPU, 0}));
  Shapes shapes(artifact->getEntry(entry), types);
  for (const fb::Result *result : Items(artifact->getEntry(entry).results()))
    results.emplace_back(result->type()->element(),
                         shapes.getResultShape(results.size()));

  // The buffers outlast the instance, which waits for its calls.
  std::vector<std::shared_ptr<Buffer>> buffers;
  std::shared_ptr<Instance> instance = load(artifact, options);
  Device &device = instance->program->device;
  auto upload = [&](const std::vector<HostTensor> &tensors) {
    std::vector<DLTensor> uploaded;
    for (const HostTensor &tensor : tensors) {
      const Buffer &buffer = *buffers.emplace_back(
          device.defaultPool->allocate(tensor.bytes.size()));
      device.backend->copyNow(buffer.data, tensor.bytes.data(), buffer.size);
      uploaded.push_back(
          makeTensor(tensor.element, tensor.shape, device.id, buffer.data));
    }
    return uploaded;
  };
  std::vector<DLTensor> deviceInputs = upload(inputs),
                        deviceResults = upload(results);

  for (uint64_t call = 1; call <= options.repeat; ++call) {
    for (size_t i = 0; i < results.size(); ++i)
      std::ranges::copy(shapes.getResultShape(i), results[i].shape.begin());
    if (options.profile && call == options.repeat)
      log << instance->profile(entry, deviceInputs, deviceResults, nullptr)
          << '\n';
    else
      instance->launchAndMeasure(entry, deviceInputs, deviceResults, nullptr);
  }
  instance->check();

  std::vector<Output> outputs;
  auto fetch = [&](std::string stem, HostTensor &to, const DLTensor &from) {
    to.bytes.resize(getByteSize(from));
    device.backend->copyNow(to.bytes.data(), from.data, to.bytes.size());
    outputs.emplace_back(std::move(stem), &to);
  };
  for (size_t i = 0; i < results.size(); ++i)
    fetch(concat(i), results[i], deviceResults[i]);
  for (size_t i = 0; i < inputs.size(); ++i)
    if (artifact->getEntry(entry).inputs()->Get(i)->is_mutated())
      fetch(concat("input", i), inputs[i], deviceInputs[i]);
  writeOutputs(outputs, options.outputDirectory, out);
}
