//===- CheckInput.cpp - Report what cannot be compiled --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// One walk reports each op that is unsupported, is misplaced, or defines a
// value of an unsupported type. The steps that follow can then assume good
// input.
//
//===----------------------------------------------------------------------===//

#include "Globals.h"
#include "Lowering.h"
#include "monograph/Transforms/InputLimits.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

static bool isArithmetic(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         !isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op);
}

static bool isStructuredControlFlow(Operation *op) {
  return isa<scf::IfOp, scf::IndexSwitchOp, scf::ForOp, scf::WhileOp,
             scf::ExecuteRegionOp, scf::YieldOp, scf::ConditionOp>(op);
}

bool conversion::isScalarOp(Operation *op) {
  if (isArithmetic(op) || isStructuredControlFlow(op) || isa<ub::PoisonOp>(op))
    return llvm::none_of(op->getOperandTypes(), llvm::IsaPred<ShapedType>) &&
           llvm::none_of(op->getResultTypes(), llvm::IsaPred<ShapedType>);
  return isa<CheckOp, LoadOp, IndexOp, cf::AssertOp, linalg::IndexOp,
             tensor::ExtractOp, tensor::DimOp, tensor::RankOp,
             affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp>(
      op);
}

bool conversion::isScalarOnly(Operation *op) {
  return !op->walk<WalkOrder::PreOrder>([](Operation *nested) {
              return isScalarOp(nested) ? WalkResult::advance()
                                        : WalkResult::interrupt();
            }).wasInterrupted();
}

static bool isBufferizationHint(Operation *op) {
  return isa<bufferization::AllocTensorOp,
             bufferization::MaterializeInDestinationOp>(op) &&
         op->getNumResults() == 1;
}

static bool isTensorLevelOp(Operation *op) {
  return isBufferizationHint(op) || isArithmetic(op) ||
         isStructuredControlFlow(op) || isBranchOrLoop(op) ||
         canLowerTensorOp(op) || isIndexingOp(op) || canLowerLinalgOp(op) ||
         isa<StageOp, ReshapeOp, ArgReduceOp, CompositeOp, OutsideOp, RandomOp,
             RandomIntegerOp, RandomCategoricalOp, YieldOp, func::ReturnOp,
             ml_program::GlobalLoadOp, ml_program::GlobalLoadConstOp,
             ml_program::GlobalStoreOp, scf::ForallOp, scf::InParallelOp,
             tensor::ParallelInsertSliceOp, ub::PoisonOp>(op);
}

/// Returns true if the regions of `op` compute one element at a time.
static bool hasElementBody(Operation *op) {
  return isa<StageOp, linalg::LinalgOp, tensor::GenerateOp, tensor::PadOp>(op);
}

static StringRef getAlternative(Operation *op) {
  if (isa<func::CallOp>(op))
    return "run mg-inline-calls first";
  if (isa<MemPoolBeginOp, MemPoolEndOp>(op))
    return "run mg-hoist-pools first";
  return getAlternativeToDialect(op->getName().getDialectNamespace());
}

StringRef conversion::getAlternativeToDialect(StringRef name) {
  return llvm::StringSwitch<StringRef>(name)
      .Case("scf", "use scf.if, scf.index_switch, scf.for or scf.while")
      .Case("tosa",
            "lower it first with mlir-opt's tosa-to-scf, tosa-to-linalg-named, "
            "tosa-to-linalg, tosa-to-arith{include-apply-rescale=true}, "
            "tosa-to-tensor and cse")
      .Case("stablehlo", "give it to monograph.jax.compile")
      .Case("linalg", "write it as linalg.generic")
      .Default("the input may use func, arith, math, tensor, linalg on "
               "tensors, scf, ml_program globals and the mg ops on tensors");
}

static bool hasAtMost(ArrayRef<int64_t> shape, int64_t limit) {
  for (int64_t extent : shape)
    limit /= std::max<int64_t>(extent, 1);
  return limit > 0;
}

LogicalResult conversion::checkDomain(Operation *op, ArrayRef<int64_t> domain) {
  if (std::ssize(domain) > 2 * limits::maxRank)
    return op->emitOpError() << "has more than " << 2 * limits::maxRank
                             << " loops, which is the limit";
  if (!hasAtMost(domain, limits::maxPoints))
    return op->emitOpError() << "visits more than " << limits::maxPoints
                             << " points, which is the limit";
  return success();
}

/// Returns what would work in place of `type`, or nothing if it is supported.
static std::string getRemedy(Type type, bool allowsVarying) {
  auto tensor = dyn_cast<TensorType>(type);
  if (!tensor && isa<ShapedType>(type))
    return "use a tensor";
  if (!isSupportedElementType(getElementTypeOrSelf(type)))
    return "use f8E4M3FN, f8E5M2, f16, bf16, f32, f64, i1, i8, i16, i32, i64 "
           "or index";
  if (!tensor)
    return "";
  if (!tensor.hasRank())
    return "give it a rank";
  if (!tensor.hasStaticShape() && !allowsVarying)
    return "only values in a function may have '?', until mg-bound-shapes runs";
  if (cast<RankedTensorType>(tensor).getEncoding())
    return "use a dense tensor without an encoding";
  if (tensor.getRank() > limits::maxRank)
    return "the limit is " + std::to_string(limits::maxRank) + " dimensions";
  if (!hasAtMost(tensor.getShape(), limits::maxElements))
    return "the limit is " + std::to_string(limits::maxElements) + " elements";
  return "";
}

LogicalResult conversion::checkType(Location location, Type type,
                                    bool allowsVarying) {
  std::string remedy = getRemedy(type, allowsVarying);
  if (remedy.empty())
    return success();
  return emitError(location)
         << "the type " << type << " is not supported; " << remedy;
}

/// Checks the attribute that gives a constant or a global of `type` its value.
static LogicalResult checkValue(Operation *op, Attribute value, Type type) {
  if (isa<ml_program::ExternAttr>(value) && isa<ml_program::GlobalOp>(op))
    return success();
  if (!isa<IntegerAttr, FloatAttr, DenseIntOrFPElementsAttr,
           DenseResourceElementsAttr>(value))
    return op->emitOpError(
        "expected a value written as a number, 'dense' or 'dense_resource'");
  if (Type actual = cast<TypedAttr>(value).getType(); actual != type)
    return op->emitOpError() << "expected a value of type " << type
                             << ", but it has type " << actual;
  auto resource = dyn_cast<DenseResourceElementsAttr>(value);
  if (!resource)
    return success();
  if (!resource.getType().hasStaticShape())
    return op->emitOpError("expected a resource of a static shape");
  const AsmResourceBlob *blob = resource.getRawHandle().getBlob();
  int64_t size = blob ? std::ssize(blob->getData()) : 0;
  if (size == getByteSize(type))
    return success();
  return op->emitOpError() << "expected the resource '"
                           << resource.getRawHandle().getKey() << "' to hold "
                           << getByteSize(type) << " bytes, but it holds "
                           << size;
}

LogicalResult conversion::checkGlobal(ml_program::GlobalOp global) {
  Type type = global.getType();
  if (failed(checkType(global.getLoc(), type)))
    return failure();
  Type generatorType = Globals::getGeneratorType(global.getContext());
  if (Globals::isGenerator(global) &&
      (!global.getIsMutable() || type != generatorType))
    return global.emitOpError()
           << "expected the generator to be a mutable " << generatorType;
  return global.getValue() ? checkValue(global, *global.getValue(), type)
                           : success();
}

static LogicalResult checkOverwrites(func::FuncOp function) {
  llvm::SmallDenseSet<uint64_t> overwritten;
  for (auto [number, type] : llvm::enumerate(function.getResultTypes())) {
    Attribute attribute =
        function.getResultAttr(number, MonographDialect::overwritesAttrName);
    if (!attribute)
      continue;
    auto target = dyn_cast<IntegerAttr>(attribute);
    uint64_t argument = target ? target.getValue().getLimitedValue() : -1;
    if (argument >= function.getNumArguments() ||
        function.getArgumentTypes()[argument] != type ||
        !overwritten.insert(argument).second)
      return function.emitOpError()
             << "expected 'mg.overwrites' on result " << number
             << " to number an argument of type " << type
             << " that no other result overwrites, but it is " << attribute;
  }
  return success();
}

/// Checks what is particular to a supported op whose types are good.
static LogicalResult checkDetails(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return checkValue(op, constant.getValue(), constant.getType());
  if (auto stage = dyn_cast<StageOp>(op))
    return checkDomain(op, stage.getDomain());
  if (isa<linalg::PackOp, linalg::UnPackOp>(op) &&
      llvm::any_of(op->getOperands(), isVarying))
    return op->emitOpError("expected operands of static shapes");
  if (canLowerLinalgOp(op))
    return checkLinalgOp(op);
  if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
    SmallVector<int64_t> filter =
        convolution.getChannelsSecond(convolution.getFilter());
    if (ShapedType::isDynamicShape(ArrayRef(filter).drop_front(2)))
      return op->emitOpError("expected a window of a static shape");
  }
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    int64_t number = dim.getConstantIndex().value_or(-1);
    if (number < 0 || number >= dim.getSource().getType().getRank())
      return op->emitOpError()
             << "expected a constant that numbers a dimension of "
             << dim.getSource().getType();
  }
  if (auto truncation = dyn_cast<arith::TruncFOp>(op);
      truncation && truncation.getRoundingmode().value_or(
                        arith::RoundingMode::to_nearest_even) !=
                        arith::RoundingMode::to_nearest_even)
    return op->emitOpError("can only round 'to_nearest_even'");
  return success();
}

namespace {
class InputChecker {
public:
  explicit InputChecker(bool allowsVarying) : allowsVarying(allowsVarying) {}

  bool foundErrors() const { return numErrors > 0; }
  void visitModule(ModuleOp module);

private:
  /// `owner` is the enclosing op whose body computes one element, if any.
  void visit(Operation *op, Operation *owner);
  void visitRegions(Operation *op, Operation *owner);
  /// Reports a type only where it first appears.
  void visitDefinition(Value value);
  void count(LogicalResult result) { numErrors += failed(result); }

  /// More than a screenful of errors helps nobody.
  static constexpr unsigned maxErrors = 50;
  bool allowsVarying;
  unsigned numErrors = 0;
  DenseSet<Type> seenTypes;
};
} // namespace

static LogicalResult checkPlacement(Operation *op, Operation *owner) {
  if (isScalarOp(op) || (owner && op == &owner->getRegion(0).back().back()))
    return success();
  if (!isTensorLevelOp(op))
    return op->emitOpError() << "is not supported; " << getAlternative(op);
  if (!owner)
    return success();
  InFlightDiagnostic error =
      op->emitOpError() << "cannot be in the body of '" << owner->getName()
                        << "', which may only compute scalars; move it out";
  error.attachNote(owner->getLoc()) << "the body starts here";
  return error;
}

void InputChecker::visit(Operation *op, Operation *owner) {
  if (numErrors >= maxErrors)
    return;
  if (failed(checkPlacement(op, owner)))
    return count(failure());
  for (Value result : op->getResults())
    visitDefinition(result);
  auto isSupported = [&](Type type) {
    return getRemedy(type, allowsVarying).empty();
  };
  if (llvm::all_of(op->getOperandTypes(), isSupported) &&
      llvm::all_of(op->getResultTypes(), isSupported))
    count(checkDetails(op));
  visitRegions(op, hasElementBody(op) ? op : owner);
}

void InputChecker::visitDefinition(Value value) {
  if (seenTypes.insert(value.getType()).second)
    count(checkType(value.getLoc(), value.getType(), allowsVarying));
}

void InputChecker::visitRegions(Operation *op, Operation *owner) {
  for (Region &region : op->getRegions()) {
    if (region.empty())
      continue;
    if (!region.hasOneBlock()) {
      count(op->emitOpError("expected a body of one block; write branches and "
                            "loops with scf or mg ops"));
      continue;
    }
    for (BlockArgument argument : region.getArguments())
      visitDefinition(argument);
    for (Operation &nested : region.front())
      visit(&nested, owner);
  }
}

void InputChecker::visitModule(ModuleOp module) {
  for (Operation &op : *module.getBody()) {
    if (auto global = dyn_cast<ml_program::GlobalOp>(op)) {
      count(checkGlobal(global));
    } else if (auto function = dyn_cast<func::FuncOp>(op)) {
      count(checkOverwrites(function));
      visitRegions(function, /*owner=*/nullptr);
    } else if (!isa<MemPoolOp>(op)) {
      count(op.emitOpError("is not supported in the module, which may hold "
                           "func.func, ml_program.global and mg.mempool"));
    }
  }
  if (!foundErrors() &&
      llvm::none_of(module.getOps<func::FuncOp>(),
                    [](func::FuncOp function) { return function.isPublic(); }))
    count(emitError(module.getLoc(), "expected a public function, such as "
                                     "'func.func @main'"));
}

LogicalResult conversion::checkInput(ModuleOp module, bool allowsVarying) {
  module.walk([](Operation *op) {
    if (hasElementBody(op))
      unboxScalars(op);
  });
  InputChecker checker(allowsVarying);
  checker.visitModule(module);
  return failure(checker.foundErrors());
}
