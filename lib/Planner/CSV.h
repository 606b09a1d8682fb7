//===- CSV.h - Rows and fields of a CSV file --------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PLANNER_CSV_H
#define MONOGRAPH_LIB_PLANNER_CSV_H

#include "monograph/Planner/BufferTable.h"

#include <optional>

namespace monograph::planner {

struct Row {
  /// Where the row starts, counted from 1.
  size_t line;
  /// Without their quotes, or the spaces around them.
  std::vector<std::string> fields;
};

/// Appends the rows of `text` that are not blank. The first decides whether
/// commas, semicolons or tabs separate the fields.
std::optional<ParseError> splitRows(std::string_view text,
                                    std::vector<Row> &rows);

/// Returns `field` as it is written between commas.
std::string quoteField(std::string_view field);

} // namespace monograph::planner

#endif // MONOGRAPH_LIB_PLANNER_CSV_H
