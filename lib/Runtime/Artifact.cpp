//===- Artifact.cpp - A validated artifact and its description ------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "JSON.h"
#include "monograph/Runtime/Program.h"
#include "monograph/Runtime/Shapes.h"
#include "monograph/Runtime/Walker.h"

using namespace monograph;
using namespace monograph::runtime;

std::string runtime::summarize(const std::vector<std::string> &names) {
  constexpr size_t shown = 5;
  std::string text = names.empty() ? "none" : names.front();
  for (size_t i = 1; i < std::min(names.size(), shown); ++i)
    text += ", " + names[i];
  if (names.size() > shown)
    text += concat(" and ", names.size() - shown, " more");
  return text;
}

/// Below this size, keeping a file's bytes costs less than keeping it open.
static constexpr size_t leastEvictedBytes = 16 << 20;

Artifact::Artifact(const SharedBytes &bytes, std::string name)
    : origin(std::move(name)) {
  std::string error;
  std::optional<ArtifactParts> parts = parseArtifact(bytes.bytes, error);
  if (!parts)
    fail(MG_INVALID_FILE, "cannot load ", origin, ": ", error);
  program = copyBytes(parts->program);
  checksum = parts->checksum;
  for (const NamedTensor &tensor : parts->tensors)
    embeddedNames.insert(tensor.name);
  embedded = std::make_shared<Embedded>(
      std::move(parts->tensors), embeddedNames.empty() ? nullptr : bytes.owner);
}

std::shared_ptr<Artifact> Artifact::open(const std::string &path) {
  auto file = std::make_unique<InputFile>(path);
  SharedBytes bytes = file->read();
  auto artifact = std::make_shared<Artifact>(bytes, concat('\'', path, '\''));
  if (bytes.bytes.size() >= leastEvictedBytes && file->isRegular())
    artifact->file = std::move(file);
  return artifact;
}

std::shared_ptr<const Artifact::Embedded> Artifact::getEmbedded() const {
  {
    std::lock_guard lock(getBookkeepingMutex());
    if (embedded)
      return embedded;
  }
  SharedBytes bytes = file->read();
  std::string error;
  std::optional<ArtifactParts> parts = parseArtifact(bytes.bytes, error);
  if (!parts || parts->checksum != checksum)
    fail(MG_INVALID_FILE, origin,
         " has been overwritten since it was opened, so its tensors are gone");
  return std::make_shared<Embedded>(std::move(parts->tensors), bytes.owner);
}

void Artifact::evictEmbedded() const {
  std::shared_ptr<const Embedded> evicted;
  std::lock_guard lock(getBookkeepingMutex());
  if (file)
    evicted.swap(embedded);
}

const fb::Entry &Artifact::getEntry(size_t index) const {
  Items entries(getRoot().entries());
  if (index >= entries.size())
    fail(MG_INVALID_ARGUMENT, "there is no entry ", index, ": the program has ",
         entries.size());
  return *entries[index];
}

template <typename T>
static size_t findByName(Items<T> items, std::string_view name,
                         const char *noun) {
  for (uint32_t i = 0; i < items.size(); ++i)
    if (view(items[i]->name()) == name)
      return i;
  std::vector<std::string> names;
  for (const auto *item : items)
    names.push_back(concat('\'', view(item->name()), '\''));
  fail(MG_INVALID_ARGUMENT, "the program has no ", noun, " named '", name,
       "'; it has ", summarize(names));
}

size_t Artifact::findEntry(std::string_view name) const {
  return findByName(Items(getRoot().entries()), name, "entry");
}

size_t Artifact::findGlobal(std::string_view name) const {
  Items globals(getRoot().globals());
  for (size_t global = 0; global < globals.size(); ++global)
    for (const flatbuffers::String *alias : Items(globals[global]->aliases()))
      if (view(alias) == name)
        return global;
  return findByName(globals, name, "weight or state");
}

size_t Artifact::findPool(std::string_view name) const {
  return findByName(Items(getRoot().pools()), name, "pool");
}

DLTensor Artifact::getGlobalType(size_t global, DLDevice device) const {
  const fb::TensorType &type = *getRoot().globals()->Get(global)->type();
  return makeTensor(type.element(), view(type.shape()), device);
}

void Artifact::save(const std::string &path,
                    const std::map<size_t, DLTensor> &contents) const {
  std::map<std::string, NamedTensor> byName;
  std::vector<SharedBytes> downloads;
  for (const auto &[global, tensor] : contents) {
    const fb::Global &declared = *getRoot().globals()->Get(global);
    std::string name = declared.name()->str();
    checkType(tensor, getGlobalType(global), concat("weight '", name, '\''));
    byName[name] = {name,
                    declared.type()->element(),
                    {tensor.shape, tensor.shape + tensor.ndim},
                    downloads.emplace_back(download(tensor)).bytes};
  }
  std::shared_ptr<const Embedded> own;
  if (!std::all_of(
          embeddedNames.begin(), embeddedNames.end(),
          [&](const std::string &name) { return byName.contains(name); })) {
    own = getEmbedded();
    for (const NamedTensor &tensor : own->tensors)
      byName.try_emplace(tensor.name, tensor);
  }
  std::vector<NamedTensor> tensors;
  tensors.reserve(byName.size());
  for (auto &[name, tensor] : byName)
    tensors.push_back(std::move(tensor));
  writeFile(path, [&](const Sink &sink) {
    writeArtifact(program.bytes, tensors, sink);
  });
}

template <typename T, typename Describe>
static JSON describeEach(const flatbuffers::Vector<T> *vector,
                         Describe describe) {
  JSON list = JSON::array();
  for (const auto *item : Items(vector))
    list.push_back(describe(*item));
  return list;
}

static JSON describeOutsideOps(const fb::Program &root) {
  auto describeTensor = [](const fb::OutsideTensor &tensor) {
    return formatType(*tensor.type());
  };
  JSON ops = JSON::array();
  for (const fb::Entry *entry : Items(root.entries()))
    forEachNode(*entry, [&](const fb::Node &node) {
      if (const fb::OutsideNode *op = getSuppliedOp(node))
        ops.push_back(
            {{"name", view(op->name())},
             {"config", view(op->config())},
             {"group", view(op->group())},
             {"on_host", op->on_host()},
             {"location", view(node.location())},
             {"writes", view(op->writes())},
             {"inputs", describeEach(op->inputs(), describeTensor)},
             {"results", describeEach(op->results(), describeTensor)}});
    });
  return ops;
}

std::string Artifact::describe() const {
  const fb::Program &root = getRoot();
  const fb::Code &code = *root.code();
  auto getPoolName = [&](uint32_t pool) {
    return root.pools()->Get(pool)->name()->str();
  };

  auto describePool = [](const fb::Pool &pool) {
    return JSON{{"name", view(pool.name())}, {"device", pool.device()}};
  };
  auto describeGlobal = [&](const fb::Global &global) {
    JSON aliases = JSON::array();
    for (const flatbuffers::String *alias : Items(global.aliases()))
      aliases.push_back(view(alias));
    return JSON{{"name", view(global.name())},
                {"aliases", aliases},
                {"type", formatType(*global.type())},
                {"is_state", global.is_state()},
                {"is_embedded", embeddedNames.contains(view(global.name()))},
                {"pool", getPoolName(global.pool())}};
  };
  auto describeEntry = [&](const fb::Entry &entry) {
    auto describeTensor = [&](const auto &tensor, JSON fields) {
      fields["type"] =
          formatType(entry, *tensor.type(), view(tensor.extents()));
      if (!view(tensor.extents()).empty())
        fields["bounds"] = view(tensor.type()->shape());
      return fields;
    };
    auto describeInput = [&](const fb::Input &input) {
      return describeTensor(input, {{"name", view(input.name())},
                                    {"is_mutated", input.is_mutated()}});
    };
    auto describeResult = [&](const fb::Result &result) {
      JSON fields =
          describeTensor(result, {{"pool", getPoolName(result.pool())}});
      if (std::ranges::count(view(result.extents()), -1))
        fields["is_measured"] = true;
      return fields;
    };
    JSON arenas;
    for (uint32_t pool = 0; pool < root.pools()->size(); ++pool)
      arenas[getPoolName(pool)] = entry.arena_bytes()->Get(pool);
    size_t nodes = 0;
    forEachNode(entry, [&](const fb::Node &) { ++nodes; });
    return JSON{{"name", view(entry.name())},
                {"inputs", describeEach(entry.inputs(), describeInput)},
                {"results", describeEach(entry.results(), describeResult)},
                {"arena_bytes", arenas},
                {"nodes", nodes}};
  };
  return print({{"machine", fb::EnumNameMachine(code.machine())},
                {"architecture", view(code.architecture())},
                {"binary_bytes", view(code.binary()).size()},
                {"ptx_bytes", view(code.ptx()).size()},
                {"pools", describeEach(root.pools(), describePool)},
                {"globals", describeEach(root.globals(), describeGlobal)},
                {"entries", describeEach(root.entries(), describeEntry)},
                {"outside", describeOutsideOps(root)},
                {"metadata", view(root.metadata())}},
               /*indent=*/2);
}

std::string Artifact::describe(const fb::Entry &entry,
                               const Profile &profile) const {
  JSON rows = JSON::array();
  forEachNode(entry, [&](const fb::Node &node) {
    if (node.operation_as_ConditionalNode())
      return;
    std::string_view name = node.operation_as_MatmulNode()      ? "matmul"
                            : node.operation_as_AttentionNode() ? "attention"
                                                                : "convolution";
    if (const auto *kernel = node.operation_as_KernelNode())
      name = view(
          getRoot().code()->functions()->Get(kernel->function())->symbol());
    if (const auto *outside = node.operation_as_OutsideNode())
      name = view(outside->name());
    auto found = profile.find(&node);
    NodeTime time = found == profile.end() ? NodeTime() : found->second;
    rows.push_back({{"name", name},
                    {"location", view(node.location())},
                    {"runs", time.runs},
                    {"microseconds", time.seconds * 1e6}});
  });
  return print(rows, /*indent=*/2);
}
