// Preloaded into a process, makes reads of files whose names end in ".flaky" misbehave. The words
// in FLAKY_DISK say how:
//
//   short        a read returns only some of its sectors, or is interrupted
//   no-direct    the file system has no direct reads
//   fail, stall  while a file NAME.flaky.now exists, reads fail, or wait
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

bool wants(const char* word) {
  const char* words = std::getenv("FLAKY_DISK");
  return words && std::strstr(words, word);
}

std::string path_of(int descriptor) {
  char path[4096];
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  const ssize_t length = readlink(link.c_str(), path, sizeof path);
  return {path, length > 0 ? static_cast<size_t>(length) : 0};
}

ssize_t refuse(int code) {
  errno = code;
  return -1;
}

}  // namespace

extern "C" ssize_t pread(int descriptor, void* target, size_t bytes, off_t offset) {
  static const auto real = reinterpret_cast<decltype(&pread)>(dlsym(RTLD_NEXT, "pread"));
  static std::atomic<unsigned> calls = 0;
  const std::string path = path_of(descriptor);
  if (!path.ends_with(".flaky")) return real(descriptor, target, bytes, offset);

  const auto now = [&] { return access((path + ".now").c_str(), F_OK) == 0; };
  if (wants("no-direct") && fcntl(descriptor, F_GETFL) & O_DIRECT) return refuse(EINVAL);
  if (wants("fail") && now()) return refuse(EIO);
  while (wants("stall") && now()) usleep(1000);
  if (wants("short") && offset > 0) {
    const unsigned call = calls++;
    if (call % 3 == 0) return refuse(EINTR);
    bytes = std::min<size_t>(bytes, 4096 * (1 + call % 5));
  }
  return real(descriptor, target, bytes, offset);
}
