//===- Decisions.cpp - How control flow was lowered -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Transforms/Decisions.h"

#include "monograph/Dialect/Ops.h"

using namespace mlir;
using namespace monograph;

Attribute monograph::describeDecision(Operation *construct, StringRef lowering,
                                      StringRef reason) {
  Builder builder(construct->getContext());
  return builder.getDictionaryAttr(
      {{"location", LocationAttr(construct->getLoc())},
       {"construct",
        builder.getStringAttr(construct->getName().stripDialect())},
       {"lowering", builder.getStringAttr(lowering)},
       {"reason", builder.getStringAttr(reason)}});
}

void monograph::addDecisions(func::FuncOp function,
                             ArrayRef<Attribute> decisions) {
  if (decisions.empty())
    return;
  auto helper = getMonographDialect(function)->getDecisionsAttrHelper();
  SmallVector<Attribute> all;
  if (ArrayAttr earlier = helper.getAttr(function))
    llvm::append_range(all, earlier);
  llvm::append_range(all, decisions);
  helper.setAttr(function, ArrayAttr::get(function.getContext(), all));
}
