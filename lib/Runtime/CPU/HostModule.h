//===- HostModule.h - Host code, loaded from memory -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CPU_HOSTMODULE_H
#define MONOGRAPH_LIB_RUNTIME_CPU_HOSTMODULE_H

#include "monograph/Runtime/Backend.h"

namespace monograph::runtime::cpu {

class HostModule : public Module {
public:
  HostModule(const fb::Program &program, const OutsideOps &outsideOps,
             std::optional<uint64_t> checkSeed);

  std::unique_ptr<Executable> instantiate(const fb::Entry &entry,
                                          abi::Status *status,
                                          Bases known) override;

  const fb::Program &program;
  const OutsideOps &outsideOps;
  const std::optional<uint64_t> checkSeed;
  std::vector<abi::HostFunction> functions;

private:
  std::shared_ptr<void> library;
};

} // namespace monograph::runtime::cpu

#endif // MONOGRAPH_LIB_RUNTIME_CPU_HOSTMODULE_H
