//===- monograph-run.cpp - Runs an artifact -------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Error.h"
#include "monograph/Runtime/Tool.h"

#include <charconv>
#include <iostream>

using namespace monograph::runtime;

static constexpr std::string_view usage =
    R"(usage: monograph-run <program.mgx> [--input=<tensor>]... [options]

Calls an artifact's entry, and prints its results, one a line. '-' is standard
input.

  --input=<tensor>     The next input: i1=1, 2x2xf32=1,2,3,4 or @x.npy. One
                       value fills a whole tensor
  --entry=<name>       The entry to call (default: main, or the only one)
  --weights=<file>     Take weights from a safetensors file; may be repeated
  --output-dir=<dir>   Write the results there as 0.npy, 1.npy and so on
  --repeat=<count>     Call it this many times, and keep the last results
  --device=<index>     The GPU to run on (default: 0)
  --seed=<number>      The seed of the random numbers (default: 0)
  --trip-limit=<count> Fail if a loop wants more trips (default: 1000000000)
  --check[=<seed>]     On the CPU, run nodes in a random legal order, and poison
                       dead memory
  --profile            Drive the last call from the host, and print the time of
                       each node to standard error
  --describe           Print what the artifact holds, and run nothing
  --version            Print the version
)";

static uint64_t parseCount(const std::string &option, const std::string &text,
                           uint64_t least = 0) {
  uint64_t value = 0;
  auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0' || value < least)
    fail(MG_INVALID_ARGUMENT, option, " takes a whole number from ", least,
         ", not '", text, '\'');
  return value;
}

static RunOptions parseCommandLine(const std::vector<std::string> &words) {
  RunOptions options;
  for (auto word = words.begin(); word != words.end(); ++word) {
    size_t equals = word->find('=');
    std::string name = word->substr(0, equals);
    auto takeValue = [&]() -> std::string {
      if (equals != std::string::npos)
        return word->substr(equals + 1);
      if (++word == words.end())
        fail(MG_INVALID_ARGUMENT, name, " needs a value");
      return *word;
    };

    if (name == "--input")
      options.inputs.push_back(takeValue());
    else if (name == "--entry")
      options.entry = takeValue();
    else if (name == "--weights")
      options.weightFiles.push_back(takeValue());
    else if (name == "--output-dir")
      options.outputDirectory = takeValue();
    else if (name == "--repeat")
      options.repeat = parseCount(name, takeValue(), 1);
    else if (name == "--device")
      options.device = parseCount(name, takeValue());
    else if (name == "--seed")
      options.seed = parseCount(name, takeValue());
    else if (name == "--trip-limit")
      options.tripLimit = parseCount(name, takeValue());
    else if (name == "--check")
      options.checkSeed = *word == name ? 1 : parseCount(name, takeValue());
    else if (*word == "--profile")
      options.profile = true;
    else if (*word == "--describe")
      options.describe = true;
    else if (word->starts_with('-') && *word != "-")
      fail(MG_INVALID_ARGUMENT, "unknown option '", *word, "'; see --help");
    else if (!options.artifact.empty())
      fail(MG_INVALID_ARGUMENT, "expected one artifact, got '",
           options.artifact, "' and '", *word,
           "'; give each input with --input=");
    else
      options.artifact = *word;
  }
  if (options.artifact.empty())
    fail(MG_INVALID_ARGUMENT, "no artifact was named; see --help");
  return options;
}

int main(int argc, char **argv) try {
  std::vector<std::string> words(argv + 1, argv + argc);
  auto has = [&](const char *word) {
    return std::count(words.begin(), words.end(), word) != 0;
  };
  if (has("--help") || has("-h"))
    std::cout << usage;
  else if (has("--version"))
    std::cout << "monograph-run " MONOGRAPH_VERSION "\n";
  else
    runArtifact(parseCommandLine(words), std::cout, std::cerr);
  if (!std::cout.flush())
    fail(MG_IO_ERROR, "cannot write to standard output");
  return 0;
} catch (const std::exception &error) {
  std::cerr << "monograph-run: error: " << error.what() << '\n';
  return 1;
}
