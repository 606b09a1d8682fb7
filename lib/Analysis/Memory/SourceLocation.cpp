//===- SourceLocation.cpp - The user's line of an op ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/SourceLocation.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

std::string monograph::getSourcePosition(Location location) {
  if (auto place = location->findInstanceOf<FileLineColRange>())
    return llvm::formatv("{0}:{1}:{2}", place.getFilename().getValue(),
                         place.getStartLine(), place.getStartColumn());
  if (auto named = location->findInstanceOf<NameLoc>())
    return named.getName().str();
  return "";
}
