//===- Shapes.cpp - The shapes of one call --------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Shapes.h"

#include <algorithm>
#include <set>

using namespace monograph;
using namespace monograph::runtime;

static std::string describeInput(const fb::Entry &entry, size_t index) {
  std::string_view name = view(entry.inputs()->Get(index)->name());
  return concat("input ", index, name.empty() ? "" : concat(" ('", name, "')"));
}

std::string runtime::describeArgument(const fb::Entry &entry, size_t index) {
  size_t count = Items(entry.inputs()).size();
  return concat(index < count ? describeInput(entry, index)
                              : concat("result ", index - count),
                " of @", view(entry.name()));
}

bool runtime::hasVaryingShapes(const fb::Entry &entry) {
  return Items(entry.size_steps()).size() != 0 || countMeasured(entry) != 0;
}

static bool varies(const fb::Entry &entry, std::span<const int32_t> extents,
                   size_t dim) {
  return !extents.empty() &&
         (extents[dim] == -1 ||
          entry.size_steps()->Get(extents[dim])->operation() !=
              fb::SizeOperation::Constant);
}

std::string runtime::formatType(const fb::Entry &entry,
                                const fb::TensorType &type,
                                std::span<const int32_t> extents) {
  std::string text;
  for (size_t dim = 0; int64_t bound : view(type.shape()))
    text += varies(entry, extents, dim++) ? "?x" : concat(bound, 'x');
  return text += getName(type.element());
}

static int64_t apply(fb::SizeOperation operation, __int128 a, __int128 b) {
  using enum fb::SizeOperation;
  __int128 result = operation == Add   ? a + b
                    : operation == Mul ? a * b
                    : operation == Min ? std::min(a, b)
                                       : std::max(a, b);
  if (operation == FloorDiv)
    result = b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
  return int64_t(std::clamp<__int128>(result, INT64_MIN, INT64_MAX));
}

void Shapes::checkInput(size_t index, const DLTensor &tensor) const {
  const fb::Input &input = *entry.inputs()->Get(index);
  Shape bounds = view(input.type()->shape());
  std::vector<int64_t> shape(bounds.begin(), bounds.end());
  if (size_t(tensor.ndim) == shape.size() && tensor.shape)
    for (size_t dim = 0; dim < shape.size(); ++dim)
      if (varies(entry, view(input.extents()), dim) && tensor.shape[dim] >= 0)
        shape[dim] = tensor.shape[dim];
  if (!haveSameType(tensor,
                    makeTensor(input.type()->element(), shape, tensor.device)))
    fail(MG_INVALID_ARGUMENT, describeArgument(entry, index), ": expected ",
         formatType(entry, *input.type(), view(input.extents())), ", got ",
         formatType(tensor));
  for (size_t dim = 0; dim < shape.size(); ++dim)
    if (shape[dim] > bounds[dim])
      fail(MG_INVALID_ARGUMENT, describeArgument(entry, index), ": dimension ",
           dim, " is ", shape[dim], ", past its bound of ", bounds[dim]);
}

void Shapes::refuse(const fb::Requirement &requirement, Tensors inputs) const {
  std::set<int64_t> involved;
  std::vector<bool> isUsed(requirement.holds() + 1);
  isUsed.back() = true;
  for (size_t index = isUsed.size(); index-- > 0;) {
    const fb::SizeStep &step = *entry.size_steps()->Get(index);
    if (!isUsed[index] || step.operation() == fb::SizeOperation::Constant)
      continue;
    if (step.operation() == fb::SizeOperation::Extent)
      involved.insert(step.lhs());
    else
      isUsed[step.lhs()] = isUsed[step.rhs()] = true;
  }
  std::string shapes;
  for (int64_t input : involved)
    shapes +=
        concat(shapes.empty() ? "" : " with ", describeInput(entry, input),
               " of ", formatType(inputs[input]));
  fail(MG_INVALID_ARGUMENT, '@', view(entry.name()), " cannot take ", shapes,
       ": ",
       formatCheck(view(requirement.location()), view(requirement.message()),
                   values[requirement.value()]));
}

Shapes::Shapes(const fb::Entry &entry, Tensors inputs) : entry(entry) {
  if (size_t count = Items(entry.inputs()).size(); inputs.size() != count)
    fail(MG_INVALID_ARGUMENT, "wrong number of inputs for @",
         view(entry.name()), ": expected ", count, ", got ", inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index)
    checkInput(index, inputs[index]);
  for (const fb::SizeStep *step : Items(entry.size_steps())) {
    if (step->operation() == fb::SizeOperation::Constant)
      values.push_back(step->lhs());
    else if (step->operation() == fb::SizeOperation::Extent)
      values.push_back(inputs[step->lhs()].shape[step->rhs()]);
    else
      values.push_back(
          apply(step->operation(), values[step->lhs()], values[step->rhs()]));
  }
  for (const fb::Requirement *requirement : Items(entry.requirements()))
    if (values[requirement->holds()] == 0)
      refuse(*requirement, inputs);
}

std::vector<int64_t> Shapes::getResultShape(size_t index) const {
  if (index >= Items(entry.results()).size())
    fail(MG_INVALID_ARGUMENT, '@', view(entry.name()), " has no result ",
         index);
  const fb::Result &result = *entry.results()->Get(index);
  Shape bounds = view(result.type()->shape());
  std::vector<int64_t> shape(bounds.begin(), bounds.end());
  // A size can be out of range only in a call that faults.
  for (size_t dim = 0; int32_t step : view(result.extents())) {
    if (step != -1)
      shape[dim] = std::clamp<int64_t>(values[step], 0, shape[dim]);
    ++dim;
  }
  return shape;
}

std::vector<int32_t> Shapes::getSizes() const {
  std::vector<int32_t> sizes;
  for (uint32_t step : view(entry.sizes()))
    sizes.push_back(
        int32_t(std::clamp<int64_t>(values[step], INT32_MIN, INT32_MAX)));
  return sizes;
}
