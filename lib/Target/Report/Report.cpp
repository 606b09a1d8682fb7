//===- Report.cpp - What a program needs, and why -------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each node of the graph is one step of the memory profile. The rest of the
// report refers to nodes, and measures lifetimes, by the numbers of those
// steps.
//
//===----------------------------------------------------------------------===//

#include "monograph/Target/Report.h"

#include "monograph/Analysis/MatrixProduct.h"
#include "monograph/Analysis/MemoryProfile.h"
#include "monograph/Analysis/Schedule.h"
#include "monograph/Analysis/SourceLocation.h"
#include "monograph/Dialect/Ops.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace monograph;
namespace json = llvm::json;
using Kind = Storage::Kind;

/// Returns a copy that JSON can hold: MLIR's strings may have any bytes.
static std::string toText(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

static std::string toText(Location location) {
  return toText(getSourcePosition(location));
}

static StringRef getNodeKind(Operation *node) {
  return llvm::TypeSwitch<Operation *, StringRef>(node)
      .Case([](LaunchOp launch) {
        auto runs = launch.getOps<RunOp>();
        bool onlyCopies = !runs.empty() && llvm::all_of(runs, [](RunOp run) {
          return run.getCopy().has_value();
        });
        return onlyCopies ? "copy" : "kernel";
      })
      .Case([](ResidentOp) { return "resident"; })
      .Case([](CallNode) { return "library"; })
      .Case([](IfNodeOp) { return "if"; })
      .Case([](IfElseNodeOp) { return "if_else"; })
      .Case([](SwitchNodeOp) { return "switch"; })
      .Case([](WhileNodeOp) { return "while"; });
}

static json::Object countNodes(func::FuncOp function) {
  json::Object counts;
  for (const char *kind : {"kernel", "library", "copy", "fill", "if", "if_else",
                           "switch", "while", "resident"})
    counts[kind] = 0;
  auto add = [&](StringRef kind) {
    counts[kind] = *counts[kind].getAsInteger() + 1;
  };
  function.walk<WalkOrder::PreOrder>([&](NodeOp node) {
    add(getNodeKind(node));
    if (!isa<ResidentOp>(*node))
      return WalkResult::advance();
    // To the graph, it is one kernel.
    add("kernel");
    return WalkResult::skip();
  });
  return counts;
}

static json::Array listCopies(func::FuncOp function) {
  json::Array copies;
  function.walk([&](RunOp run) {
    if (!run.getCopy())
      return;
    int64_t bytes = 0;
    for (Type type : run.getOutputs().getTypes())
      bytes += getByteSize(type);
    copies.push_back(json::Object{{"bytes", bytes},
                                  {"location", toText(run.getLoc())},
                                  {"reason", toText(*run.getCopy())}});
  });
  return copies;
}

static json::Array listOutsideOps(func::FuncOp function) {
  json::Array ops;
  function.walk([&](CallNodeOp call) {
    OutsideAttr callee = getOutsideCallee(call);
    if (callee && callee.getOp() != OutsideAttr::agreeOp)
      ops.push_back(json::Object{{"name", toText(callee.getOp())},
                                 {"location", toText(call.getLoc())},
                                 {"embedded", callee.getKernel() != nullptr},
                                 {"on_host", callee.getOnHost()}});
  });
  return ops;
}

static json::Object describeProduct(Operation *op, ArrayRef<int64_t> sizes,
                                    ProductLowering lowering) {
  auto product = getAnnotation<ProductAttr>(op);
  StringRef reason =
      product ? product.getReason() : "it was formed after the choice";
  if (product && product.getLowering() != lowering)
    reason = "the kernel or the target does not allow tiles";
  return json::Object{{"location", toText(op->getLoc())},
                      {"sizes", json::Array(sizes)},
                      {"lowering", stringifyProductLowering(lowering).str()},
                      {"reason", toText(reason)}};
}

/// Adds how the kernels and the products of `function` were scheduled.
static void addSchedules(func::FuncOp function, json::Object &report) {
  SymbolTable symbols(function->getParentOp());
  json::Array kernels, products, calls;
  DenseSet<Operation *> seen;
  function.walk([&](Operation *op) {
    if (auto call = dyn_cast<CallNode>(op)) {
      StringRef kind = call.getCallee().getAbstractAttribute().getName();
      calls.push_back(json::Object{{"kind", kind.split('.').second},
                                   {"location", toText(op->getLoc())}});
      if (auto matmul = dyn_cast<MatmulAttr>(call.getCallee()))
        products.push_back(
            describeProduct(op, matmul.getSizes(), ProductLowering::Library));
    }
    auto run = dyn_cast<RunOp>(op);
    auto kernel = run ? symbols.lookup<KernelOp>(run.getKernel()) : KernelOp();
    if (!kernel || !getAnnotation<GridAttr>(kernel) ||
        !seen.insert(kernel).second)
      return;
    Grid grid(kernel);
    json::Object fields{
        {"name", toText(kernel.getName())},
        {"location", toText(kernel.getLoc())},
        {"blocks", grid.numBlocks},
        {"threads", grid.numThreads},
        {"shared_bytes", getSharedBytes(kernel)},
        {"reason", toText(getAnnotation<GridAttr>(kernel).getReason())}};
    if (grid.tile)
      fields["tile"] = json::Array{grid.tile->height, grid.tile->width};
    else
      fields["rows_per_block"] = grid.rowsPerBlock;
    kernels.push_back(std::move(fields));
    for (StageOp stage : kernel.getOps<StageOp>())
      if (std::optional<MatrixProduct> product = MatrixProduct::match(stage))
        products.push_back(describeProduct(stage, product->sizes,
                                           grid.isTiled(stage)
                                               ? ProductLowering::Tiles
                                               : ProductLowering::Reduction));
  });
  report["kernels"] = std::move(kernels);
  report["products"] = std::move(products);
  report["library_calls"] = std::move(calls);
}

static json::Array listDecisions(func::FuncOp function) {
  json::Array decisions;
  ArrayAttr recorded =
      getMonographDialect(function)->getDecisionsAttrHelper().getAttr(function);
  if (!recorded)
    return decisions;
  for (auto decision : recorded.getAsRange<DictionaryAttr>()) {
    json::Object fields{
        {"location", toText(decision.getAs<LocationAttr>("location"))}};
    for (const char *key : {"construct", "lowering", "reason"})
      fields[key] = toText(decision.getAs<StringAttr>(key).getValue());
    decisions.push_back(std::move(fields));
  }
  return decisions;
}

namespace {
/// The report of one function.
class EntryReport {
public:
  explicit EntryReport(func::FuncOp function)
      : function(function), lifetimes(*computeLifetimes(function)),
        profile(lifetimes) {
    for (auto [number, step] : llvm::enumerate(lifetimes.steps))
      stepNumbers[step.op] = number;
  }

  json::Object build();

private:
  /// Returns the number of the first step that works at or after `time`.
  int64_t getStepFrom(int64_t time) const {
    return llvm::partition_point(
               lifetimes.steps,
               [&](const Step &step) { return step.getWorkTime() < time; }) -
           lifetimes.steps.begin();
  }

  json::Object describePools(int64_t &totalBytes);
  json::Array describeProfile();
  json::Array describeLifetime(const Storage &storage);
  json::Object describeBuffer(const Storage &storage);
  json::Array describeGraph(Region &body);

  func::FuncOp function;
  Lifetimes lifetimes;
  MemoryProfile profile;
  DenseMap<Operation *, int64_t> stepNumbers;
};
} // namespace

json::Object EntryReport::describePools(int64_t &totalBytes) {
  auto describe = [](int64_t bytes, int64_t lowerBound) {
    return json::Object{{"bytes", bytes}, {"lower_bound_bytes", lowerBound}};
  };
  json::Object pools{{MemPoolOp::defaultName, describe(0, 0)}};
  if (DictionaryAttr arenas =
          getMonographDialect(function)->getArenasAttrHelper().getAttr(
              function)) {
    for (NamedAttribute arena : arenas) {
      auto sizes = cast<DenseI64ArrayAttr>(arena.getValue());
      pools[toText(arena.getName().getValue())] = describe(sizes[0], sizes[1]);
      totalBytes += sizes[0];
    }
  }
  for (auto pool : function->getParentOfType<ModuleOp>().getOps<MemPoolOp>()) {
    json::Value &entry =
        pools.try_emplace(toText(pool.getName()), describe(0, 0)).first->second;
    if (std::optional<uint64_t> budget = pool.getBudget())
      (*entry.getAsObject())["budget_bytes"] = *budget;
  }
  return pools;
}

json::Array EntryReport::describeProfile() {
  json::Array entries;
  for (auto [step, usage] : llvm::zip_equal(lifetimes.steps, profile.usage))
    entries.push_back(
        json::Object{{"op", step.op->getName().getStringRef().str()},
                     {"location", toText(step.op->getLoc())},
                     {"depth", step.depth},
                     {"before_bytes", usage.before},
                     {"peak_bytes", usage.peak},
                     {"after_bytes", usage.after}});
  return entries;
}

json::Array EntryReport::describeLifetime(const Storage &storage) {
  SmallVector<planner::Interval> runs;
  for (auto [lower, upper] : storage.lifetime) {
    planner::Interval run{getStepFrom(lower), getStepFrom(upper)};
    if (!runs.empty() && runs.back().upper == run.lower)
      runs.back().upper = run.upper;
    else if (run.lower != run.upper)
      runs.push_back(run);
  }
  json::Array live;
  for (auto [lower, upper] : runs)
    live.push_back(json::Array{lower, upper});
  return live;
}

json::Object EntryReport::describeBuffer(const Storage &storage) {
  json::Array uses;
  for (Operation *user : storage.uses)
    uses.push_back(stepNumbers.at(user));
  // The type is shown as the tools write values: 2x3xf32.
  std::string type = llvm::to_string(storage.value.getType());
  json::Object buffer{
      {"kind", stringifyKind(storage.kind)},
      {"type", StringRef(type).split('<').second.drop_back().str()},
      {"bytes", storage.bytes},
      {"location", toText(storage.value.getLoc())},
      {"live", describeLifetime(storage)},
      {"uses", std::move(uses)}};

  if (auto alloc = storage.value.getDefiningOp<AllocOp>()) {
    buffer["pool"] = toText(alloc.getPoolName());
    buffer["offset"] = alloc.getOffset();
  } else if (auto global = storage.value.getDefiningOp<GlobalBufferOp>()) {
    buffer["name"] = toText(global.getGlobal());
    if (FlatSymbolRefAttr pool = getPool(SymbolTable::lookupNearestSymbolFrom(
            global, global.getGlobalAttr())))
      buffer["pool"] = toText(pool.getValue());
  } else {
    unsigned number = cast<BlockArgument>(storage.value).getArgNumber();
    if (auto name = function.getArgAttrOfType<StringAttr>(
            number, MonographDialect::nameAttrName))
      buffer["name"] = toText(name.getValue());
    if (auto pool = function.getArgAttrOfType<FlatSymbolRefAttr>(
            number, MonographDialect::poolAttrName))
      buffer["pool"] = toText(pool.getValue());
    if (auto bounded =
            function.getArgAttrOfType<BoundedAttr>(number, BoundedAttr::name))
      buffer["bounds"] = json::Array(bounded.getBounds().asArrayRef());
  }
  return buffer;
}

json::Array EntryReport::describeGraph(Region &body) {
  json::Array nodes;
  for (NodeOp node : body.getOps<NodeOp>()) {
    json::Array after;
    for (Value token : node.getAfter())
      after.push_back(stepNumbers.at(token.getDefiningOp()));
    json::Object fields{{"step", stepNumbers.at(node)},
                        {"kind", getNodeKind(node)},
                        {"after", std::move(after)}};

    if (auto launch = dyn_cast<LaunchOp>(*node)) {
      json::Array kernels;
      for (RunOp run : launch.getOps<RunOp>())
        kernels.push_back(toText(run.getKernel()));
      fields["kernels"] = std::move(kernels);
      fields["guarded"] = static_cast<bool>(launch.getGuard());
    } else if (node->getNumRegions() > 0) {
      json::Array bodies;
      for (Region &region : node->getRegions())
        bodies.push_back(describeGraph(region));
      fields["bodies"] = std::move(bodies);
    }
    nodes.push_back(std::move(fields));
  }
  return nodes;
}

json::Object EntryReport::build() {
  json::Array buffers;
  for (const Storage &storage : lifetimes.storage)
    buffers.push_back(describeBuffer(storage));

  int64_t totalBytes = 0;
  json::Object report{{"entry", toText(function.getName())},
                      {"nodes", countNodes(function)},
                      {"pools", describePools(totalBytes)},
                      {"peak_bytes", profile.peakBytes},
                      {"peak_step", getStepFrom(profile.peakTime)},
                      {"profile", describeProfile()},
                      {"buffers", std::move(buffers)},
                      {"copies", listCopies(function)},
                      {"outside", listOutsideOps(function)},
                      {"decisions", listDecisions(function)},
                      {"graph", describeGraph(function.getBody())}};
  for (Kind kind : {Kind::Input, Kind::Result, Kind::Weight, Kind::State}) {
    int64_t bytes = getTotalBytes(lifetimes, kind);
    report[(stringifyKind(kind) + "_bytes").str()] = bytes;
    totalBytes += bytes;
  }
  report["total_bytes"] = totalBytes;
  addSchedules(function, report);
  Operation *module = function->getParentOp();
  Target target = getTarget(module);
  report["target"] = json::Object{{"architecture", target.getName()},
                                  {"multiprocessors", target.multiprocessors},
                                  {"shared_bytes", target.sharedBytes}};
  if (LocationAttr scatter =
          getMonographDialect(module)->getUnorderedAttrHelper().getAttr(module))
    report["unordered"] = toText(scatter);
  return report;
}

json::Value monograph::buildReport(ModuleOp scheduled) {
  json::Object report;
  json::Object entries;
  for (auto function : scheduled.getOps<func::FuncOp>()) {
    json::Object entry = EntryReport(function).build();
    if (report.empty() || function.getName() == "main")
      report = entry;
    entries[toText(function.getName())] = std::move(entry);
  }
  if (entries.size() > 1)
    report["entries"] = std::move(entries);
  return report;
}
