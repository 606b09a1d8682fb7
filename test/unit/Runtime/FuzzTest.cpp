//===- FuzzTest.cpp - Seeded mutations of every input ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A parser must refuse an input, or return something that is safe to use. Under
// the sanitizers, which `tools/dev test --full` turns on, any stray access
// fails the test. MONOGRAPH_FUZZ_RUNS sets the number of inputs for each
// parser.
//
//===----------------------------------------------------------------------===//

#include "Sketch.h"
#include "monograph/Runtime/Tool.h"

#include <cstring>
#include <random>

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::test;

using Data = std::vector<uint8_t>;

static void mutate(Data &data, std::mt19937_64 &random) {
  static constexpr int64_t numbers[] = {
      0,   1,       2,         3,         8,         -1,
      255, 1 << 16, INT32_MAX, INT32_MIN, 1LL << 32, INT64_MAX};
  static constexpr std::string_view words[] = {"0",
                                               "9",
                                               "-",
                                               ",",
                                               "x",
                                               "(",
                                               "[",
                                               "{",
                                               "'",
                                               "\"",
                                               "e9",
                                               "4294967296",
                                               "9223372036854775807"};
  size_t at = random() % (data.size() + 1), rest = data.size() - at;
  switch (random() % 8) {
  case 0:
    data.erase(data.begin() + at,
               data.begin() + at + random() % (rest + 1) % 9);
    return;
  case 1: {
    std::string_view word = words[random() % std::size(words)];
    data.insert(data.begin() + at, word.begin(), word.end());
    return;
  }
  case 2:
    data.resize(at);
    return;
  case 3:
  case 4: {
    size_t width = 1 << random() % 4;
    if (width <= rest)
      std::memcpy(&data[at / width * width],
                  &numbers[random() % std::size(numbers)], width);
    return;
  }
  default:
    if (rest != 0)
      data[at] = random() % 2 ? data[at] ^ 1 << random() % 8 : data[at] + 4;
  }
}

/// Gives `use` mutations of the seeds. It throws Error to refuse one.
static void fuzz(const std::vector<Data> &seeds, void (*use)(const Data &)) {
  const char *setting = std::getenv("MONOGRAPH_FUZZ_RUNS");
  long runs = setting ? std::strtol(setting, nullptr, 10) : 10'000, refused = 0;
  std::mt19937_64 random(runs);
  for (long run = 0; run < runs; ++run) {
    Data data = seeds[run % seeds.size()];
    for (int count = 1 + random() % 3; count != 0; --count)
      mutate(data, random);
    try {
      // A copy has no spare capacity to hide a read past the end.
      use(Data(data));
    } catch (const Error &) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_GT(runs - refused, runs / 100) << "too few inputs get past the parser";
}

static Data toData(std::string_view text) { return {text.begin(), text.end()}; }

/// Runs the first entry, if it is small. It has no code, which is not
/// validated.
static void run(const std::shared_ptr<Artifact> &artifact) {
  constexpr uint64_t most = 1 << 12;
  const fb::Entry &entry = artifact->getEntry(0);
  bool isSmall = artifact->getRoot().code()->machine() != fb::Machine::CUDA &&
                 Items(artifact->getRoot().code()->functions()).size() == 0;
  for (uint64_t bytes : view(entry.arena_bytes()))
    isSmall &= bytes <= most;
  for (const fb::Graph *graph : *entry.graphs())
    for (const fb::Node *node : Items(graph->nodes()))
      if (const fb::MatmulNode *matmul = node->operation_as_MatmulNode())
        isSmall &=
            double(matmul->batch()) * matmul->m() * matmul->n() * matmul->k() <=
            most;
  if (isSmall)
    call(
        *Instance::create(std::make_shared<Program>(artifact, MgLoadOptions())),
        {});
}

TEST(Fuzz, Program) {
  Sketch loop = sketchLoop();
  loop.program.code->binary.resize(8);
  // The checksum is made right, so that what follows it is reached.
  fuzz({sketchProducts().getFlatBuffer(), loop.getFlatBuffer()},
       [](const Data &data) {
         static const std::vector<NamedTensor> tensors =
             sketchProducts().tensors;
         if (auto message = findProgramError(data))
           fail(MG_INVALID_FILE, *message);
         bool hasCode = fb::GetProgram(data.data())->code()->functions();
         Data file =
             makeArtifact(data, hasCode ? std::vector<NamedTensor>() : tensors);
         auto artifact = std::make_shared<Artifact>(copyBytes(file), "it");
         EXPECT_THAT(artifact->describe(), testing::HasSubstr("entries"));
         run(artifact);
       });
}

TEST(Fuzz, Safetensors) {
  std::vector<NamedTensor> tensors = sketchProducts().tensors;
  Data file = toData(layOutSafetensors(tensors));
  file.resize(file.size() + 2 * sizeof(Values));
  fuzz({file}, [](const Data &data) {
    std::string error;
    auto parsed = parseSafetensors(data, error);
    if (!parsed)
      fail(MG_INVALID_FILE, error);
    for (const NamedTensor &tensor : parsed->tensors) {
      EXPECT_EQ(getByteSize(tensor.element, tensor.shape), tensor.bytes.size());
      EXPECT_LE(tensor.bytes.data() + tensor.bytes.size(),
                data.data() + data.size());
    }
  });
}

static Data toNpy(const HostTensor &tensor) {
  Data file;
  writeNpy(tensor, [&](Bytes bytes) {
    file.insert(file.end(), bytes.begin(), bytes.end());
  });
  return file;
}

TEST(Fuzz, Npy) {
  Data plain = toNpy(parseLiteral("2x3xi16=1,2,3,4,5,6"));
  std::string text(plain.begin(), plain.end());
  text.replace(text.find("False"), 5, "True ").replace(text.find('<'), 1, ">");
  fuzz({plain, toData(text), toNpy(parseLiteral("0x1xi1="))},
       [](const Data &data) {
         HostTensor tensor = parseNpy(data);
         EXPECT_EQ(formatLiteral(parseNpy(toNpy(tensor))),
                   formatLiteral(tensor));
       });
}

TEST(Fuzz, Literal) {
  fuzz({toData("2x2xf32=1,-2.5,3e4,nan"), toData("2xi8=-128,12"),
        toData("i1=true"), toData("1x2xbf16=0.1,7"), toData("0x2xf16=")},
       [](const Data &data) {
         // A size that is large, but not too large, only takes time.
         std::string_view text(reinterpret_cast<const char *>(data.data()),
                               data.size());
         auto digits =
             std::ranges::count_if(text.substr(0, text.find('=')),
                                   [](char c) { return c >= '0' && c <= '9'; });
         if (digits > 7 && digits < 20)
           return;
         std::string printed = formatLiteral(parseLiteral(text));
         EXPECT_EQ(formatLiteral(parseLiteral(printed)), printed);
       });
}
