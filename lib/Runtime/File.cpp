//===- File.cpp - Whole reads and atomic writes ---------------------------===//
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

static std::shared_ptr<uint8_t> allocateAligned(size_t size) {
  constexpr size_t cacheLine = 64, hugePage = 2 << 20;
  auto alignment = std::align_val_t(size < hugePage ? cacheLine : hugePage);
  auto *data = static_cast<uint8_t *>(operator new(size, alignment));
  // With small pages, most of the time of reading weights goes to page faults.
  if (size >= hugePage)
    madvise(data, size, MADV_HUGEPAGE);
  return {data, [=](uint8_t *freed) { operator delete(freed, alignment); }};
}

SharedBytes runtime::copyBytes(Bytes bytes) {
  std::shared_ptr<uint8_t> data = allocateAligned(bytes.size());
  std::copy(bytes.begin(), bytes.end(), data.get());
  return {{data.get(), bytes.size()}, data};
}

InputFile::InputFile(const std::string &path)
    : path(path),
      descriptor(path == "-" ? dup(STDIN_FILENO)
                             : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor < 0)
    failTo("open", path);
}

InputFile::~InputFile() { close(descriptor); }

static struct stat getStatus(int descriptor, const std::string &path) {
  struct stat status;
  if (fstat(descriptor, &status) != 0)
    failTo("read", path);
  return status;
}

bool InputFile::isRegular() const {
  return S_ISREG(getStatus(descriptor, path).st_mode);
}

static SharedBytes readStream(int descriptor, const std::string &path) {
  std::vector<uint8_t> contents, chunk(1 << 16);
  while (ssize_t count = read(descriptor, chunk.data(), chunk.size())) {
    if (count < 0 && errno != EINTR)
      failTo("read", path);
    contents.insert(contents.end(), chunk.begin(),
                    chunk.begin() + std::max<ssize_t>(count, 0));
  }
  return copyBytes(contents);
}

SharedBytes InputFile::read() const {
  struct stat before = getStatus(descriptor, path);
  if (!S_ISREG(before.st_mode))
    return readStream(descriptor, path);

  size_t size = before.st_size, done = 0;
  std::shared_ptr<uint8_t> data = allocateAligned(size);
  while (ssize_t count =
             pread(descriptor, data.get() + done, size - done, done)) {
    if (count < 0 && errno != EINTR)
      failTo("read", path);
    done += std::max<ssize_t>(count, 0);
  }
  timespec written = getStatus(descriptor, path).st_mtim;
  if (done != size || written.tv_sec != before.st_mtim.tv_sec ||
      written.tv_nsec != before.st_mtim.tv_nsec)
    fail(MG_IO_ERROR, '\'', path, "' changed while it was being read");
  return {{data.get(), size}, data};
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
