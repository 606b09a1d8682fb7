//===- PtxCall.cpp - A kernel that another compiler made ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "PtxCall.h"

#include "monograph/Runtime/Outside.h"
#include "monograph/Runtime/Walker.h"

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

namespace {
class PtxCall : public LibraryCall {
public:
  PtxCall(Context &context, const fb::Entry &entry, const fb::Node &node);

  void enqueue(Addresses addresses, CUstream stream) override;

private:
  const fb::PtxKernel &kernel;
  Owned<CUmodule> module;
  CUfunction function;
};
} // namespace

PtxCall::PtxCall(Context &context, const fb::Entry &entry, const fb::Node &node)
    : kernel(*node.operation_as_OutsideNode()->kernel()) {
  for (uint32_t buffer : getBuffers(node))
    operands.emplace_back(*entry.buffers()->Get(buffer));
  RelaxedScope scope(context.handle);
  std::string reason;
  module = context.loadImage(kernel.ptx()->c_str(), reason);
  if (!module)
    fail(MG_UNAVAILABLE, describeOutsideOp(node),
         " cannot be loaded on this GPU: ", reason);
  function = context.getFunction(module.get(), kernel.symbol()->c_str(),
                                 kernel.shared_bytes());

  // The driver reads an argument for each parameter, however many are given.
  size_t count = 0;
  for (size_t offset, size;
       !TRY_DRIVER(cuFuncGetParamInfo, function, count, &offset, &size);
       ++count)
    if (size > sizeof(uint64_t))
      fail(MG_INVALID_ARGUMENT, describeOutsideOp(node),
           " has a parameter of more than 64 bits");
  if (count != Items(kernel.arguments()).size())
    fail(MG_INVALID_ARGUMENT, describeOutsideOp(node), " has ", count,
         " parameters, but is given ", Items(kernel.arguments()).size());
}

void PtxCall::enqueue(Addresses addresses, CUstream stream) {
  std::vector<uint64_t> values;
  for (const fb::KernelArgument *argument : Items(kernel.arguments()))
    values.push_back(argument->tensor() == -1
                         ? argument->bits()
                         : toDevicePointer(addresses[argument->tensor()]));
  std::vector<void *> pointers;
  pointers.reserve(values.size());
  for (uint64_t &value : values)
    pointers.push_back(&value);
  auto grid = view(kernel.grid());
  CALL_DRIVER(cuLaunchKernel, function, grid[0], grid[1], grid[2],
              kernel.threads(), 1, 1, kernel.shared_bytes(), stream,
              pointers.data(), nullptr);
}

std::unique_ptr<LibraryCall> cuda::makePtxCall(Context &context,
                                               const fb::Entry &entry,
                                               const fb::Node &node) {
  return std::make_unique<PtxCall>(context, entry, node);
}
