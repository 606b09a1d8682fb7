//===- CSV.cpp - Rows and fields of a CSV file ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CSV.h"

#include <algorithm>

using namespace monograph::planner;

static constexpr std::string_view noBreakSpace = "\xC2\xA0";

static void appendUTF8(char32_t code, std::string &text) {
  int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  constexpr char32_t leads[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(leads[trailing] | code >> (6 * trailing));
  while (trailing-- > 0)
    text += static_cast<char>(0x80 | (code >> (6 * trailing) & 0x3F));
}

static std::string decodeUTF16(std::string_view bytes, bool isBigEndian) {
  auto getUnit = [&](size_t i) -> char32_t {
    return static_cast<uint8_t>(bytes[i + !isBigEndian]) << 8 |
           static_cast<uint8_t>(bytes[i + isBigEndian]);
  };
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    char32_t code = getUnit(i);
    if ((code & 0xFC00) == 0xD800 && i + 3 < bytes.size()) {
      i += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (getUnit(i) & 0x3FF));
    }
    appendUTF8(code, text);
  }
  return text;
}

/// Returns UTF-8 with no byte order mark, in which every line ends in '\n'.
static std::string normalize(std::string_view bytes) {
  std::string decoded;
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    bytes = decoded = decodeUTF16(bytes, bytes[0] == '\xFE');
  if (bytes.starts_with("\xEF\xBB\xBF"))
    bytes.remove_prefix(3);

  std::string text;
  for (size_t i = 0; i < bytes.size(); ++i)
    if (!bytes.substr(i).starts_with("\r\n"))
      text += bytes[i] == '\r' ? '\n' : bytes[i];
  return text + '\n';
}

/// Returns the separator that the first line with a name in it has most of.
static char findSeparator(std::string_view text) {
  size_t name = std::min(text.find_first_not_of(" \t\n,;\""), text.size());
  std::string_view header = text.substr(name, text.find('\n', name) - name);
  auto count = [&](char separator) {
    bool isQuoted = name > 0 && text[name - 1] == '"';
    return std::ranges::count_if(header, [&](char c) {
      isQuoted ^= c == '"';
      return !isQuoted && c == separator;
    });
  };
  return std::ranges::max({',', ';', '\t'}, {}, count);
}

namespace {
/// Reads the fields of a normalized text.
class Scanner {
public:
  explicit Scanner(std::string_view text)
      : rest(text), separator(findSeparator(text)) {
    // Excel may name the separator on a line of its own.
    if (rest.starts_with("sep=") && rest.find('\n') == 5) {
      separator = rest[4];
      rest.remove_prefix(6);
      ++line;
    }
  }

  bool atEnd() const { return rest.empty(); }

  std::optional<ParseError> readRow(Row &row) {
    row.line = line;
    do {
      if (auto error = readField(row.fields.emplace_back()))
        return error;
    } while (take() == separator);
    return std::nullopt;
  }

private:
  char take() {
    char c = rest.front();
    rest.remove_prefix(1);
    line += c == '\n';
    return c;
  }

  bool atFieldEnd() const { return rest[0] == separator || rest[0] == '\n'; }

  /// Skips spaces, tabs and no-break spaces.
  void skipSpaces() {
    while (!atFieldEnd()) {
      size_t width = rest.starts_with(noBreakSpace) ? noBreakSpace.size() : 1;
      if (width == 1 && rest[0] != ' ' && rest[0] != '\t')
        return;
      rest.remove_prefix(width);
    }
  }

  std::optional<ParseError> readField(std::string &field) {
    skipSpaces();
    if (rest[0] == '"')
      return readQuotedField(field);
    while (!atFieldEnd()) {
      std::string_view start = rest;
      skipSpaces();
      if (atFieldEnd())
        break;
      take();
      field += start.substr(0, start.size() - rest.size());
    }
    return std::nullopt;
  }

  std::optional<ParseError> readQuotedField(std::string &field) {
    size_t firstLine = line;
    take();
    while (!rest.starts_with('"') || rest.starts_with("\"\"")) {
      if (atEnd())
        return ParseError{firstLine, "a quote is never closed"};
      field += take();
      if (field.back() == '"')
        take();
    }
    take();
    skipSpaces();
    if (!atFieldEnd())
      return ParseError{line, "there is text after a closing quote"};
    return std::nullopt;
  }

  std::string_view rest;
  char separator;
  size_t line = 1;
};
} // namespace

std::optional<ParseError>
monograph::planner::splitRows(std::string_view text, std::vector<Row> &rows) {
  std::string normalized = normalize(text);
  for (Scanner scanner(normalized); !scanner.atEnd();) {
    Row row;
    if (auto error = scanner.readRow(row))
      return error;
    if (!std::ranges::all_of(row.fields, &std::string::empty))
      rows.push_back(std::move(row));
  }
  return std::nullopt;
}

std::string monograph::planner::quoteField(std::string_view field) {
  auto isPaddedWith = [&](std::string_view space) {
    return field.starts_with(space) || field.ends_with(space);
  };
  if (field.find_first_of(",;\"\t\n") == field.npos && !isPaddedWith(" ") &&
      !isPaddedWith(noBreakSpace))
    return std::string(field);
  std::string quoted = "\"";
  for (char c : field)
    quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}
