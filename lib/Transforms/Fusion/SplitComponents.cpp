//===- SplitComponents.cpp - Compute a stack by components ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A map over a stack and a map over one of its components have different rows,
// so they cannot share a kernel. Inlining does not help either: a concatenation
// evaluates each part at every place, which doubles the work at each round.
//
// So where readers take a map apart, it is split, with the maps that lead to it
// from a concatenation. A loop's carry that they take apart becomes several.
//
//===----------------------------------------------------------------------===//

#include "Rewriting.h"
#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Passes.h"
#include "monograph/Transforms/Rewrites.h"

#include "mlir/IR/Matchers.h"

namespace monograph {
#define GEN_PASS_DEF_SPLITCOMPONENTS
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

/// More components would make kernels too long.
constexpr int64_t maxComponents = 4;
/// Smaller ones are computed in one block anyway.
constexpr int64_t leastComponentSize = 32;
/// Keeps the time linear.
constexpr size_t maxAncestors = 32;

namespace {
/// A short dimension of a tensor, which its shape need not show.
struct Axis {
  /// Returns the component that `position` is in throughout `domain`, if any.
  std::optional<int64_t> findComponent(AffineExpr position,
                                       ArrayRef<int64_t> domain) const {
    auto constant = dyn_cast<AffineConstantExpr>(
        simplifyIndex(getComponent(position), domain));
    return constant ? std::optional(constant.getValue()) : std::nullopt;
  }
  AffineExpr getComponent(AffineExpr position) const {
    return position.floorDiv(stride) % extent;
  }
  AffineExpr getOffset(AffineExpr position) const {
    return position.floorDiv(stride * extent) * stride + position % stride;
  }
  AffineExpr getPosition(int64_t component, AffineExpr offset) const {
    return (offset.floorDiv(stride) * extent + component) * stride +
           offset % stride;
  }

  int64_t extent, stride;
};

class SplitComponentsPass
    : public monograph::impl::SplitComponentsBase<SplitComponentsPass> {
public:
  void runOnOperation() override;

private:
  void splitWithAncestors(MapOp map, Axis axis);
  void split(MapOp map, Axis axis);

  DenseSet<Operation *> stacks;
};
} // namespace

static bool canSplit(MapOp map) {
  return map && map.getNumResults() == 1 && isStraightLine(map);
}

/// Returns true if `load` is in a reduction over just the components.
static bool reducesAlong(LoadOp load, Axis axis) {
  auto reduce = load->getParentOfType<ReduceOp>();
  if (!reduce || !llvm::equal(reduce.getExtents(), std::array{axis.extent}))
    return false;
  SmallVector<int64_t> domain = reduce.getDomain();
  return areEqualIndices(axis.getComponent(getPosition(load)),
                         getAffineDimExpr(domain.size() - 1, load.getContext()),
                         domain);
}

/// Returns an axis along which the readers of `tensor` take it apart.
static std::optional<Axis> findAxis(Value tensor) {
  int64_t size = getNumElements(tensor);
  SmallVector<Axis> axes;
  for (int64_t stride = size; int64_t extent : getShape(tensor))
    axes.push_back({extent, stride /= std::max<int64_t>(extent, 1)});
  for (int64_t extent = 2; extent <= maxComponents; ++extent)
    if (size % extent == 0)
      axes.append({{extent, size / extent}, {extent, 1}});

  for (Axis axis : axes) {
    if (axis.extent < 2 || axis.extent > maxComponents ||
        size < axis.extent * leastComponentSize)
      continue;
    llvm::SmallDenseSet<int64_t> taken;
    for (Operation *user : tensor.getUsers()) {
      auto load = dyn_cast<LoadOp>(user);
      if (!load)
        continue;
      if (reducesAlong(load, axis))
        return axis;
      if (auto component = axis.findComponent(
              getPosition(load), load->getParentOfType<StageOp>().getDomain()))
        taken.insert(*component);
    }
    if (std::ssize(taken) == axis.extent)
      return axis;
  }
  return std::nullopt;
}

static SmallVector<AffineExpr> getPoint(Value tensor, Axis axis,
                                        int64_t component) {
  return delinearizeIndex(
      axis.getPosition(component, getAffineDimExpr(0, tensor.getContext())),
      getShape(tensor));
}

/// Returns the element of a stack of `components`, in a stage of its shape.
static Value loadStacked(StageBuilder &stack, ValueRange components,
                         Axis axis) {
  OpBuilder &builder = stack.getBuilder();
  AffineExpr position =
      getIdentityPosition(stack.getDomain(), builder.getContext());
  Value element = stack.load(components.front(), axis.getOffset(position));
  for (int64_t component : llvm::seq<int64_t>(1, axis.extent)) {
    Value isThis = stack.create<arith::CmpIOp>(
        arith::CmpIPredicate::sge, stack.index(axis.getComponent(position)),
        stack.integer(builder.getIndexType(), component));
    element = stack.create<arith::SelectOp>(
        isThis, stack.load(components[component], axis.getOffset(position)),
        element);
  }
  return element;
}

/// Makes the readers of a stack read its components, unless they would do so
/// many times.
static void bypass(MapOp stack) {
  Readers readers = getReaders(stack);
  for (Operation *op : readers.keys())
    if (auto reader = cast<StageOp>(op);
        getNumPoints(reader) <= getNumOutputs(stack))
      rebuildStage(reader, [&](StageBuilder &body, Value tensor,
                               StageBuilder::Point point) {
        return tensor == stack.getResult(0)
                   ? body.evaluate(stack, point).front()
                   : Value();
      });
}

/// Returns true if `map` chooses what to read by the component.
static bool concatenates(MapOp map, Axis axis) {
  OpBuilder builder(map);
  StageBuilder first(builder, map.getLoc(), getNumOutputs(map) / axis.extent);
  return llvm::any_of(
      map.getBody()->getOps<arith::SelectOp>(), [&](arith::SelectOp select) {
        return matchPattern(
            first.evaluateValue(select.getCondition(),
                                getPoint(map.getResult(0), axis, 0)),
            m_Constant());
      });
}

/// Returns the maps beside `map` that it reads element by element.
static SmallVector<MapOp> getAlignedSources(MapOp map) {
  SmallVector<MapOp> sources;
  AffineExpr own = getIdentityPosition(map.getShape(), map.getContext());
  for (LoadOp load : getLoads(map))
    if (auto source = load.getTensor().getDefiningOp<MapOp>();
        canSplit(source) && getFollower(map, source) &&
        areEqualIndices(getPosition(load), own, map.getShape()))
      sources.push_back(source);
  return sources;
}

/// Leaves `map` as a stack of its components, for those who read it many times.
void SplitComponentsPass::split(MapOp map, Axis axis) {
  OpBuilder builder(map);
  SmallVector<Value> components;
  for (int64_t component : llvm::seq(axis.extent)) {
    StageBuilder part(builder, map.getLoc(), getNumOutputs(map) / axis.extent);
    MapOp made = part.buildMap(
        part.evaluate(map, getPoint(map.getResult(0), axis, component)));
    inheritPool(made, getPool(map));
    components.push_back(made.getResult(0));
  }

  StageBuilder stack(builder, map.getLoc(), map.getShape());
  stack.replaceBody(map, loadStacked(stack, components, axis));
  stacks.insert(map);
  bypass(map);
}

void SplitComponentsPass::splitWithAncestors(MapOp map, Axis axis) {
  SetVector<MapOp> found;
  found.insert(map);
  for (size_t next = 0; next < std::min(found.size(), maxAncestors); ++next)
    found.insert_range(getAlignedSources(found[next]));
  SmallVector<MapOp> inOrder = llvm::to_vector(found);
  llvm::sort(inOrder, [](MapOp a, MapOp b) { return a->isBeforeInBlock(b); });

  // With no concatenation before it, a map is best inlined as it is.
  SetVector<MapOp> chosen;
  for (MapOp candidate : inOrder)
    if (concatenates(candidate, axis) ||
        llvm::any_of(getAlignedSources(candidate),
                     [&](MapOp source) { return chosen.contains(source); }))
      chosen.insert(candidate);
  for (MapOp candidate : chosen)
    if (!stacks.contains(candidate))
      split(candidate, axis);
}

/// Adds a carry for each component of one, which is then left without uses.
static WhileOp splitCarry(WhileOp loop, unsigned number, Axis axis) {
  OpBuilder builder(loop);
  Location location = loop.getLoc();
  BlockArgument carry = loop.getBody()->getArgument(number);
  FlatSymbolRefAttr pool =
      getPool(loop.getNextCarries()[number].getDefiningOp());
  auto takeApart = [&](Value tensor) {
    return llvm::map_to_vector(llvm::seq(axis.extent), [&](int64_t component) {
      StageBuilder part(builder, location, getNumElements(carry) / axis.extent);
      MapOp made =
          part.buildMap(part.load(tensor, getPoint(carry, axis, component)));
      inheritPool(made, pool);
      return Value(made.getResult(0));
    });
  };
  auto replaceWithStack = [&](Value tensor, ValueRange components) {
    StageBuilder stack(builder, location, getShape(carry));
    MapOp made = stack.buildMap(loadStacked(stack, components, axis));
    inheritPool(made, pool);
    tensor.replaceAllUsesWith(made.getResult(0));
    bypass(made);
  };

  loop.getInitsMutable().append(takeApart(loop.getInits()[number]));
  auto wider =
      cast<WhileOp>(cloneWithResults(loop, loop.getInits().getTypes()));
  unsigned first = loop.getNumResults();
  loop->replaceAllUsesWith(wider.getResults().take_front(first));
  loop.erase();
  Block *body = wider.getBody();
  for (Value init : wider.getInits().drop_front(first))
    body->addArgument(init.getType(), location);

  Operation *yield = &body->back();
  builder.setInsertionPoint(yield);
  yield->insertOperands(yield->getNumOperands(),
                        takeApart(wider.getNextCarries()[number]));
  builder.setInsertionPointToStart(body);
  replaceWithStack(carry, body->getArguments().drop_front(first));
  yield->setOperand(1 + number, carry);
  builder.setInsertionPointAfter(wider);
  replaceWithStack(wider.getResult(number),
                   wider.getResults().drop_front(first));
  return wider;
}

/// Takes only carries that each trip computes anew, as no others gain.
static void splitCarries(WhileOp loop) {
  for (unsigned number : llvm::seq(loop.getNumResults())) {
    Value carry = loop.getBody()->getArgument(number);
    auto next = loop.getNextCarries()[number].getDefiningOp<MapOp>();
    if (!canSplit(next) || next->getBlock() != loop.getBody() ||
        !llvm::all_of(carry.getUsers(), llvm::IsaPred<LoadOp>))
      continue;
    if (std::optional<Axis> axis = findAxis(carry))
      loop = splitCarry(loop, number, *axis);
  }
}

void SplitComponentsPass::runOnOperation() {
  stacks.clear();
  getOperation()->walk(splitCarries);
  for (StageOp stage : collectStages(getOperation()))
    if (auto map = dyn_cast<MapOp>(*stage); canSplit(map))
      if (std::optional<Axis> axis = findAxis(map.getResult(0)))
        splitWithAncestors(map, *axis);
}
