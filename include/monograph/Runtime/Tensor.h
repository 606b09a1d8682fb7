//===- Tensor.h - The caller's DLPack tensors -------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_TENSOR_H
#define MONOGRAPH_RUNTIME_TENSOR_H

#include "monograph/Runtime/Backend.h"
#include "monograph/Runtime/File.h"

namespace monograph::runtime {

using monograph::formatType;
using monograph::getByteSize;

/// Kernels rely on this alignment of inputs, results and globals.
inline constexpr size_t tensorAlignment = 16;

inline bool isAligned(const void *address) {
  return reinterpret_cast<uintptr_t>(address) % tensorAlignment == 0;
}

inline char *getAddress(const DLTensor &tensor) {
  return reinterpret_cast<char *>( // NOLINT(performance-no-int-to-ptr)
      reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset);
}

inline bool isOnHost(const DLTensor &tensor) {
  return tensor.device.device_type == kDLCPU ||
         tensor.device.device_type == kDLCUDAHost;
}

/// Whether the tensor lies in the device's own memory.
bool isOn(const DLTensor &tensor, DLDevice device);

/// Describes dense memory. The result points into `shape`.
DLTensor makeTensor(fb::ElementType element, Shape shape, DLDevice device,
                    const void *data = nullptr);

bool haveSameType(const DLTensor &a, const DLTensor &b);

/// Writes any tensor's type, also one that no program can take.
std::string formatType(const DLTensor &tensor);

/// Throws unless `tensor` has the type of `expected`, and data if it needs
/// some.
void checkType(const DLTensor &tensor, const DLTensor &expected,
               const std::string &what);

// The rest is for tensors whose type has been checked.

size_t getByteSize(const DLTensor &tensor);
bool isDense(const DLTensor &tensor);

/// The addresses from a tensor's lowest byte to just past its highest.
struct Extent {
  bool overlaps(Extent other) const {
    return begin < other.end && other.begin < end && begin != end &&
           other.begin != other.end;
  }
  const char *begin, *end;
};
Extent getExtent(const DLTensor &tensor);

/// Whether two tensors share a byte. It also says so if their strides make that
/// too hard to rule out.
bool mayOverlap(const DLTensor &a, const DLTensor &b);

/// Copies between a tensor of any strides and its dense form. It needs no
/// kernel, only a back end's copy of rows.
class StridedCopy {
public:
  explicit StridedCopy(const DLTensor &tensor);

  void gather(char *dense, Queue &queue) const;
  void scatter(char *dense, Queue &queue) const;

  /// Whether the strides could give two elements one address.
  bool mayOverlapItself() const;

private:
  /// Steps count bytes.
  struct Dimension {
    int64_t size, step, denseStep;
  };

  template <typename Copy>
  void forEachRows(char *dense, Copy copy) const;

  char *data;
  /// The bytes of the innermost dimensions, as far as they are dense.
  int64_t width;
  Dimension rows;
  std::vector<Dimension> outer;
};

/// Returns a tensor's elements, dense and on the host. If they already are, the
/// result points to them and has no owner.
SharedBytes download(const DLTensor &tensor);

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_TENSOR_H
