// The operating-system calls, for Windows.
#include <windows.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <stdexcept>

#include "os.h"

namespace moraine::os {
namespace {

// ReadFile counts in 32 bits.
constexpr size_t kLongestRead = size_t{1} << 30;

using Handle = std::unique_ptr<void, decltype(&CloseHandle)>;

HANDLE handle_of(intptr_t number) { return reinterpret_cast<HANDLE>(number); }

[[noreturn]] void fail(const std::string& what, DWORD code = GetLastError()) {
  wchar_t wide[512] = L"";
  const DWORD flags =
      FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  FormatMessageW(flags, nullptr, code, 0, wide, std::size(wide), nullptr);
  const std::u8string cause = std::filesystem::path(wide).u8string();
  throw std::runtime_error(what + ": " + std::string(cause.begin(), cause.end()) + "(error " +
                           std::to_string(code) + ")");
}

std::filesystem::path path_of(const std::string& text) {
  return std::u8string(text.begin(), text.end());
}

// With its prefix, a path may be longer than 260 characters.
std::wstring long_form(const std::string& path) {
  const std::wstring full = std::filesystem::absolute(path_of(path)).wstring();
  return full.starts_with(LR"(\\)") ? full : LR"(\\?\)" + full;
}

// Without FILE_FLAG_OVERLAPPED, Windows would let a handle's reads through one at a time. Nobody
// may write to the file meanwhile.
intptr_t open_regular_file(const std::string& path, bool uncached) {
  const DWORD flags = FILE_FLAG_OVERLAPPED | (uncached ? FILE_FLAG_NO_BUFFERING : 0);
  const HANDLE file =
      CreateFileW(long_form(path).c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE,
                  nullptr, OPEN_EXISTING, flags, nullptr);
  if (file == INVALID_HANDLE_VALUE) fail("Cannot map " + path);
  if (GetFileType(file) == FILE_TYPE_DISK) return reinterpret_cast<intptr_t>(file);
  CloseHandle(file);
  throw std::runtime_error("Cannot map " + path + ": not a regular file");
}

}  // namespace

std::span<char> map_anonymous(size_t bytes) {
  // One byte too many, so that an empty mapping exists.
  void* start = VirtualAlloc(nullptr, bytes + 1, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (!start) fail("Cannot allocate " + std::to_string(bytes) + " bytes of RAM");
  return {static_cast<char*>(start), bytes};
}

void unmap(std::span<char> mapping) { VirtualFree(mapping.data(), 0, MEM_RELEASE); }

File::Descriptor::~Descriptor() { CloseHandle(handle_of(number)); }

File::File(const std::string& path, bool uncached)
    : path_(path),
      descriptor_{open_regular_file(path, uncached)},
      version_(current_version()),
      caching_(uncached ? Caching::kBypass : Caching::kKeep) {}

File::Version File::current_version() const {
  BY_HANDLE_FILE_INFORMATION file;
  if (!GetFileInformationByHandle(handle_of(descriptor_.number), &file))
    fail("Cannot read " + path_);
  const auto join = [](uint64_t high, uint64_t low) { return high << 32 | low; };
  const auto [low, high] = file.ftLastWriteTime;
  return {join(file.nFileSizeHigh, file.nFileSizeLow), static_cast<int64_t>(join(high, low))};
}

// It is read-only, since Windows would reserve paging space for every page that might be written.
std::span<char> File::map() const {
  if (size() == 0) return map_anonymous(0);
  const Handle mapping(
      CreateFileMappingW(handle_of(descriptor_.number), nullptr, PAGE_READONLY, 0, 0, nullptr),
      CloseHandle);
  void* start = mapping ? MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, 0) : nullptr;
  if (!start) fail("Cannot map " + path_);
  return {static_cast<char*>(start), size()};
}

void File::unmap(std::span<char> mapping) {
  if (mapping.empty()) return os::unmap(mapping);
  UnmapViewOfFile(mapping.data());
}

size_t File::read(std::span<char> target, size_t offset) const {
  const HANDLE file = handle_of(descriptor_.number);
  const Handle arrival(CreateEventW(nullptr, true, false, nullptr), CloseHandle);
  if (!arrival) fail("Cannot read " + path_);
  size_t done = 0;
  while (done < target.size() && offset + done < size()) {
    OVERLAPPED request = {};
    request.Offset = offset + done, request.OffsetHigh = (offset + done) >> 32;
    request.hEvent = arrival.get();
    DWORD count = std::min(target.size() - done, kLongestRead);
    const bool started = ReadFile(file, target.data() + done, count, nullptr, &request) ||
                         GetLastError() == ERROR_IO_PENDING;
    if (!started || !GetOverlappedResult(file, &request, &count, true))
      fail("Cannot read " + path_);
    if (count == 0) break;
    done += count;
  }
  return done;
}

// A file that is mapped cannot be cut short here.
void survive_lost_pages(bool (*)(const char*)) {}

// Otherwise every sleep takes 16 ms, and a process without the focus is moved to slow cores.
void prefer_low_latency() {
  timeBeginPeriod(1);
  constexpr ULONG kSlowCores = 1, kSlowTimers = 4;
  struct {
    ULONG version = 1, concerned = kSlowCores | kSlowTimers, allowed = 0;
  } throttling;
  SetProcessInformation(GetCurrentProcess(), ProcessPowerThrottling, &throttling,
                        sizeof throttling);
}

// A bare name is looked for only among the system's libraries, never in the current folder.
void* open_library(const std::string& name) {
  std::filesystem::path path = path_of(name);
  const DWORD where = path.has_parent_path() ? 0 : LOAD_LIBRARY_SEARCH_SYSTEM32;
  if (const HMODULE library = LoadLibraryExW(path.make_preferred().c_str(), nullptr, where))
    return library;
  if (GetLastError() == ERROR_MOD_NOT_FOUND) throw std::runtime_error(name + " could not be found");
  fail(name);
}

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

}  // namespace moraine::os
