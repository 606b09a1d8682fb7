//===- Sizes.cpp - Serializes what varying shapes need --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sizes.h"

#include "monograph/Analysis/SourceLocation.h"

using namespace mlir;
using namespace monograph;

static fb::SizeOperation serialize(SizeOperation operation) {
  switch (operation) {
  case SizeOperation::Extent:
    return fb::SizeOperation::Extent;
  case SizeOperation::Add:
    return fb::SizeOperation::Add;
  case SizeOperation::Mul:
    return fb::SizeOperation::Mul;
  case SizeOperation::FloorDiv:
    return fb::SizeOperation::FloorDiv;
  case SizeOperation::Min:
    return fb::SizeOperation::Min;
  case SizeOperation::Max:
    return fb::SizeOperation::Max;
  }
  llvm_unreachable("unknown operation");
}

uint32_t SizeSerializer::add(Attribute size) {
  if (auto found = steps.find(size); found != steps.end())
    return found->second;
  if (auto step = dyn_cast<SizeAttr>(size)) {
    auto getOperand = [&](Attribute operand) -> int64_t {
      return step.getOperation() == SizeOperation::Extent
                 ? cast<IntegerAttr>(operand).getInt()
                 : add(operand);
    };
    int64_t lhs = getOperand(step.getLhs()), rhs = getOperand(step.getRhs());
    entry.size_steps.emplace_back(serialize(step.getOperation()), lhs, rhs);
  } else {
    entry.size_steps.emplace_back(fb::SizeOperation::Constant,
                                  cast<IntegerAttr>(size).getInt(), 0);
  }
  return steps[size] = entry.size_steps.size() - 1;
}

std::vector<int32_t> SizeSerializer::add(BoundedAttr bounded,
                                         fb::TensorTypeT &type) {
  type.shape = bounded.getBounds().asArrayRef();
  std::vector<int32_t> extents;
  for (Attribute extent : bounded.getExtents())
    extents.push_back(isa<UnitAttr>(extent) ? -1 : int32_t(add(extent)));
  return extents;
}

void SizeSerializer::addRequirements(func::FuncOp function) {
  ArrayAttr requirements =
      getMonographDialect(function)->getRequirementsAttrHelper().getAttr(
          function);
  if (!requirements)
    return;
  for (auto requirement : requirements.getAsRange<RequirementAttr>()) {
    auto table = std::make_unique<fb::RequirementT>();
    table->holds = add(requirement.getHolds());
    table->value = add(requirement.getValue());
    table->message = requirement.getMessage();
    table->location = getSourcePosition(requirement.getLocation());
    entry.requirements.push_back(std::move(table));
  }
}
