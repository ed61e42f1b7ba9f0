// Deals the items of one parallel step to threads.
//
// Each thread starts on a contiguous share of its own, so that it reads memory in one stream and
// claims items without contention. Then it takes what is left of the others' shares, so nothing
// waits for a thread that has not arrived. Counters carry the number of their round and are never
// reset: no thread has to lead, and one that comes late finds nothing to take.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "range.h"

namespace moraine::cpu {

/** A count, and the round that it belongs to. Rounds start at 1, and only grow. */
struct Tally {
  uint64_t round : 42;
  uint64_t count : 22;
};

inline Tally tally(uint64_t round, int count) { return {round, static_cast<uint64_t>(count)}; }

class Phase {
 public:
  explicit Phase(int threads) : progress_(threads) {}

  Range share(int count, int thread) const {
    const auto edge = [&](int64_t index) { return static_cast<int>(index * count / threads()); };
    return {edge(thread), edge(thread + 1)};
  }

  /** Calls `body(item)` until no item is unclaimed. Tells whether this thread got any. */
  template <class Body>
  bool work(Tally items, int thread, Body&& body) {
    int finished = 0;
    for (int i = 0; i < threads(); ++i) {
      const int owner = (thread + i) % threads(), before = finished;
      const Range range = share(items.count, owner);
      for (int item; claim(progress_[owner], items.round, range, item); ++finished) body(item);
      if (finished > before) progress_[thread].finished.store(tally(items.round, finished));
    }
    return finished > 0;
  }

  /** Once true, all that the items wrote is visible. The last thread out of `work` sees true. */
  bool done(Tally items) const {
    uint64_t total = 0;
    for (const Progress& progress : progress_) {
      const Tally finished = progress.finished.load();
      if (finished.round == items.round) total += finished.count;
    }
    return total >= items.count;
  }

 private:
  struct Progress {
    alignas(kLinePair) std::atomic<Tally> claimed;   // of this thread's share, by anyone
    alignas(kLinePair) std::atomic<Tally> finished;  // by this thread, of any share
  };

  int threads() const { return static_cast<int>(progress_.size()); }

  static bool claim(Progress& progress, uint64_t round, Range share, int& item) {
    Tally seen = progress.claimed.load();
    while (seen.round <= round) {
      const int taken = seen.round == round ? seen.count : 0;
      item = share.begin + taken;
      if (item >= share.end) break;
      if (progress.claimed.compare_exchange_weak(seen, tally(round, taken + 1))) return true;
    }
    return false;
  }

  std::vector<Progress> progress_;
};

}  // namespace moraine::cpu
