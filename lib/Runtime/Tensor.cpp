//===- Tensor.cpp - The caller's DLPack tensors ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Tensor.h"
#include "monograph/Runtime/Device.h"

#include <algorithm>

using namespace monograph;
using namespace monograph::runtime;

static DLDataType getDataType(fb::ElementType element) {
  uint8_t code = isFloat(element) ? kDLFloat : kDLInt;
  if (element == fb::ElementType::I1)
    code = MG_DL_BOOL;
  else if (getName(element).starts_with("ui"))
    code = kDLUInt;
  else if (element == fb::ElementType::BF16)
    code = kDLBfloat;
  else if (element == fb::ElementType::F8E4M3FN)
    code = MG_DL_FLOAT8_E4M3FN;
  else if (element == fb::ElementType::F8E5M2)
    code = MG_DL_FLOAT8_E5M2;
  return {code, uint8_t(8 * getByteWidth(element)), 1};
}

static Shape getShape(const DLTensor &tensor) {
  return {tensor.shape, size_t(tensor.ndim)};
}

bool runtime::isOn(const DLTensor &tensor, DLDevice device) {
  if (device.device_type == kDLCPU)
    return isOnHost(tensor);
  return tensor.device.device_type == device.device_type &&
         tensor.device.device_id == device.device_id;
}

DLTensor runtime::makeTensor(fb::ElementType element, Shape shape,
                             DLDevice device, const void *data) {
  return {const_cast<void *>(data),
          device,
          int(shape.size()),
          getDataType(element),
          const_cast<int64_t *>(shape.data()),
          /*strides=*/nullptr,
          /*byte_offset=*/0};
}

bool runtime::haveSameType(const DLTensor &a, const DLTensor &b) {
  return a.dtype.code == b.dtype.code && a.dtype.bits == b.dtype.bits &&
         a.dtype.lanes == b.dtype.lanes && a.ndim == b.ndim &&
         (a.ndim == 0 || (a.shape && b.shape &&
                          std::equal(a.shape, a.shape + a.ndim, b.shape)));
}

std::string runtime::formatType(const DLTensor &tensor) {
  if (tensor.ndim < 0 || size_t(tensor.ndim) > maxRank ||
      (tensor.ndim > 0 && !tensor.shape))
    return "a tensor with no valid shape";
  static constexpr const char *prefixes[] = {"i",  "ui",      "f",   "opaque",
                                             "bf", "complex", "bool"};
  auto [code, bits, lanes] = tensor.dtype;
  std::string element = code < std::size(prefixes)
                            ? concat(prefixes[code], int(bits))
                            : concat("(DLPack type ", int(code), ')');
  for (auto narrow : {fb::ElementType::F8E4M3FN, fb::ElementType::F8E5M2})
    if (code == getDataType(narrow).code && bits == 8)
      element = getName(narrow);
  if (element == "bool8")
    element = "i1";
  if (lanes != 1)
    element = concat("vector<", lanes, 'x', element, '>');
  return formatType(element, getShape(tensor));
}

void runtime::checkType(const DLTensor &tensor, const DLTensor &expected,
                        const std::string &what) {
  if (!haveSameType(tensor, expected))
    fail(MG_INVALID_ARGUMENT, what, ": expected ", formatType(expected),
         ", got ", formatType(tensor));
  if (!tensor.data && getByteSize(tensor) != 0)
    fail(MG_INVALID_ARGUMENT, what, ": its data is a null pointer");
}

size_t runtime::getByteSize(const DLTensor &tensor) {
  size_t size = tensor.dtype.bits / 8;
  for (int64_t extent : getShape(tensor))
    size *= extent;
  return size;
}

bool runtime::isDense(const DLTensor &tensor) {
  if (!tensor.strides)
    return true;
  int64_t stride = 1;
  for (int i = tensor.ndim - 1; i >= 0; stride *= tensor.shape[i--])
    if (tensor.shape[i] != 1 && tensor.strides[i] != stride)
      return getByteSize(tensor) == 0;
  return true;
}

Extent runtime::getExtent(const DLTensor &tensor) {
  const char *data = getAddress(tensor);
  if (isDense(tensor))
    return {data, data + getByteSize(tensor)};
  int64_t width = tensor.dtype.bits / 8;
  Extent extent = {data, data + width};
  for (int i = 0; i < tensor.ndim; ++i) {
    int64_t reach = (tensor.shape[i] - 1) * tensor.strides[i] * width;
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

namespace {
/// For each step in bytes, from the longest, how often it may be taken.
using Steps = std::map<int64_t, int64_t, std::greater<>>;
} // namespace

static void addSteps(const DLTensor &tensor, Steps &steps) {
  if (isDense(tensor)) {
    steps[1] += getByteSize(tensor) - 1;
    return;
  }
  int64_t width = tensor.dtype.bits / 8;
  steps[1] += width - 1;
  for (int i = 0; i < tensor.ndim; ++i)
    if (tensor.strides[i] != 0)
      steps[std::abs(tensor.strides[i]) * width] += tensor.shape[i] - 1;
}

/// Whether the steps from `first` on, which go `reach` bytes in all, can go
/// exactly `distance`. Once `effort` is spent, it says that they can.
static bool canReach(Steps::const_iterator first, int64_t reach,
                     int64_t distance, int &effort) {
  auto [step, count] = *first;
  if (step == 1)
    return true;
  int64_t rest = reach - step * count;
  for (int64_t taken = std::min(count, distance / step);
       taken >= 0 && distance - taken * step <= rest; --taken) {
    --effort;
    if (effort < 0 ||
        canReach(std::next(first), rest, distance - taken * step, effort))
      return true;
  }
  return false;
}

bool runtime::mayOverlap(const DLTensor &a, const DLTensor &b) {
  Extent first = getExtent(a), second = getExtent(b);
  if (!first.overlaps(second))
    return false;
  // They share a byte if steps up from the start of one meet steps down from
  // the end of the other.
  Steps steps;
  addSteps(a, steps);
  addSteps(b, steps);
  int64_t reach = (first.end - first.begin) + (second.end - second.begin) - 2;
  int effort = 1 << 16;
  return canReach(steps.begin(), reach, second.end - 1 - first.begin, effort);
}

StridedCopy::StridedCopy(const DLTensor &tensor)
    : data(getAddress(tensor)), width(tensor.dtype.bits / 8) {
  int64_t element = width, denseStep = width;
  for (int i = tensor.ndim - 1; i >= 0; denseStep *= tensor.shape[i--]) {
    int64_t size = tensor.shape[i];
    int64_t step = tensor.strides ? tensor.strides[i] * element : denseStep;
    if (size == 1)
      continue;
    if (outer.empty() && step == width)
      width *= size;
    else if (!outer.empty() && step == outer.back().step * outer.back().size)
      outer.back().size *= size;
    else
      outer.push_back({size, step, denseStep});
  }

  // The longest dimension that has a legal pitch saves the most copies.
  auto getRowCount = [&](const Dimension &dimension) {
    bool isLegal = dimension.step >= width &&
                   std::max(dimension.step, dimension.denseStep) <= INT32_MAX;
    return isLegal ? dimension.size : 0;
  };
  auto longest =
      std::max_element(outer.begin(), outer.end(), [&](auto a, auto b) {
        return getRowCount(a) < getRowCount(b);
      });
  rows = {1, width, width};
  if (longest != outer.end() && getRowCount(*longest) != 0) {
    rows = *longest;
    outer.erase(longest);
  }
}

template <typename Copy>
void StridedCopy::forEachRows(char *dense, Copy copy) const {
  int64_t count = width != 0 && rows.size != 0;
  for (const Dimension &dimension : outer)
    count *= dimension.size;
  for (int64_t linear = 0; linear < count; ++linear) {
    Rows strided = {data, size_t(rows.step)};
    Rows packed = {dense, size_t(rows.denseStep)};
    int64_t rest = linear;
    for (const Dimension &dimension : outer) {
      strided.first += rest % dimension.size * dimension.step;
      packed.first += rest % dimension.size * dimension.denseStep;
      rest /= dimension.size;
    }
    copy(strided, packed);
  }
}

void StridedCopy::gather(char *dense, Queue &queue) const {
  forEachRows(dense, [&](Rows strided, Rows packed) {
    queue.copyRows(packed, strided, width, rows.size);
  });
}

void StridedCopy::scatter(char *dense, Queue &queue) const {
  forEachRows(dense, [&](Rows strided, Rows packed) {
    queue.copyRows(strided, packed, width, rows.size);
  });
}

bool StridedCopy::mayOverlapItself() const {
  std::vector<Dimension> dimensions = outer;
  dimensions.push_back(rows);
  std::sort(dimensions.begin(), dimensions.end(),
            [](auto a, auto b) { return std::abs(a.step) < std::abs(b.step); });
  int64_t reach = width;
  for (const Dimension &dimension : dimensions) {
    if (dimension.size > 1 && std::abs(dimension.step) < reach)
      return true;
    reach += (dimension.size - 1) * std::abs(dimension.step);
  }
  return false;
}

SharedBytes runtime::download(const DLTensor &tensor) {
  size_t size = getByteSize(tensor);
  if (size == 0 || (isOnHost(tensor) && isDense(tensor)))
    return {{reinterpret_cast<uint8_t *>(getAddress(tensor)), size}, nullptr};

  Backend &backend =
      *Device::get(isOnHost(tensor) ? DLDevice{kDLCPU, 0} : tensor.device)
           .backend;
  auto bytes = std::make_shared<std::vector<uint8_t>>(size);
  backend.runNow([&](Queue &queue) {
    StridedCopy(tensor).gather(reinterpret_cast<char *>(bytes->data()), queue);
  });
  return {*bytes, bytes};
}
