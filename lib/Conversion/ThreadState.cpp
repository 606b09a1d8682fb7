//===- ThreadState.cpp - Turn state into values ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Walks a function with the current value of each mutable global. A load gives
// that value and a store replaces it. A branch or loop gains a result for each
// global that is stored to within it.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

namespace {
class StateThreader {
public:
  explicit StateThreader(func::FuncOp function) : function(function) {}

  void run();

private:
  /// The last store to each global, which gives its type and location.
  using Stores = llvm::MapVector<SymbolRefAttr, std::pair<Type, Location>>;

  static Stores findStores(Operation *op);
  Value getCurrent(SymbolRefAttr global, Type type, Location location);
  void visit(Block &block);
  void visitBranchOrLoop(Operation *op);

  func::FuncOp function;
  /// Each global's value on entry, and its value if it has been stored to.
  DenseMap<SymbolRefAttr, Value> initial, current;
};
} // namespace

StateThreader::Stores StateThreader::findStores(Operation *op) {
  Stores stores;
  op->walk([&](ml_program::GlobalStoreOp store) {
    stores.insert_or_assign(
        store.getGlobal(),
        std::pair(store.getValue().getType(), store.getLoc()));
  });
  return stores;
}

Value StateThreader::getCurrent(SymbolRefAttr global, Type type,
                                Location location) {
  if (Value value = current.lookup(global))
    return value;
  Value &loaded = initial[global];
  if (!loaded) {
    auto builder = OpBuilder::atBlockBegin(&function.front());
    loaded = ml_program::GlobalLoadOp::create(builder, location, type, global);
  }
  return loaded;
}

void StateThreader::visit(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (auto load = dyn_cast<ml_program::GlobalLoadOp>(op)) {
      load.replaceAllUsesWith(
          getCurrent(load.getGlobal(), load.getType(), load.getLoc()));
      load.erase();
    } else if (auto store = dyn_cast<ml_program::GlobalStoreOp>(op)) {
      current[store.getGlobal()] = store.getValue();
      store.erase();
    } else if (isBranchOrLoop(&op)) {
      visitBranchOrLoop(&op);
    }
  }
}

void StateThreader::visitBranchOrLoop(Operation *op) {
  Stores stores = findStores(op);
  Values before;
  for (auto [global, store] : stores)
    before.push_back(getCurrent(global, store.first, store.second));

  bool isLoop = isa<WhileOp>(op);
  if (isLoop)
    op->insertOperands(op->getNumOperands(), before);
  for (Region &region : op->getRegions()) {
    for (auto [global, value] : llvm::zip_equal(stores.keys(), before))
      current[global] =
          isLoop ? region.addArgument(value.getType(), op->getLoc()) : value;
    visit(region.front());
    Operation &yield = region.front().back();
    for (SymbolRefAttr global : stores.keys())
      yield.insertOperands(yield.getNumOperands(), current[global]);
  }
  if (stores.empty())
    return;

  SmallVector<Type> types(op->getResultTypes());
  llvm::append_range(types, ValueRange(before).getTypes());
  ResultRange results = cloneWithResults(op, types)->getResults();
  op->replaceAllUsesWith(results.drop_back(stores.size()));
  op->erase();
  for (auto [global, value] :
       llvm::zip_equal(stores.keys(), results.take_back(stores.size())))
    current[global] = value;
}

void StateThreader::run() {
  Stores stores = findStores(function);
  visit(function.front());
  auto builder = OpBuilder::atBlockTerminator(&function.front());
  for (auto [global, store] : stores)
    ml_program::GlobalStoreOp::create(builder, store.second, global,
                                      current[global]);
}

void conversion::threadState(func::FuncOp function) {
  StateThreader(function).run();
}
