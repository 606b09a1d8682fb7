//===- BufferTable.cpp - Buffers in a CSV file ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Planner/BufferTable.h"

#include "CSV.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <unordered_map>

using namespace monograph::planner;

namespace {
/// The columns that have a meaning. Those up to `Size` are required.
enum Column { Id, Lower, Upper, Size, Alignment, Offset, NumColumns };

constexpr std::array<std::string_view, NumColumns> columnNames = {
    "id", "lower", "upper", "size", "alignment", "offset"};

/// Where each column is among the fields of a row.
struct Layout {
  std::array<std::optional<size_t>, NumColumns> positions;
  std::vector<size_t> passedThrough;
  size_t width = 0;
};

/// A complaint about the current row, or nothing.
using Complaint = std::optional<std::string>;
} // namespace

static std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

static Complaint readHeader(const Row &header, Layout &layout) {
  layout.width = header.fields.size();
  for (size_t i = 0; i < layout.width; ++i) {
    std::string name(trim(header.fields[i]));
    for (char &c : name)
      c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    auto column = std::ranges::find(columnNames, name) - columnNames.begin();
    if (column == Alignment || (column == NumColumns && !name.empty()))
      layout.passedThrough.push_back(i);
    if (column == NumColumns)
      continue;
    if (layout.positions[column])
      return "there are two columns named '" + name + "'";
    layout.positions[column] = i;
  }
  for (Column column : {Id, Lower, Upper, Size})
    if (!layout.positions[column])
      return "there is no column named '" + std::string(columnNames[column]) +
             "'; the first row must name id, lower, upper and size";
  return std::nullopt;
}

static Complaint readInteger(const Row &row, const Layout &layout,
                             Column column, int64_t &value) {
  std::string name(columnNames[column]);
  std::string_view field = trim(row.fields[*layout.positions[column]]);
  if (field.empty())
    return name + " is missing";

  const char *end = field.data() + field.size();
  bool hasPlus = field.starts_with('+') && !field.starts_with("+-");
  auto [next, error] = std::from_chars(field.data() + hasPlus, end, value);
  if (error == std::errc::result_out_of_range)
    return name + " " + std::string(field) + " overflows 64 bits";
  // "1.000" may be a thousand, but "1.0" and "1.00" can only be one.
  std::string_view fraction(next, end);
  if (error != std::errc() ||
      !(fraction.empty() || fraction == ".0" || fraction == ".00"))
    return name + " '" + std::string(field) +
           "' is not a whole number in plain digits";
  return std::nullopt;
}

static Complaint readBuffer(const Row &row, const Layout &layout,
                            Buffer &buffer) {
  auto &[lower, upper] = buffer.lifetime.emplace_back();
  for (auto [column, value] :
       {std::pair{Lower, &lower}, {Upper, &upper}, {Size, &buffer.size}})
    if (Complaint complaint = readInteger(row, layout, column, *value))
      return complaint;
  if (auto i = layout.positions[Alignment]; i && !row.fields[*i].empty())
    if (Complaint complaint =
            readInteger(row, layout, Alignment, buffer.alignment))
      return complaint;

  if (buffer.size < 0)
    return "size " + std::to_string(buffer.size) + " is negative";
  if (buffer.alignment < 1)
    return "alignment " + std::to_string(buffer.alignment) + " is not positive";
  if (lower > upper)
    return "the interval is reversed: lower " + std::to_string(lower) +
           " is after upper " + std::to_string(upper);
  return std::nullopt;
}

/// Gives `row` as many fields as the header has, if that loses nothing.
static Complaint fitToHeader(Row &row, const Layout &layout) {
  while (row.fields.size() > layout.width && row.fields.back().empty())
    row.fields.pop_back();
  if (row.fields.size() > layout.width)
    return "this row has " + std::to_string(row.fields.size()) +
           " fields, but the first has " + std::to_string(layout.width);
  row.fields.resize(layout.width);
  return std::nullopt;
}

static std::string joinPassedThrough(const Row &row, const Layout &layout) {
  std::string text;
  for (size_t i : layout.passedThrough)
    text += ',' + quoteField(row.fields[i]);
  return text;
}

std::variant<BufferTable, ParseError>
BufferTable::parse(std::string_view text) {
  std::vector<Row> rows;
  if (std::optional<ParseError> error = splitRows(text, rows))
    return *error;
  if (rows.empty())
    return ParseError{
        1,
        "the file is empty; its first row must name id, lower, upper and size"};
  Layout layout;
  if (Complaint complaint = readHeader(rows[0], layout))
    return ParseError{rows[0].line, *complaint};

  BufferTable table;
  table.otherNames = joinPassedThrough(rows[0], layout);
  std::unordered_map<std::string_view, size_t> lineOfId;
  int64_t room = maxTotalBytes;
  for (Row &row : std::span(rows).subspan(1)) {
    Buffer &buffer = table.buffers.emplace_back();
    if (Complaint complaint = fitToHeader(row, layout))
      return ParseError{row.line, *complaint};
    if (Complaint complaint = readBuffer(row, layout, buffer))
      return ParseError{row.line, *complaint};
    if (buffer.size > room || buffer.alignment > room - buffer.size)
      return ParseError{row.line, "the sizes overflow: with this row they add "
                                  "up to more than 2^61 bytes"};
    room -= buffer.size + buffer.alignment;

    const std::string &id = row.fields[*layout.positions[Id]];
    if (id.empty())
      return ParseError{row.line, "id is missing"};
    if (auto [first, isNew] = lineOfId.emplace(id, row.line); !isNew)
      return ParseError{row.line, "id '" + id + "' is repeated from line " +
                                      std::to_string(first->second)};
    table.ids.push_back(id);
    table.otherFields.push_back(joinPassedThrough(row, layout));
  }
  return table;
}

std::string BufferTable::print(std::span<const int64_t> offsets) const {
  std::string text = "id,lower,upper,size,offset" + otherNames + '\n';
  for (size_t i = 0; i < buffers.size(); ++i) {
    auto [lower, upper] = buffers[i].lifetime.front();
    text += quoteField(ids[i]);
    for (int64_t value : {lower, upper, buffers[i].size, offsets[i]})
      text += ',' + std::to_string(value);
    text += otherFields[i] + '\n';
  }
  return text;
}
