// Every operating-system call of the addon: see os_linux.cc and os_windows.cc. Failures throw
// std::runtime_error, with the cause. Paths are in UTF-8.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace moraine::os {

inline constexpr size_t kHugePageBytes = size_t{2} << 20;

// Zeroed, page-aligned RAM, in huge pages where it is large enough. Its pages do not exist yet.
std::span<char> map_anonymous(size_t bytes);
void unmap(std::span<char> mapping);

// The offsets, lengths and targets of uncached reads are multiples of this.
inline constexpr size_t kSectorBytes = 4096;

class File {
 public:
  // With `uncached`, reads leave nothing in the page cache.
  File(const std::string& path, bool uncached);
  File(const File&) = delete;

  const std::string& path() const { return path_; }
  // As it was when the file was opened.
  size_t size() const { return version_.bytes; }
  bool uncached() const { return caching_ != Caching::kKeep; }
  bool has_changed() const { return current_version() != version_; }

  std::span<char> map() const;
  static void unmap(std::span<char> mapping);
  // Fills `target`, unless the file ends first. Returns how many bytes it read.
  size_t read(std::span<char> target, size_t offset) const;

 private:
  struct Descriptor {
    intptr_t number;
    ~Descriptor();
  };
  struct Version {
    size_t bytes;
    int64_t modified;
    bool operator==(const Version&) const = default;
  };
  // kDrop is for a file system without direct reads: its pages are dropped after each read.
  enum class Caching { kKeep, kBypass, kDrop };

  Version current_version() const;
  Caching avoid_cache() const;

  const std::string path_;
  const Descriptor descriptor_;
  const Version version_;
  const Caching caching_;
};

// Touching a mapped page that its file has lost would kill the process. From now on `tolerate` is
// asked first, on the thread that touched it, and if it says so the page reads as zeros.
void survive_lost_pages(bool (*tolerate)(const char* address));

// Asks for short sleeps and fast cores, also while the process is in the background.
void prefer_low_latency();

// The library stays loaded until the process ends.
void* open_library(const std::string& name);
// Null if there is none.
void* find_symbol(void* library, const char* name);

}  // namespace moraine::os
