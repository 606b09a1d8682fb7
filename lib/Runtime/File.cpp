//===- File.cpp - Mapped reads and atomic writes --------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/File.h"
#include "monograph/Runtime/Error.h"

#include <algorithm>
#include <cerrno>
#include <fcntl.h>
#include <filesystem>
#include <random>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace monograph;
using namespace monograph::runtime;
namespace fs = std::filesystem;

[[noreturn]] static void failTo(const char *verb, const std::string &path) {
  std::string reason = std::generic_category().message(errno);
  fail(MG_IO_ERROR, "cannot ", verb, " '", path, "': ", reason);
}

namespace {
struct Descriptor {
  ~Descriptor() {
    if (number >= 0)
      close(number);
  }
  int number;
};
} // namespace

SharedBytes runtime::copyBytes(Bytes bytes) {
  constexpr auto alignment = std::align_val_t(64);
  std::shared_ptr<void> owner(operator new(bytes.size(), alignment),
                              [](void *data) {
                                operator delete(data, alignment);
                              });
  auto *data = static_cast<uint8_t *>(owner.get());
  std::copy(bytes.begin(), bytes.end(), data);
  return {{data, bytes.size()}, std::move(owner)};
}

SharedBytes runtime::readFile(const std::string &path) {
  Descriptor file = {path == "-" ? dup(STDIN_FILENO)
                                 : open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  struct stat status;
  if (file.number < 0 || fstat(file.number, &status) != 0)
    failTo("open", path);
  if (size_t size = status.st_size; S_ISREG(status.st_mode) && size > 0) {
    void *data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number, 0);
    if (data != MAP_FAILED)
      return {{static_cast<uint8_t *>(data), size},
              {data, [size](void *mapped) { munmap(mapped, size); }}};
  }

  std::vector<uint8_t> contents, chunk(1 << 16);
  while (ssize_t count = read(file.number, chunk.data(), chunk.size())) {
    if (count < 0 && errno != EINTR)
      failTo("read", path);
    contents.insert(contents.end(), chunk.begin(),
                    chunk.begin() + std::max<ssize_t>(count, 0));
  }
  return copyBytes(contents);
}

void runtime::writeFile(const std::string &path,
                        const std::function<void(const Sink &)> &write) {
  auto writeTo = [&](const Descriptor &file) {
    if (file.number < 0)
      failTo("write", path);
    write([&](Bytes bytes) {
      while (!bytes.empty()) {
        ssize_t count = ::write(file.number, bytes.data(), bytes.size());
        if (count < 0 && errno != EINTR)
          failTo("write", path);
        bytes = bytes.subspan(std::max<ssize_t>(count, 0));
      }
    });
  };

  // A device or a pipe must not be replaced, and a link is written through.
  struct stat status;
  bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode))
    return writeTo({open(path.c_str(), O_WRONLY | O_CLOEXEC)});
  fs::path target = exists ? fs::canonical(path) : fs::path(path);

  fs::path temporary =
      target.parent_path() / concat(".monograph-", std::random_device()());
  Descriptor file = {open(temporary.c_str(),
                          O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                          exists ? status.st_mode & 0777 : 0666)};
  try {
    writeTo(file);
    if (fsync(file.number) != 0 ||
        rename(temporary.c_str(), target.c_str()) != 0)
      failTo("write", path);
  } catch (...) {
    if (file.number >= 0)
      unlink(temporary.c_str());
    throw;
  }
}
