//===- LowerToLLVM.cpp - Kernel functions as LLVM IR ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Backend.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"

using namespace mlir;

/// Few C libraries have rsqrt.
static LogicalResult expandRsqrt(math::RsqrtOp op, PatternRewriter &rewriter) {
  Value one = arith::ConstantOp::create(rewriter, op.getLoc(),
                                        rewriter.getFloatAttr(op.getType(), 1));
  Value root = LLVM::SqrtOp::create(rewriter, op.getLoc(), op.getOperand());
  rewriter.replaceOpWithNewOp<arith::DivFOp>(op, one, root);
  return success();
}

std::unique_ptr<llvm::Module>
monograph::lowerToLLVMIR(ModuleOp code, const Target &target,
                         llvm::LLVMContext &llvmContext) {
  MLIRContext &context = *code.getContext();
  LLVMTypeConverter converter(&context);
  RewritePatternSet patterns(&context);
  // A library's functions are more exact than MLIR's expansions of them.
  constexpr int preferred = 2;
  if (target.kind == Target::Kind::CUDA) {
    populateLibDeviceConversionPatterns(converter, patterns, preferred);
  } else {
    populateMathToLibmConversionPatterns(patterns, preferred);
    patterns.add(expandRsqrt, preferred + 1);
  }
  populateMathToLLVMConversionPatterns(converter, patterns);

  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  populateSCFToControlFlowConversionPatterns(patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  populateFuncToLLVMConversionPatterns(converter, patterns);

  LLVMConversionTarget legal(context);
  legal.addLegalDialect<NVVM::NVVMDialect>();
  legal.addLegalOp<ModuleOp>();
  if (failed(applyFullConversion(code, legal, std::move(patterns))))
    return nullptr;

  registerBuiltinDialectTranslation(context);
  registerLLVMDialectTranslation(context);
  registerNVVMDialectTranslation(context);
  return translateModuleToLLVMIR(code, llvmContext, "kernels");
}
