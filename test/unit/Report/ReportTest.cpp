//===- ReportTest.cpp - Tests of the report -------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Target/Report.h"

#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/FormatVariadic.h"

#include <gtest/gtest.h>

using namespace mlir;
namespace json = llvm::json;

static constexpr StringLiteral plannedModule = R"mlir(
!t = tensor<64xf32>
!b = memref<64xf32>
mg.mempool @kv budget 4096
mg.mempool @idle
ml_program.global private @weight(dense<1.0> : !t) : !t
ml_program.global private mutable @cache(dense<0.0> : !t) : !t {mg.pool = @kv}

mg.kernel @move rows 64 replicated [false] {
^bb0(%x: !t):
  %y = mg.map [64] -> !t {
    %v = mg.load %x affine_map<(i) -> (i)> : !t
    mg.yield %v : f32
  }
  mg.yield %y : !t
}

func.func @first(%x: memref<2xi8> {mg.name = "</script><!--\FF"}) {
  return
}

func.func @main(%x: !b {mg.name = "x"}, %y: !b {mg.result, mg.pool = @kv}) attributes {
    mg.arenas = {default = array<i64: 512, 320>, kv = array<i64: 256, 256>},
    mg.decisions = [{location = loc("m.py":9:1), construct = "branch",
                     lowering = "if_else", reason = "it was asked for"}]} {
  %w = mg.global_buffer constant @weight : !b
  %cache = mg.global_buffer @cache : !b
  %a = mg.alloc at 0 : !b loc("m.py":1:1)
  %b = mg.alloc in @kv at 0 : !b loc("m.py":2:1)
  %scratch = mg.alloc at 256 : memref<64xi8> loc(unknown)
  %branch = mg.handle
  %loop = mg.handle
  %0 = mg.gemm_node [1, 8, 8, 8] %x [0, 0, 8, 1], %w [0, 0, 8, 1] -> %a
      workspace(%scratch : memref<64xi8>) : !b, !b, !b loc("m.py":1:1)
  %1 = mg.if_else_node %branch after(%0) {
    %2 = mg.launch {
      mg.run @move(%x) -> (%b) {copy = "an arm yields an input"} : (!b) -> !b loc("m.py":3:1)
    }
  } else {
    %3 = mg.launch {
      mg.run @move(%a) -> (%b) : (!b) -> !b
      mg.run @move(%x) -> (%cache) {copy = "state is replaced"} : (!b) -> !b loc("m.py":4:1)
    }
  }
  %4 = mg.while_node %loop after(%1) {
    %5 = mg.launch {
      mg.run @move(%b) -> (%y) : (!b) -> !b
    }
  }
  return
}
)mlir";

static json::Value makeReport() {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<monograph::MonographDialect, func::FuncDialect,
                      ml_program::MLProgramDialect>();
  auto module = parseSourceString<ModuleOp>(plannedModule, &context);
  return module ? monograph::buildReport(*module) : json::Object();
}

static std::string print(const json::Value &value) {
  return llvm::formatv("{0}", value);
}

/// Returns a key of the report, as text.
static std::string get(StringRef key) {
  return print((*makeReport().getAsObject())[key]);
}

/// Returns a key of each element of an array in the report, as text.
static std::string getEach(StringRef array, StringRef key) {
  json::Value report = makeReport();
  json::Array column;
  for (json::Value &element : *report.getAsObject()->getArray(array))
    column.push_back((*element.getAsObject())[key]);
  return print(std::move(column));
}

static std::string normalize(StringRef text) {
  return print(llvm::cantFail(json::parse(text)));
}

TEST(Report, CountsNestedNodes) {
  EXPECT_EQ(get("nodes"),
            normalize(R"({"kernel": 2, "library": 1, "copy": 1, "fill": 0,
      "if": 0, "if_else": 1, "switch": 0, "while": 1, "resident": 0})"));
}

TEST(Report, ListsEveryPool) {
  EXPECT_EQ(get("pools"), normalize(R"({
      "default": {"bytes": 512, "lower_bound_bytes": 320},
      "idle": {"bytes": 0, "lower_bound_bytes": 0},
      "kv": {"bytes": 256, "lower_bound_bytes": 256, "budget_bytes": 4096}})"));
}

TEST(Report, AddsUpTheMemory) {
  for (const char *key :
       {"input_bytes", "result_bytes", "weight_bytes", "state_bytes"})
    EXPECT_EQ(get(key), "256") << key;
  EXPECT_EQ(get("total_bytes"), "1792");
  EXPECT_EQ(get("peak_bytes"), "1024");
  EXPECT_EQ(get("peak_step"), "3");
}

TEST(Report, ProfilesEachNode) {
  EXPECT_EQ(getEach("profile", "depth"), "[0,0,1,1,0,1]");
  EXPECT_EQ(getEach("profile", "before_bytes"), "[512,768,512,768,768,768]");
  EXPECT_EQ(getEach("profile", "peak_bytes"), "[832,1024,768,1024,768,768]");
  EXPECT_EQ(getEach("profile", "after_bytes"), "[768,768,768,768,512,768]");
}

TEST(Report, DescribesEachBuffer) {
  EXPECT_EQ(getEach("buffers", "kind"),
            normalize(R"(["input", "result", "weight", "state",
      "temporary", "temporary", "temporary"])"));
  EXPECT_EQ(getEach("buffers", "name"),
            R"(["x",null,"weight","cache",null,null,null])");
  EXPECT_EQ(getEach("buffers", "pool"),
            R"([null,"kv",null,"kv","default","kv","default"])");
  EXPECT_EQ(getEach("buffers", "offset"), "[null,null,null,null,0,0,256]");
  EXPECT_EQ(getEach("buffers", "uses"),
            "[[0,2,3],[5],[0],[3],[0,3],[2,3,5],[0]]");
  EXPECT_EQ(getEach("buffers", "live"),
            normalize(R"([[[0, 6]], [[0, 6]], [[0, 6]], [[0, 6]],
      [[0, 2], [3, 4]], [[2, 6]], [[0, 1]]])"));
}

TEST(Report, ExplainsCopiesAndDecisions) {
  EXPECT_EQ(get("copies"), normalize(R"([
      {"bytes": 256, "location": "m.py:3:1", "reason": "an arm yields an input"},
      {"bytes": 256, "location": "m.py:4:1", "reason": "state is replaced"}])"));
  EXPECT_EQ(get("decisions"),
            normalize(R"([{"location": "m.py:9:1", "construct": "branch",
      "lowering": "if_else", "reason": "it was asked for"}])"));
}

TEST(Report, NestsTheGraph) {
  EXPECT_EQ(get("graph"), normalize(R"([
      {"step": 0, "kind": "library", "after": []},
      {"step": 1, "kind": "if_else", "after": [0], "bodies": [
        [{"step": 2, "kind": "copy", "after": [], "guarded": false, "kernels": ["move"]}],
        [{"step": 3, "kind": "kernel", "after": [], "guarded": false,
          "kernels": ["move", "move"]}]]},
      {"step": 4, "kind": "while", "after": [1], "bodies": [
        [{"step": 5, "kind": "kernel", "after": [], "guarded": false, "kernels": ["move"]}]]}])"));
}

TEST(Report, PutsMainAtTheTop) {
  json::Value report = makeReport();
  json::Object &top = *report.getAsObject();
  json::Object entries = *top.getObject("entries");
  top.erase("entries");
  EXPECT_EQ(print(report), print(entries["main"]));
  EXPECT_EQ(entries.getObject("first")->getInteger("peak_bytes"), 2);
}

TEST(ReportPage, HoldsNamesAsData) {
  json::Value report = makeReport();
  std::string page;
  llvm::raw_string_ostream os(page);
  monograph::writeReportPage(report, os);

  StringRef data = StringRef(page)
                       .split(R"(type="application/json">)")
                       .second.split("</script>")
                       .first;
  EXPECT_FALSE(data.contains('<'));
  EXPECT_EQ(normalize(data), print(report));
  EXPECT_TRUE(StringRef(print(report)).contains("</script><!--\uFFFD"));
}
