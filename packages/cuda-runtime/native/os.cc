// The operating-system calls, for Linux.
#include "os.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <system_error>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes)
#endif

namespace moraine::os {
namespace {

constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack
const size_t kPageBytes = sysconf(_SC_PAGESIZE);

size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// At least one byte too many, so that an empty mapping exists and ASan has a tail to guard.
size_t mapped_bytes(size_t bytes) { return round_up(bytes + 1, kPageBytes); }

[[noreturn]] void fail(const std::string& what, int code = errno) {
  throw std::system_error(code, std::generic_category(), what);
}

struct File {
  int descriptor;
  ~File() {
    if (descriptor >= 0) close(descriptor);
  }
};

}  // namespace

std::span<char> map_anonymous(size_t bytes) {
  const size_t length = mapped_bytes(bytes);
  const size_t slack = bytes >= kHugePageBytes ? kHugePageBytes : 0;
  void* mapping =
      mmap(nullptr, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail("Cannot allocate " + std::to_string(bytes) + " bytes of RAM");

  char* start = static_cast<char*>(mapping);
  if (slack > 0) {
    const size_t head = -reinterpret_cast<uintptr_t>(start) % kHugePageBytes;
    if (head > 0) munmap(start, head);
    start += head;
    munmap(start + length, slack - head);
    madvise(start, length, MADV_HUGEPAGE);
  }
  // Otherwise starting a child process would copy every pinned page.
  madvise(start, length, MADV_DONTFORK);
  ASAN_POISON_MEMORY_REGION(start + bytes, length - bytes);
  return {start, bytes};
}

std::span<char> map_file(const std::string& path) {
  const std::string what = "Cannot map " + path;
  const File file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status;
  if (file.descriptor < 0 || fstat(file.descriptor, &status) != 0) fail(what);
  if (!S_ISREG(status.st_mode)) throw std::runtime_error(what + ": not a regular file");

  // JavaScript has no read-only views, so a stray write should land in a private page, not crash.
  // Strict overcommit accounting refuses such a mapping of a large file.
  const size_t bytes = status.st_size;
  for (const int protection : {PROT_READ | PROT_WRITE, PROT_READ}) {
    void* mapping = mmap(nullptr, mapped_bytes(bytes), protection, MAP_PRIVATE | MAP_NORESERVE,
                         file.descriptor, 0);
    if (mapping != MAP_FAILED) return {static_cast<char*>(mapping), bytes};
  }
  fail(what);
}

void unmap(std::span<char> mapping) {
  const size_t length = mapped_bytes(mapping.size());
  ASAN_UNPOISON_MEMORY_REGION(mapping.data() + mapping.size(), length - mapping.size());
  munmap(mapping.data(), length);
}

void touch(std::span<char> range) {
  volatile char* bytes = range.data();
  for (size_t offset = 0; offset < range.size(); offset += kPageBytes) bytes[offset] = 0;
}

bool populate(std::span<const char> range) {
  const size_t head = reinterpret_cast<uintptr_t>(range.data()) % kPageBytes;
  char* page = const_cast<char*>(range.data()) - head;
  // Kernels before 5.14 answer EINVAL, and then the copy faults the pages in.
  return madvise(page, head + range.size(), kPopulateRead) == 0 || errno != EFAULT;
}

void* open_library(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return library;
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

}  // namespace moraine::os
