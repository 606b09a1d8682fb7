//===- monograph-plan.cpp - The planner's command -------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Planner/BufferTable.h"
#include "monograph/Planner/Checker.h"
#include "monograph/Planner/Planner.h"

#include <charconv>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <unistd.h>

using namespace monograph::planner;
namespace fs = std::filesystem;

static constexpr std::string_view usage =
    R"(usage: monograph-plan <in.csv> [-o <out.csv>] [options]

Places buffers in one arena. Reads the columns id, lower, upper and size, and
alignment if it is there, and writes them with offset. A buffer is live from
lower up to, but not including, upper. '-' is standard input or output.

  -o <file>               Where to write the plan (default: standard output)
  --capacity=<bytes>      Search until the plan fits, and fail if it does not
  --time-limit=<seconds>  Search for this much processor time
  --version               Print the version
)";

namespace {
struct CommandLine {
  std::string input;
  std::string output = "-";
  Options options;
};
} // namespace

[[noreturn]] static void fail(const std::string &message,
                              const std::string &place = "monograph-plan") {
  std::cerr << place << ": error: " << message << '\n';
  std::exit(1);
}

template <typename T>
static T parseAmount(const std::string &option, const std::string &text,
                     const char *unit) {
  T value{};
  auto [next, error] =
      std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *next != '\0' || value < 0 ||
      !std::isfinite(value))
    fail(option + " takes a number of " + unit + ", not '" + text + "'");
  return value;
}

static CommandLine parseCommandLine(int argc, char **argv) {
  CommandLine command;
  for (int i = 1; i < argc; ++i) {
    std::string argument = argv[i];
    std::string option = argument.substr(0, argument.find('='));
    auto takeValue = [&]() -> std::string {
      if (option != argument)
        return argument.substr(option.size() + 1);
      if (++i == argc)
        fail(option + " needs a value");
      return argv[i];
    };

    if (argument == "--help" || argument == "-h") {
      std::cout << usage;
      std::exit(0);
    }
    if (argument == "--version") {
      std::cout << "monograph-plan " MONOGRAPH_VERSION "\n";
      std::exit(0);
    }
    if (option == "-o")
      command.output = takeValue();
    else if (option == "--capacity")
      command.options.capacity =
          parseAmount<int64_t>(option, takeValue(), "bytes");
    else if (option == "--time-limit")
      command.options.timeLimit.emplace(
          parseAmount<double>(option, takeValue(), "seconds"));
    else if (argument.starts_with('-') && argument != "-")
      fail("unknown option '" + option + "'; see --help");
    else if (!command.input.empty())
      fail("expected one input, but '" + argument + "' is a second");
    else
      command.input = argument;
  }
  if (command.input.empty())
    fail("no input file; see --help");
  return command;
}

static std::string readFile(const std::string &path) {
  std::FILE *file = path == "-" ? stdin : std::fopen(path.c_str(), "rb");
  std::string text;
  char block[1 << 16];
  while (file && !std::feof(file) && !std::ferror(file))
    text.append(block, std::fread(block, 1, sizeof(block), file));
  if (!file || std::ferror(file))
    fail("cannot read '" + path + "': " + std::strerror(errno));
  std::fclose(file);
  return text;
}

static bool writeAndClose(std::FILE *file, std::string_view text) {
  if (!file)
    return false;
  bool isWritten =
      std::fwrite(text.data(), 1, text.size(), file) == text.size();
  return std::fclose(file) == 0 && isWritten;
}

/// A regular file is replaced in one step, so a failure leaves the old one.
static bool writeFile(const std::string &path, std::string_view text) {
  if (path == "-")
    return writeAndClose(stdout, text);
  std::error_code error;
  if (fs::exists(path, error) && !fs::is_regular_file(path, error))
    return writeAndClose(std::fopen(path.c_str(), "wb"), text);

  std::string target = fs::weakly_canonical(path, error);
  std::string temporary = target + ".tmp" + std::to_string(getpid());
  if (writeAndClose(std::fopen(temporary.c_str(), "wb"), text) &&
      std::rename(temporary.c_str(), target.c_str()) == 0)
    return true;
  int cause = errno;
  std::remove(temporary.c_str());
  errno = cause;
  return false;
}

static std::string describe(const Plan &plan) {
  std::string text = std::to_string(plan.size) + " bytes";
  if (plan.size == plan.lowerBound)
    return text + ", the lower bound";
  char percent[32];
  std::snprintf(percent, sizeof(percent), "%.3g",
                100.0 * (plan.size - plan.lowerBound) / plan.lowerBound);
  return text + ", " + percent + "% over the lower bound of " +
         std::to_string(plan.lowerBound) +
         (plan.size == plan.provenBound ? " and proved optimal" : "");
}

int main(int argc, char **argv) {
  auto [input, output, options] = parseCommandLine(argc, argv);
  auto parsed = BufferTable::parse(readFile(input));
  if (auto *error = std::get_if<ParseError>(&parsed))
    fail(error->message, (input == "-" ? "<stdin>" : input) + ':' +
                             std::to_string(error->line));
  const BufferTable &table = std::get<BufferTable>(parsed);

  if (options.capacity || options.timeLimit)
    options.onProgress = [](const Plan &best) {
      std::fprintf(stderr, "[%6.2f s] %s\n",
                   static_cast<double>(std::clock()) / CLOCKS_PER_SEC,
                   describe(best).c_str());
    };
  Plan best = plan(table.getBuffers(), options);

  if (auto violation = check(table.getBuffers(), best.offsets, best.size))
    fail("internal error: the checker refused the place of '" +
         table.getId(violation->buffer) + "'");
  if (options.capacity && best.size > *options.capacity) {
    std::string capacity = std::to_string(*options.capacity) + " bytes";
    fail((best.provenBound > *options.capacity
              ? "proved that no plan fits in " + capacity
              : "time ran out with no plan that fits in " + capacity +
                    " and no proof that there is none") +
         "; the best found takes " + describe(best));
  }
  if (!writeFile(output, table.print(best.offsets)))
    fail("cannot write '" + output + "': " + std::strerror(errno));
  std::cerr << "placed " << best.offsets.size() << " buffers in "
            << describe(best) << '\n';
}
