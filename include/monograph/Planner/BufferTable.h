//===- BufferTable.h - Buffers in a CSV file --------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_PLANNER_BUFFERTABLE_H
#define MONOGRAPH_PLANNER_BUFFERTABLE_H

#include "monograph/Planner/Buffer.h"

#include <span>
#include <string>
#include <string_view>
#include <variant>

namespace monograph::planner {

/// Why a text was refused.
struct ParseError {
  /// Counted from 1.
  size_t line;
  std::string message;
};

/// A table with the columns `id`, `lower`, `upper` and `size`, and perhaps
/// `alignment` and others.
class BufferTable {
public:
  /// Reads CSV as people and spreadsheets save it: UTF-8 or UTF-16, any line
  /// ends, commas, semicolons or tabs, and columns in any order and case.
  static std::variant<BufferTable, ParseError> parse(std::string_view text);

  std::span<const Buffer> getBuffers() const { return buffers; }
  const std::string &getId(size_t buffer) const { return ids[buffer]; }

  /// Returns plain CSV: `id,lower,upper,size,offset`, then the other columns.
  std::string print(std::span<const int64_t> offsets) const;

private:
  std::vector<Buffer> buffers;
  std::vector<std::string> ids;
  /// The columns that are passed through, as CSV with a leading comma.
  std::string otherNames;
  std::vector<std::string> otherFields;
};

} // namespace monograph::planner

#endif // MONOGRAPH_PLANNER_BUFFERTABLE_H
