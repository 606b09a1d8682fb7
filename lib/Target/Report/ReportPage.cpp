//===- ReportPage.cpp - A report as one HTML page -------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The page is fixed text that draws the report, which it holds as JSON. No
// name from the user's program is ever written as markup.
//
//===----------------------------------------------------------------------===//

#include "monograph/Target/Report.h"

#include "llvm/Support/FormatVariadic.h"

static constexpr llvm::StringLiteral page =
#include "Page.inc"
    ;

void monograph::writeReportPage(const llvm::json::Value &report,
                                llvm::raw_ostream &os) {
  auto [head, tail] = page.split("{{report}}");
  os << head;
  // Only a '<' could end the element that holds the JSON.
  for (char c : llvm::formatv("{0}", report).str()) {
    if (c == '<')
      os << "\\u003c";
    else
      os << c;
  }
  os << tail;
}
