// The memory that the device can reach: its own allocations, and pinned RAM.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>

#include "program.h"

namespace moraine::simulator {

struct Region {
  uint64_t address = 0;
  size_t bytes = 0;

  bool holds(uint64_t start, size_t count) const {
    return start >= address && start + count <= address + bytes;
  }
};

/** Device addresses are not host addresses, so mixing them up is a fault. */
inline constexpr uint64_t kDeviceBit = uint64_t{1} << 50;

inline uint64_t device_address(const void* ram) {
  return reinterpret_cast<uint64_t>(ram) | kDeviceBit;
}

inline uint8_t* ram_at(uint64_t address) {
  return reinterpret_cast<uint8_t*>(address & ~kDeviceBit);
}

/** RAM is pinned on other threads, hence the lock. */
class AddressSpace {
 public:
  bool add(Region region) {
    const std::lock_guard lock(mutex_);
    return sizes_.emplace(region.address, region.bytes).second;
  }

  /** Returns the region's size, or 0 if none starts there. */
  size_t remove(uint64_t address) {
    const std::lock_guard lock(mutex_);
    const auto node = sizes_.extract(address);
    return node ? node.mapped() : 0;
  }

  Region find(uint64_t address, size_t bytes) const {
    const std::lock_guard lock(mutex_);
    if (auto after = sizes_.upper_bound(address); after-- != sizes_.begin()) {
      const Region region{after->first, after->second};
      if (region.holds(address, bytes)) return region;
    }
    throw Fault("an access outside every allocation");
  }

 private:
  mutable std::mutex mutex_;
  std::map<uint64_t, size_t> sizes_;
};

inline AddressSpace reachable;

/** What memory holds before it is written: NaN as any float, and -1 as an index. */
inline constexpr uint8_t kPoison = 0xff;

}  // namespace moraine::simulator
