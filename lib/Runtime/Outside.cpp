//===- Outside.cpp - Ops that the host supplies ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Outside.h"

#include "monograph/Runtime/Tensor.h"
#include "monograph/Runtime/Walker.h"

#include <algorithm>

using namespace monograph;
using namespace monograph::runtime;

const fb::OutsideNode *runtime::getSuppliedOp(const fb::Node &node) {
  const fb::OutsideNode *op = node.operation_as_OutsideNode();
  return op && !op->kernel() ? op : nullptr;
}

std::string runtime::describeOutsideOp(const fb::Node &node) {
  std::string_view location = view(node.location());
  return concat(location, location.empty() ? "" : ": ", "outside op '",
                view(node.operation_as_OutsideNode()->name()), '\'');
}

OutsideOps::OutsideOps(const fb::Program &program,
                       std::span<const MgOutsideOp> supplied, DLDevice device)
    : device(device) {
  for (const fb::Entry *entry : Items(program.entries()))
    forEachNode(*entry, [&](const fb::Node &node) {
      const fb::OutsideNode *op = getSuppliedOp(node);
      if (!op)
        return;
      std::string_view name = view(op->name());
      auto found = std::ranges::find(supplied, name, &MgOutsideOp::name);
      if (found == supplied.end())
        fail(MG_UNAVAILABLE, describeOutsideOp(node),
             " was not supplied; give it to mgProgramLoadWithOps");
      byName[name] = *found;
      hasGroups |= !view(op->group()).empty();
    });
}

std::shared_ptr<void> OutsideOps::run(const fb::Node &node,
                                      std::span<char *const> addresses,
                                      Stream stream, uint64_t graph) const {
  const fb::OutsideNode &op = *getSuppliedOp(node);
  std::vector<DLTensor> tensors;
  for (const auto *list : {op.inputs(), op.results()})
    for (const fb::OutsideTensor *tensor : Items(list))
      tensors.push_back(makeTensor(tensor->type()->element(),
                                   view(tensor->type()->shape()), device,
                                   addresses[tensors.size()]));
  size_t numInputs = Items(op.inputs()).size();
  MgLoan temporaries = {};
  MgOutsideCall call = {op.name()->c_str(),
                        op.config()->c_str(),
                        op.group()->c_str(),
                        tensors.data(),
                        numInputs,
                        tensors.data() + numInputs,
                        tensors.size() - numInputs,
                        stream,
                        graph,
                        &temporaries};
  const MgOutsideOp &host = byName.at(view(op.name()));
  const char *message = host.run(host.context, &call);
  std::shared_ptr<void> owner(nullptr, [temporaries](void *) {
    if (temporaries.release)
      temporaries.release(temporaries.context, nullptr);
  });
  if (message)
    fail(MG_DEVICE_FAULT, describeOutsideOp(node), " failed: ", message);
  return owner;
}
