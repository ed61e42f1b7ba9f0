// The operating-system calls, for Linux.
#include "os.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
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

const size_t kPageBytes = sysconf(_SC_PAGESIZE);

size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// At least one byte too many, so that an empty mapping exists and ASan has a tail to guard.
size_t mapped_bytes(size_t bytes) { return round_up(bytes + 1, kPageBytes); }

[[noreturn]] void fail(const std::string& what, int code = errno) {
  throw std::system_error(code, std::generic_category(), what);
}

int open_regular_file(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail("Cannot map " + path);
  struct stat status;
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) return descriptor;
  close(descriptor);
  throw std::runtime_error("Cannot map " + path + ": not a regular file");
}

bool (*tolerate_lost_page)(const char*);
struct sigaction earlier_action;

void on_bus_error(int, siginfo_t* fault, void*) {
  char* address = static_cast<char*>(fault->si_addr);
  char* page = address - reinterpret_cast<uintptr_t>(address) % kPageBytes;
  const int saved = errno, zeros = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  if (fault->si_code != BUS_ADRERR || !tolerate_lost_page(address) ||
      mmap(page, kPageBytes, PROT_READ | PROT_WRITE, zeros, -1, 0) == MAP_FAILED) {
    sigaction(SIGBUS, &earlier_action, nullptr);
    raise(SIGBUS);
  }
  errno = saved;
}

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

void unmap(std::span<char> mapping) {
  const size_t length = mapped_bytes(mapping.size());
  ASAN_UNPOISON_MEMORY_REGION(mapping.data() + mapping.size(), length - mapping.size());
  munmap(mapping.data(), length);
}

File::Descriptor::~Descriptor() { close(number); }

File::File(const std::string& path, bool uncached)
    : path_(path),
      descriptor_{open_regular_file(path)},
      version_(current_version()),
      caching_(uncached ? avoid_cache() : Caching::kKeep) {}

File::Version File::current_version() const {
  struct stat status;
  if (fstat(descriptor_.number, &status) != 0) fail("Cannot read " + path_);
  const auto [seconds, nanoseconds] = status.st_mtim;
  return {static_cast<size_t>(status.st_size), seconds * 1'000'000'000 + nanoseconds};
}

File::Caching File::avoid_cache() const {
  // Some file systems accept the flag and then refuse the reads.
  alignas(kSectorBytes) char sector[kSectorBytes];
  if (fcntl(descriptor_.number, F_SETFL, O_DIRECT) == 0 &&
      pread(descriptor_.number, sector, sizeof sector, 0) >= 0) {
    return Caching::kBypass;
  }
  fcntl(descriptor_.number, F_SETFL, 0);
  posix_fadvise(descriptor_.number, 0, 0, POSIX_FADV_RANDOM);
  return Caching::kDrop;
}

std::span<char> File::map() const {
  // JavaScript has no read-only views, so a stray write should land in a private page, not crash.
  // Strict overcommit accounting refuses such a mapping of a large file.
  for (const int protection : {PROT_READ | PROT_WRITE, PROT_READ}) {
    void* mapping = mmap(nullptr, mapped_bytes(size()), protection, MAP_PRIVATE | MAP_NORESERVE,
                         descriptor_.number, 0);
    if (mapping != MAP_FAILED) return {static_cast<char*>(mapping), size()};
  }
  fail("Cannot map " + path_);
}

void File::unmap(std::span<char> mapping) { os::unmap(mapping); }

size_t File::read(std::span<char> target, size_t offset) const {
  size_t done = 0;
  while (done < target.size() && offset + done < size()) {
    const ssize_t count =
        pread(descriptor_.number, target.data() + done, target.size() - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail("Cannot read " + path_);
    if (count > 0) done += count;
  }
  if (caching_ == Caching::kDrop) {
    posix_fadvise(descriptor_.number, offset, target.size(), POSIX_FADV_DONTNEED);
  }
  return done;
}

void survive_lost_pages(bool (*tolerate)(const char* address)) {
  tolerate_lost_page = tolerate;
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &earlier_action);
}

void prefer_low_latency() {}

void* open_library(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return library;
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

}  // namespace moraine::os
