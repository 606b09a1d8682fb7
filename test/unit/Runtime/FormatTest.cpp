//===- FormatTest.cpp - Artifacts, literals and .npy files ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sketch.h"
#include "monograph/Runtime/Tool.h"

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::test;

TEST(Artifact, DoesNotDependOnTheOrderOfTensors) {
  Sketch sketch = sketchProducts();
  std::vector<uint8_t> first = sketch.getArtifact();
  std::swap(sketch.tensors[0], sketch.tensors[1]);
  EXPECT_EQ(sketch.getArtifact(), first);
}

TEST(Artifact, IsRefusedWhereverItIsCutOrChanged) {
  std::vector<uint8_t> file = sketchProducts().getArtifact();
  std::string error;
  ASSERT_TRUE(parseArtifact(file, error));
  for (size_t at = 0; at < file.size(); ++at) {
    EXPECT_FALSE(parseArtifact(Bytes(file).first(at), error)) << at;
    file[at] ^= 1;
    EXPECT_FALSE(parseArtifact(file, error)) << at;
    file[at] ^= 1;
  }
}

TEST(Artifact, HoldsOnlyTensorsThatFitAGlobal) {
  Sketch sketch = sketchProducts();
  sketch.tensors[0].shape = {2, 2};
  EXPECT_THAT([&] { sketch.load(); },
              throwsError("'weight' is not of type 4xf32"));
  sketch.tensors[0].name = "other";
  EXPECT_THAT([&] { sketch.load(); },
              throwsError("'other' belongs to no global"));
}

TEST(Safetensors, KeepsTensorsAligned) {
  std::vector<uint8_t> data(128);
  std::vector<NamedTensor> tensors;
  for (int64_t size : {3, 128, 16, 64})
    tensors.push_back({std::to_string(size),
                       fb::ElementType::I8,
                       {size},
                       Bytes(data).first(size)});
  size_t offset = layOutSafetensors(tensors).size();
  for (const NamedTensor &tensor : tensors) {
    EXPECT_EQ(offset % 16, 0u) << tensor.name;
    offset += tensor.bytes.size();
  }
}

TEST(Literal, PrintsWhatItReads) {
  for (const char *text :
       {"i1=1", "2x2xi8=-128,0,1,127", "ui8=255", "ui16=65535",
        "ui32=4294967295", "ui64=18446744073709551615", "0x3xf32=", "i16=-5",
        "i64=-9223372036854775808", "4xf32=0.1,-0,inf,nan", "f64=1e-300",
        "2xf16=0.5,65504", "bf16=-1.5"})
    EXPECT_EQ(formatLiteral(parseLiteral(text)), text);
}

TEST(Literal, TakesOtherSpellings) {
  for (auto [text, same] :
       {std::pair{" 2xi1 = true, false ", "2xi1=1,0"},
        {"3xindex=+7", "3xi64=7,7,7"},
        {"i8=255", "i8=-1"},
        {"2xbf16=1.00390625,1.01171875", "2xbf16=1,1.015625"}})
    EXPECT_EQ(formatLiteral(parseLiteral(text)), same);
}

TEST(Literal, SaysWhatIsWrong) {
  for (std::pair wrong : {std::pair{"4xf32", "expected a type and values"},
                          {"4xf33=1", "'f33' is not an element type"},
                          {"4yxf32=1", "'4y' is not a size"},
                          {"3xf32=1,2", "expected 3 values, got 2"},
                          {"i32=", "expected 1 values, got 0"},
                          {"i32=1.5", "'1.5' is not a value of type i32"},
                          {"i8=256", "'256' is not a value"},
                          {"i1=2", "'2' is not a value"},
                          {"2xf32=1,", "'' is not a value"},
                          {"99999999x99999999xf32=0", "too large"}})
    EXPECT_THAT([&] { parseLiteral(wrong.first); }, throwsError(wrong.second));
}

static HostTensor parseHeader(const std::string &header, size_t dataBytes) {
  std::string file = concat("\x93NUMPY\1", '\0', char(header.size()), '\0',
                            header, std::string(dataBytes, '\0'));
  return parseNpy(
      {reinterpret_cast<const uint8_t *>(file.data()), file.size()});
}

TEST(Npy, ReadsOtherWritersHeaders) {
  EXPECT_EQ(formatLiteral(parseHeader(
                R"({"shape":(1L,2L),"fortran_order":False,"descr":"=i2"})", 4)),
            "1x2xi16=0,0");
}

TEST(Npy, SaysWhatIsWrong) {
  for (std::pair wrong :
       {std::pair{"'descr':'<f4','shape':(2,)", "do not fit its type, 2xf32"},
        {"'descr':'<f4','shape':(-1,)", "do not fit"},
        {"'descr':'<c8','shape':()", "its type '<c8'"},
        {"'descr':[('a','<f4')],'shape':()", "plain array"},
        {"'descr':'<f4'", "plain array"}})
    EXPECT_THAT(
        [&] {
          parseHeader(concat("{'fortran_order':False,", wrong.first, '}'), 4);
        },
        throwsError(wrong.second));
}
