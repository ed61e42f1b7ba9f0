// A fatbin's format is not published, so the toolkit's cuobjdump takes the PTX out of it.
#ifndef _WIN32
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <cstdio>
#include <cstring>

#include "ptx.h"

namespace moraine::simulator {

namespace {

#ifdef _WIN32
std::string dump_ptx(std::string_view) { throw Fault("on Windows, a module must be PTX text"); }
#else
std::string dump_ptx(std::string_view fatbin) {
  const int file = memfd_create("fatbin", 0);
  const bool written = write(file, fatbin.data(), fatbin.size()) == std::ssize(fatbin);
  const std::string command = "cuobjdump -ptx /proc/self/fd/" + std::to_string(file);
  FILE* pipe = written ? popen(command.c_str(), "r") : nullptr;
  std::string dump;
  char buffer[1 << 16];
  while (const size_t bytes = pipe ? fread(buffer, 1, sizeof buffer, pipe) : 0) {
    dump.append(buffer, bytes);
  }
  close(file);
  if (!pipe || pclose(pipe) != 0) throw Fault("cuobjdump is not in PATH, or has failed");
  return dump;
}
#endif

}  // namespace

std::string_view extent_of(const void* image) {
  struct {
    uint32_t magic;
    uint16_t version, bytes;
    uint64_t payload_bytes;
  } header;
  const auto* start = static_cast<const char*>(image);
  if (!std::string_view(start).starts_with("\x50\xed\x55\xba")) return start;
  std::memcpy(&header, image, sizeof header);
  return {start, header.bytes + header.payload_bytes};
}

std::string ptx_of(std::string_view image, int compute_capability) {
  if (image.find('\0') == image.npos) return std::string(image);
  const std::string dump = dump_ptx(image);
  for (int target = compute_capability; target > 0; --target) {
    const size_t found = dump.find("\n.target sm_" + std::to_string(target) + "\n");
    if (found == dump.npos) continue;
    const size_t start = dump.rfind(".version", found);
    return dump.substr(start, dump.find("\nFatbin ", start) - start);
  }
  throw Fault("the fatbin has no PTX for this card: build with MORAINE_CUDA_ARCHS=all");
}

}  // namespace moraine::simulator
