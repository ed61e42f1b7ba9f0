#include "files.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <stdexcept>
#include <thread>
#include <vector>

#include "os.h"

namespace moraine::files {
namespace {

struct Mapping {
  Mapping(const std::string& path, bool direct) : file(path, direct), bytes(file.map()) {}
  ~Mapping() { os::File::unmap(bytes); }

  void check() const {
    if (file.has_changed()) throw std::runtime_error(file.path() + " has changed while in use");
    if (lost_a_page) throw std::runtime_error("Cannot read a page of " + file.path());
  }

  const os::File file;
  const std::span<char> bytes;
  std::atomic<bool> lost_a_page = false;
};

std::shared_mutex mappings_mutex;
std::map<const char*, std::shared_ptr<Mapping>> mappings;
std::atomic<int> urgent_copies = 0;

std::shared_ptr<Mapping> find(const char* address) {
  const std::shared_lock lock(mappings_mutex);
  auto entry = mappings.upper_bound(address);
  if (entry == mappings.begin()) return nullptr;
  const auto& [start, mapping] = *--entry;
  return address <= start + mapping->bytes.size() ? mapping : nullptr;
}

// Runs in a signal handler. It may lock, since no code touches a file's pages with the lock held.
bool note_lost_page(const char* address) {
  const auto mapping = find(address);
  if (mapping) mapping->lost_a_page = true;
  return mapping != nullptr;
}

// A direct read takes whole sectors to an aligned address, and a tensor's bytes start anywhere. So
// it goes through one of these. They are kept, since fresh pages cost more than the copy.
class BounceBuffer {
 public:
  static constexpr size_t kBytes = size_t{1} << 20;

  BounceBuffer() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) idle_.push_back(os::map_anonymous(kBytes));
    memory = idle_.back();
    idle_.pop_back();
  }

  ~BounceBuffer() {
    const std::lock_guard lock(mutex_);
    idle_.push_back(memory);
  }

  std::span<char> memory;

 private:
  static inline std::mutex mutex_;
  static inline std::vector<std::span<char>> idle_;
};

// Returns how many of the bytes the file still has.
size_t read_unaligned(const os::File& file, std::span<char> target, size_t offset) {
  const BounceBuffer bounce;
  size_t done = 0;
  while (done < target.size()) {
    const size_t skipped = (offset + done) % os::kSectorBytes;
    const size_t wanted = std::min(target.size() - done, BounceBuffer::kBytes - skipped);
    const size_t sectors = (skipped + wanted + os::kSectorBytes - 1) / os::kSectorBytes;
    const auto room = bounce.memory.first(sectors * os::kSectorBytes);
    if (file.read(room, offset + done - skipped) < skipped + wanted) break;
    std::memcpy(target.data() + done, room.data() + skipped, wanted);
    done += wanted;
  }
  return done;
}

}  // namespace

std::span<char> map(const std::string& path, bool direct) {
  static std::once_flag once;
  std::call_once(once, os::survive_lost_pages, note_lost_page);
  const auto mapping = std::make_shared<Mapping>(path, direct);
  const std::lock_guard lock(mappings_mutex);
  mappings.emplace(mapping->bytes.data(), mapping);
  return mapping->bytes;
}

void unmap(const char* start) {
  const std::lock_guard lock(mappings_mutex);
  mappings.erase(start);
}

void check(const char* start) { find(start)->check(); }

void copy(char* target, const char* source, size_t bytes) {
  const auto mapping = find(source);
  if (!mapping) return void(std::memcpy(target, source, bytes));
  const os::File& file = mapping->file;
  const size_t offset = source - mapping->bytes.data();
  const size_t done = file.uncached() ? read_unaligned(file, {target, bytes}, offset)
                                      : file.read({target, bytes}, offset);
  // After the read, so that a change during it is seen too.
  mapping->check();
  if (done < bytes) throw std::runtime_error("Cannot read " + file.path() + ": it ends too soon");
}

const char* copy_urgently(void* target, const void* source, size_t bytes) noexcept {
  thread_local char message[1024];
  const char* failure = nullptr;
  ++urgent_copies;
  try {
    copy(static_cast<char*>(target), static_cast<const char*>(source), bytes);
  } catch (const std::exception& error) {
    std::snprintf(message, sizeof message, "%s", error.what());
    failure = message;
  }
  --urgent_copies;
  return failure;
}

void yield_to_urgent_copies() {
  while (urgent_copies > 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

}  // namespace moraine::files
