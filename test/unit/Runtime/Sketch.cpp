//===- Sketch.cpp - Programs built by hand --------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sketch.h"

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::test;

static constexpr std::array<int64_t, 1> shape = {4};

template <typename T>
static T &append(std::vector<std::unique_ptr<T>> &tables) {
  return *tables.emplace_back(std::make_unique<T>());
}

static std::unique_ptr<fb::TensorTypeT> makeType() {
  auto type = std::make_unique<fb::TensorTypeT>();
  type->element = fb::ElementType::F32;
  type->shape = {shape[0]};
  return type;
}

Sketch::Sketch(fb::Machine machine) {
  program.code = std::make_unique<fb::CodeT>();
  program.code->machine = machine;
  program.code->architecture = "x86-64";
  append(program.pools).name = "default";
  fb::FaultSiteT &site = append(program.fault_sites);
  site.message = "cancelled at {}";
  site.location = "loop.py:1";

  fb::EntryT &entry = append(program.entries);
  entry.name = "main";
  append(entry.inputs).type = makeType();
  append(entry.results).type = makeType();
  entry.arena_bytes = {0};
  entry.buffers = {{fb::Space::Input, 0, 0, sizeof(Values)},
                   {fb::Space::Result, 0, 0, sizeof(Values)}};
  append(entry.graphs);
}

uint32_t Sketch::addArenaBuffer(uint64_t offset) {
  fb::EntryT &entry = getEntry();
  entry.arena_bytes[0] =
      std::max(entry.arena_bytes[0], offset + sizeof(Values));
  entry.buffers.emplace_back(fb::Space::Arena, 0, offset, sizeof(Values));
  return entry.buffers.size() - 1;
}

uint32_t Sketch::addGlobalBuffer(const std::string &name, bool isState) {
  static constexpr Values contents = {1, 2, 3, 4};
  getEntry().buffers.emplace_back(fb::Space::Global, program.globals.size(), 0,
                                  sizeof contents);
  fb::GlobalT &global = append(program.globals);
  global.name = name;
  global.type = makeType();
  global.is_state = isState;
  tensors.push_back(
      {name,
       fb::ElementType::F32,
       {shape[0]},
       {reinterpret_cast<const uint8_t *>(&contents), sizeof contents}});
  return getEntry().buffers.size() - 1;
}

template <typename Operation>
uint32_t Sketch::addNode(Operation operation,
                         std::vector<uint32_t> dependencies, uint32_t graph) {
  auto &nodes = getEntry().graphs[graph]->nodes;
  fb::NodeT &node = append(nodes);
  node.operation.Set(std::move(operation));
  node.dependencies = std::move(dependencies);
  node.location = concat("model.py:", nodes.size());
  return nodes.size() - 1;
}

uint32_t Sketch::addKernel(const std::string &symbol,
                           std::vector<uint32_t> buffers,
                           std::vector<uint32_t> dependencies, uint32_t graph) {
  SharedBytes binary = readFile(MONOGRAPH_TEST_KERNELS);
  program.code->binary.assign(binary.bytes.begin(), binary.bytes.end());
  fb::KernelNodeT kernel;
  kernel.function = program.code->functions.size();
  kernel.buffers = std::move(buffers);
  fb::FunctionT &function = append(program.code->functions);
  function.symbol = symbol;
  function.blocks = shape[0];
  function.threads = 64;
  function.shared_bytes = 8;
  return addNode(std::move(kernel), std::move(dependencies), graph);
}

uint32_t Sketch::addMatmul(uint32_t lhs, uint32_t rhs, uint32_t result,
                           uint32_t graph) {
  auto makeMatrix = [](uint32_t buffer) {
    auto matrix = std::make_unique<fb::MatrixT>();
    matrix->buffer = buffer;
    matrix->element = fb::ElementType::F32;
    matrix->row_stride = 2;
    matrix->column_stride = 1;
    return matrix;
  };
  fb::MatmulNodeT matmul;
  matmul.batch = 1;
  matmul.m = matmul.n = matmul.k = 2;
  matmul.lhs = makeMatrix(lhs);
  matmul.rhs = makeMatrix(rhs);
  matmul.result = makeMatrix(result);
  return addNode(std::move(matmul), {}, graph);
}

uint32_t Sketch::addOutside(const std::string &name, uint32_t input,
                            uint32_t result) {
  fb::OutsideNodeT outside;
  outside.name = name;
  outside.config = "config";
  for (auto [list, buffer] : {std::pair(&outside.inputs, input),
                              std::pair(&outside.results, result)}) {
    fb::OutsideTensorT &tensor = append(*list);
    tensor.buffer = buffer;
    tensor.type = makeType();
  }
  return addNode(std::move(outside), {}, 0);
}

uint32_t Sketch::addConditional(fb::ConditionalKind kind,
                                std::vector<uint32_t> dependencies) {
  fb::EntryT &entry = getEntry();
  fb::ConditionalNodeT conditional;
  conditional.kind = kind;
  conditional.handle = entry.handle_count++;
  conditional.bodies = {uint32_t(entry.graphs.size())};
  append(entry.graphs);
  addNode(std::move(conditional), std::move(dependencies), 0);
  return entry.graphs.size() - 1;
}

std::vector<uint8_t> Sketch::getFlatBuffer() const {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(fb::Program::Pack(builder, &program));
  return {builder.GetBufferPointer(),
          builder.GetBufferPointer() + builder.GetSize()};
}

std::vector<uint8_t> Sketch::getArtifact() const {
  return makeArtifact(getFlatBuffer(), tensors);
}

std::shared_ptr<Instance> Sketch::load(std::optional<uint64_t> seed) const {
  auto artifact = std::make_shared<Artifact>(copyBytes(getArtifact()), "it");
  MgLoadOptions options = {nullptr, seed.has_value(), seed.value_or(0)};
  return Instance::create(std::make_shared<Program>(artifact, options));
}

Sketch test::sketchLoop() {
  Sketch sketch;
  uint32_t start = sketch.addGlobalBuffer("start"),
           value = sketch.addArenaBuffer(0);
  auto addTest = [&](uint32_t graph) {
    uint32_t node =
        sketch.addKernel("isBelow", {Sketch::Input, value}, {0}, graph);
    fb::KernelNodeT &kernel =
        *sketch.getNode(node, graph).operation.AsKernelNode();
    kernel.handles = {0};
    kernel.takes_status = true;
    return node;
  };
  sketch.addKernel("increment", {start, value});
  uint32_t body =
      sketch.addConditional(fb::ConditionalKind::While, {addTest(0)});
  sketch.addKernel("increment", {value, value}, {}, body);
  addTest(body);
  sketch.addKernel("increment", {value, Sketch::Result}, {2});
  sketch.getEntry().has_loops = true;
  return sketch;
}

Sketch test::sketchProducts() {
  Sketch sketch;
  uint32_t weight = sketch.addGlobalBuffer("weight");
  uint32_t state = sketch.addGlobalBuffer("state", /*isState=*/true);
  uint32_t product = sketch.addArenaBuffer(32);
  sketch.addMatmul(Sketch::Input, weight, product);
  sketch.getNode(0).operation.AsMatmulNode()->bias = state;
  sketch.addMatmul(product, weight, Sketch::Result,
                   sketch.addConditional(fb::ConditionalKind::Switch, {0}));
  return sketch;
}

std::vector<uint8_t> test::makeArtifact(Bytes program,
                                        std::vector<NamedTensor> tensors) {
  std::vector<uint8_t> file;
  writeArtifact(program, std::move(tensors), [&](Bytes bytes) {
    file.insert(file.end(), bytes.begin(), bytes.end());
  });
  return file;
}

DLTensor test::describe(const Values &values) {
  return makeTensor(fb::ElementType::F32, shape, {kDLCPU, 0}, values.data());
}

Values test::call(Instance &instance, const Values &input) {
  Values result = {};
  DLTensor inputs = describe(input), results = describe(result);
  instance.launch(0, {&inputs, 1}, {&results, 1}, nullptr);
  return result;
}
