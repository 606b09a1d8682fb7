//===- Globals.h - The globals of a module ----------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_CONVERSION_GLOBALS_H
#define MONOGRAPH_LIB_CONVERSION_GLOBALS_H

#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace monograph::conversion {

/// Finds a module's globals, and adds those that constants and draws need.
class Globals {
public:
  /// Makes each scalar global a tensor of rank 0.
  explicit Globals(mlir::ModuleOp module);

  static bool isGenerator(mlir::ml_program::GlobalOp global);
  /// The generator holds the seed and the number of draws so far.
  static mlir::RankedTensorType getGeneratorType(mlir::MLIRContext *context);

  /// Loads a global, as a constant unless it is mutable.
  mlir::Value load(mlir::OpBuilder &builder, mlir::Location location,
                   mlir::SymbolRefAttr name);

  /// Loads a global that holds `value`.
  mlir::Value loadConstant(mlir::OpBuilder &builder, mlir::Location location,
                           mlir::ElementsAttr value);

  /// Counts a draw, and returns the generator's value before it.
  mlir::Value advanceGenerator(mlir::OpBuilder &builder,
                               mlir::Location location);

private:
  mlir::ml_program::GlobalOp add(mlir::Location location, llvm::StringRef name,
                                 mlir::Type type, bool isMutable,
                                 mlir::Attribute value);

  mlir::SymbolTable symbols;
  mlir::ml_program::GlobalOp generator;
  llvm::DenseMap<mlir::Attribute, mlir::SymbolRefAttr> constants;
};

} // namespace monograph::conversion

#endif // MONOGRAPH_LIB_CONVERSION_GLOBALS_H
