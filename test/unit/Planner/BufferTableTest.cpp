//===- BufferTableTest.cpp - Tests of the CSV reader ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Planner/BufferTable.h"

#include "monograph/Planner/Checker.h"
#include "monograph/Planner/Planner.h"

#include <algorithm>
#include <gtest/gtest.h>
#include <random>

using namespace monograph::planner;

/// Returns the table as plain CSV with offsets of 0, or else the error.
static std::string reprint(std::string_view text) {
  auto parsed = BufferTable::parse(text);
  if (auto *error = std::get_if<ParseError>(&parsed))
    return std::to_string(error->line) + ": " + error->message;
  const BufferTable &table = std::get<BufferTable>(parsed);
  return table.print(std::vector<int64_t>(table.getBuffers().size()));
}

static std::string toUTF16(std::u16string_view text, bool isBigEndian) {
  std::string bytes;
  for (char16_t unit : text)
    for (int shift : {isBigEndian ? 8 : 0, isBigEndian ? 0 : 8})
      bytes += static_cast<char>(unit >> shift);
  return bytes;
}

TEST(BufferTable, ReadsCSVAsPeopleSaveIt) {
  for (const char *text : {
           "id,lower,upper,size\na,-1,2,8\nb,1,3,4",
           "id,lower,upper,size\r\na,-1,2,8\r\nb,1,3,4\r\n",
           "id,lower,upper,size\ra,-1,2,8\rb,1,3,4\r",
           "\xEF\xBB\xBFid,lower,upper,size\na,-1,2,8\nb,1,3,4\n",
           "id;lower;upper;size\na;-1;2;8\nb;1;3;4\n",
           "sep=|\nid|lower|upper|size\na|-1|2|8\nb|1|3|4\n",
           "id\tlower\tupper\tsize\na\t-1\t2\t8\nb\t1\t3\t4\n",
           "\"id\",lower,\"upper\",size\n\"a\",\"-1\",\" 2\",8\nb,1,3,4\n",
           " id ,lower, upper,size \n a , -1 ,\t2 , 8\xC2\xA0\nb, 1, 3, 4\n",
           "Size,UPPER,Id,lower\n8,2,a,-1\n4,3,b,1\n",
           "\n,,,\nid,lower,upper,size,\n\na,-1,2,8,,\n , ,,\nb,1,3,4\n\n",
           "id,lower,upper,size,offset\na,-1,+2,8.0,5\nb,1,3,4.00,x\n",
       })
    EXPECT_EQ(reprint(text),
              "id,lower,upper,size,offset\na,-1,2,8,0\nb,1,3,4,0\n")
        << text;
}

TEST(BufferTable, ReadsUTF16) {
  for (bool isBigEndian : {false, true})
    EXPECT_EQ(
        reprint(toUTF16(u"\uFEFFid\tlower\tupper\tsize\r\né€😀\t0\t1\t2\r\n",
                        isBigEndian)),
        "id,lower,upper,size,offset\né€😀,0,1,2,0\n");
}

TEST(BufferTable, KeepsOtherColumnsAndOddNames) {
  EXPECT_EQ(reprint("note;id;lower;upper;size;Alignment\n\"x;\"\"y\"\"\nz\";a,"
                    "b;0;1;2;16\n;c;0;1;2\n"),
            "id,lower,upper,size,offset,note,Alignment\n\"a,b\",0,1,2,0,\"x;"
            "\"\"y\"\"\nz\",16\nc,0,1,2,0,,\n");
}

TEST(BufferTable, CountsLinesAsAnEditorDoes) {
  EXPECT_EQ(reprint("\r\nid,lower,upper,size\r\n\"two\r\nlines\",0,1,"
                    "2\r\n\r\nb,0,1,-2\r\n"),
            "6: size -2 is negative");
}

// Whatever is read must plan, and must read the same once it has been written.
TEST(BufferTable, SurvivesMutations) {
  const std::string seed = "id,lower,upper,size,alignment,note\na,0,2,8,4,"
                           "x\n\"b\",1,3,4,,\"y,z\"\nc,2,9,1,1,\n";
  const std::vector<std::string> pieces = {",",
                                           ";",
                                           "\t",
                                           "\"",
                                           "\n",
                                           "\r",
                                           " ",
                                           "-",
                                           "+",
                                           "0",
                                           "7",
                                           ".0",
                                           "\xC2\xA0",
                                           "\xFF\xFE",
                                           "\xEF\xBB\xBF",
                                           "sep=",
                                           "size",
                                           "999999999999999999",
                                           std::string(1, '\0')};
  std::mt19937 engine(1); // NOLINT(bugprone-random-generator-seed)
  int numRead = 0;
  for (int trial = 0; trial < 30000; ++trial) {
    std::string text = seed;
    for (unsigned edits = 1 + engine() % 4; edits > 0; --edits) {
      size_t at = engine() % 8 == 0 ? 0 : engine() % (text.size() + 1);
      size_t length = engine() % 3;
      text.replace(at, length, pieces[engine() % pieces.size()]);
    }
    SCOPED_TRACE(text);
    auto parsed = BufferTable::parse(text);
    if (auto *error = std::get_if<ParseError>(&parsed)) {
      ASSERT_GE(error->line, 1U);
      ASSERT_LE(error->line, 1U + std::ranges::count_if(text, [](char c) {
                               return c == '\n' || c == '\r';
                             }));
      continue;
    }
    ++numRead;
    std::span<const Buffer> buffers =
        std::get<BufferTable>(parsed).getBuffers();
    Plan best = plan(buffers);
    ASSERT_FALSE(check(buffers, best.offsets, best.size));
    ASSERT_EQ(reprint(reprint(text)), reprint(text));
  }
  EXPECT_GT(numRead, 1000);
}
