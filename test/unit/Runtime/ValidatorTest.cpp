//===- ValidatorTest.cpp - Programs that must be refused ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sketch.h"

using namespace monograph;
using namespace monograph::test;

using Damage = void (*)(Sketch &);

static void
expectErrors(Sketch (*make)(),
             std::initializer_list<std::pair<const char *, Damage>> cases) {
  EXPECT_EQ(findProgramError(make().getFlatBuffer()), std::nullopt);
  for (auto [message, damage] : cases) {
    Sketch sketch = make();
    damage(sketch);
    EXPECT_THAT(findProgramError(sketch.getFlatBuffer()).value_or("valid"),
                testing::HasSubstr(message));
  }
}

static fb::KernelNodeT &getKernel(Sketch &sketch) {
  return *sketch.getNode(1).operation.AsKernelNode();
}
static fb::ConditionalNodeT &getLoop(Sketch &sketch) {
  return *sketch.getNode(2).operation.AsConditionalNode();
}
static fb::MatmulNodeT &getMatmul(Sketch &sketch) {
  return *sketch.getNode(0).operation.AsMatmulNode();
}

TEST(Validator, ChecksDeclarations) {
  expectErrors(
      sketchLoop,
      {
          {"no default pool", [](Sketch &s) { s.program.pools.clear(); }},
          {"has no code", [](Sketch &s) { s.program.code->binary.clear(); }},
          {"function 1: its launch size",
           [](Sketch &s) { s.program.code->functions[1]->blocks = 0; }},
          {"global 1: its name is repeated",
           [](Sketch &s) { s.addGlobalBuffer("start"); }},
          {"result 0: its pool",
           [](Sketch &s) { s.getEntry().results[0]->pool = 1; }},
          {"input 0: its type",
           [](Sketch &s) { s.getEntry().inputs[0]->type->shape = {-1}; }},
          {"input 0: its type",
           [](Sketch &s) {
             s.getEntry().inputs[0]->type->shape = {1LL << 32, 1LL << 32};
           }},
          {"one arena size a pool",
           [](Sketch &s) { s.getEntry().arena_bytes = {}; }},
          {"arena is too large",
           [](Sketch &s) { s.getEntry().arena_bytes = {~0ULL}; }},
          {"buffer 3: it ends beyond",
           [](Sketch &s) { --s.getEntry().arena_bytes[0]; }},
          {"buffer 0: it ends beyond",
           [](Sketch &s) {
             s.getEntry().buffers[0] = {fb::Space::Input, 0, 8, ~0ULL};
           }},
          {"buffer 2: what it lies in",
           [](Sketch &s) { s.program.globals.clear(); }},
      });
}

TEST(Validator, ChecksGraphs) {
  expectErrors(
      sketchLoop,
      {
          {"it has no graph", [](Sketch &s) { s.getEntry().graphs.clear(); }},
          {"entry 0: graph 0: node 1: it depends on no earlier node",
           [](Sketch &s) { s.getNode(1).dependencies = {1}; }},
          {"repeats a dependency",
           [](Sketch &s) { s.getNode(1).dependencies = {0, 0}; }},
          {"its function", [](Sketch &s) { getKernel(s).function = 5; }},
          {"one of its buffers", [](Sketch &s) { getKernel(s).buffers = {4}; }},
          {"a handle does not exist",
           [](Sketch &s) { getKernel(s).handles = {1}; }},
          {"to no conditional node",
           [](Sketch &s) { s.getEntry().handle_count = 2; }},
          {"no handle of its own", [](Sketch &s) { getLoop(s).handle = 1; }},
          {"not a later graph", [](Sketch &s) { getLoop(s).bodies = {0}; }},
          {"not a later graph", [](Sketch &s) { getLoop(s).bodies = {1, 1}; }},
          {"wrong number of bodies",
           [](Sketch &s) { getLoop(s).kind = fb::ConditionalKind::IfElse; }},
          {"graph 1: it is the body of no node",
           [](Sketch &s) { s.getEntry().graphs[0]->nodes.clear(); }},
      });
}

TEST(Validator, ChecksProducts) {
  expectErrors(
      sketchProducts,
      {
          {"sizes are out of range", [](Sketch &s) { getMatmul(s).k = 0; }},
          {"ends beyond its buffer", [](Sketch &s) { getMatmul(s).m = 3; }},
          {"ends beyond its buffer",
           [](Sketch &s) { getMatmul(s).rhs->offset = 1; }},
          {"ends beyond its buffer",
           [](Sketch &s) { getMatmul(s).lhs->row_stride = INT64_MAX; }},
          {"negative", [](Sketch &s) { getMatmul(s).lhs->row_stride = -2; }},
          {"no stride of 1",
           [](Sketch &s) { getMatmul(s).lhs->column_stride = 0; }},
          {"do not agree",
           [](Sketch &s) { getMatmul(s).lhs->element = fb::ElementType::F16; }},
          {"one of its buffers", [](Sketch &s) { getMatmul(s).bias = -2; }},
      });
}

static std::unique_ptr<fb::ViewT> makeSquare(uint32_t buffer) {
  auto square = std::make_unique<fb::ViewT>();
  square->buffer = buffer;
  square->shape = {1, 1, 2, 2};
  square->strides = {4, 4, 2, 1};
  return square;
}

static Sketch sketchAttention() {
  fb::AttentionNodeT node;
  node.element = fb::ElementType::F32;
  for (auto *operand : {&node.query, &node.key, &node.value})
    *operand = makeSquare(Sketch::Input);
  node.result = makeSquare(Sketch::Result);
  Sketch sketch = sketchProducts();
  sketch.getNode(0).operation.Set(std::move(node));
  return sketch;
}

TEST(Validator, ChecksAttention) {
  static auto get = [](Sketch &s) {
    return s.getNode(0).operation.AsAttentionNode();
  };
  expectErrors(
      sketchAttention,
      {
          {"ends beyond its buffer",
           [](Sketch &s) { get(s)->key->offset = 1; }},
          {"bad shape", [](Sketch &s) { get(s)->query->strides.pop_back(); }},
          {"do not agree", [](Sketch &s) { get(s)->value->shape[2] = 1; }},
          {"its band", [](Sketch &s) { get(s)->behind = INT64_MIN; }},
          {"one of its buffers", [](Sketch &s) { get(s)->key_lengths = 0; }},
      });
}

static Sketch sketchConvolution() {
  fb::ConvolutionNodeT node;
  node.element = fb::ElementType::F32;
  node.input = makeSquare(Sketch::Input);
  node.filter = makeSquare(Sketch::Input);
  node.result = makeSquare(Sketch::Result);
  node.strides = node.padding = node.dilations = {1, 1};
  Sketch sketch = sketchProducts();
  sketch.getNode(0).operation.Set(std::move(node));
  return sketch;
}

TEST(Validator, ChecksConvolutions) {
  static auto get = [](Sketch &s) {
    return s.getNode(0).operation.AsConvolutionNode();
  };
  expectErrors(sketchConvolution,
               {
                   {"out of range", [](Sketch &s) { get(s)->strides[0] = 0; }},
                   {"element type",
                    [](Sketch &s) { get(s)->element = fb::ElementType::I8; }},
                   {"do not agree",
                    [](Sketch &s) {
                      get(s)->filter->shape = {2, 1, 1, 1};
                      get(s)->filter->strides = {1, 1, 1, 1};
                    }},
               });
}
