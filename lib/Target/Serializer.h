//===- Serializer.h - A planned module as FlatBuffer tables -----*- C++ -*-===//
//-*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_SERIALIZER_H
#define MONOGRAPH_LIB_TARGET_SERIALIZER_H

#include "Globals.h"
#include "Kernel/KernelGenerator.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace monograph {

/// Describes the graphs and the memory of a module, and has `kernels` generate
/// the functions that its nodes launch.
class Serializer {
public:
  Serializer(mlir::ModuleOp module, KernelGenerator &kernels,
             fb::ProgramT &program, EmbeddedTensors &tensors)
      : module(module), symbols(module), kernels(kernels), program(program),
        tensors(tensors) {}

  mlir::LogicalResult serialize();

private:
  uint32_t getPool(llvm::StringRef name);
  /// Returns the pool that an `mg.pool` attribute, or null, names.
  uint32_t getPool(mlir::Attribute name);
  mlir::LogicalResult addEntry(mlir::func::FuncOp function);
  void addArguments(mlir::func::FuncOp function);
  void addBuffer(mlir::Value value, fb::Space space, uint32_t index,
                 uint64_t offset = 0);
  mlir::LogicalResult addGlobalBuffer(GlobalBufferOp op);
  /// Takes an op of a graph that is not a node.
  mlir::LogicalResult declare(mlir::Operation *op);
  mlir::FailureOr<uint32_t> addGraph(mlir::Block &block);
  mlir::LogicalResult setOperation(fb::NodeT &node, NodeOp op);
  fb::KernelNodeT serializeKernel(const KernelCall &call);

  mlir::ModuleOp module;
  mlir::SymbolTable symbols;
  KernelGenerator &kernels;
  fb::ProgramT &program;
  EmbeddedTensors &tensors;
  llvm::StringMap<uint32_t> pools;
  llvm::DenseMap<mlir::Operation *, uint32_t> globals;

  fb::EntryT *entry = nullptr;
  /// The number of each buffer, handle and token among those of its kind.
  llvm::DenseMap<mlir::Value, uint32_t> numbers;
  llvm::DenseMap<mlir::Operation *, uint32_t> globalBuffers;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_SERIALIZER_H
