//===- Globals.cpp - The globals of a module ------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Globals.h"
#include "Lowering.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

bool Globals::isGenerator(ml_program::GlobalOp global) {
  return getMonographDialect(global)->getGeneratorAttrHelper().isAttrPresent(
      global);
}

RankedTensorType Globals::getGeneratorType(MLIRContext *context) {
  return RankedTensorType::get({2}, IntegerType::get(context, 64));
}

Globals::Globals(ModuleOp module) : symbols(module) {
  for (auto global : module.getOps<ml_program::GlobalOp>()) {
    if (isGenerator(global))
      generator = global;
    if (isa<TensorType>(global.getType()))
      continue;
    auto type = RankedTensorType::get({}, global.getType());
    global.setType(type);
    if (isa_and_present<IntegerAttr, FloatAttr>(global.getValueAttr()))
      global.setValueAttr(DenseElementsAttr::get(type, global.getValueAttr()));
  }
}

ml_program::GlobalOp Globals::add(Location location, StringRef name, Type type,
                                  bool isMutable, Attribute value) {
  OpBuilder builder(location.getContext());
  auto global =
      ml_program::GlobalOp::create(builder, location, name, type, isMutable,
                                   value, builder.getStringAttr("private"));
  symbols.insert(global);
  return global;
}

Value Globals::load(OpBuilder &builder, Location location, SymbolRefAttr name) {
  auto global = symbols.lookup<ml_program::GlobalOp>(name.getRootReference());
  if (global.getIsMutable())
    return ml_program::GlobalLoadOp::create(builder, location, global.getType(),
                                            name);
  return ml_program::GlobalLoadConstOp::create(builder, location,
                                               global.getType(), name);
}

Value Globals::loadConstant(OpBuilder &builder, Location location,
                            ElementsAttr value) {
  SymbolRefAttr &name = constants[value];
  if (!name)
    name = SymbolRefAttr::get(
        add(location, "mg.constant" + std::to_string(constants.size() - 1),
            value.getType(), /*isMutable=*/false, value));
  return load(builder, location, name);
}

Value Globals::advanceGenerator(OpBuilder &builder, Location location) {
  if (!generator) {
    generator = add(location, "mg.generator",
                    getGeneratorType(builder.getContext()), /*isMutable=*/true,
                    /*value=*/{});
    getMonographDialect(generator)->getGeneratorAttrHelper().setAttr(
        generator, builder.getUnitAttr());
  }
  auto name = SymbolRefAttr::get(generator);
  Value before = load(builder, location, name);

  // Adding the index leaves the seed alone and counts the draw.
  StageBuilder stage(builder, location, getShape(before));
  Value element = stage.load(before, stage.getDims());
  Value index = stage.create<arith::IndexCastOp>(
      element.getType(), stage.index(stage.getDims().front()));
  Value after =
      stage.buildMap(stage.create<arith::AddIOp>(element, index)).getResult(0);
  ml_program::GlobalStoreOp::create(builder, location, name, after);
  return before;
}
