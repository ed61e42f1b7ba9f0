// The pool's threads as an operation sees them. One thread, the leader, runs the operation's code;
// the others join in its loops.
#pragma once

#include <exception>
#include <functional>
#include <mutex>

#include "phase.h"
#include "scratch.h"

namespace moraine::cpu {

class Team {
 public:
  /** `wake` is called when there is work, for the sake of threads that sleep. */
  Team(int threads, std::function<void()> wake);

  int threads() const { return static_cast<int>(members_.size()); }

  /** The leader's. */
  Scratch& scratch() { return scratch_; }

  /**
   * Calls `body(range, scratch)` for pieces of [0, count), each at most `size` long, and waits for
   * them all. The scratch is that call's own. Loops do not nest.
   */
  template <class Body>
  void split(int count, int size, const Body& body) {
    const auto call = [](const void* body, Range range, Scratch& scratch) {
      (*static_cast<const Body*>(body))(range, scratch);
    };
    run({call, &body, count, size});
  }

  /** Calls `body(index, scratch)` for each index. `cost` is about how many floats one call visits.
   */
  template <class Body>
  void each(int count, size_t cost, const Body& body) {
    const int size = std::max<size_t>(1, kWorthSharing / std::max<size_t>(1, cost));
    split(count, size, [&](Range range, Scratch& scratch) {
      for (int index = range.begin; index < range.end; ++index) {
        const Scratch::Frame frame(scratch);
        body(index, scratch);
      }
    });
  }

  /** The calling thread will run the next operations. */
  void lead(int thread) { leader_ = thread; }

  /** Whether a loop has started since this thread last looked. */
  bool needs(int thread) const { return open_.load().round != members_[thread].seen; }

  /** Works on the current loop, if that is new to this thread, and tells whether it was. */
  bool help(int thread);

 private:
  /** Handing over less than this takes longer than doing it. */
  static constexpr size_t kWorthSharing = 8192;

  struct Loop {
    void (*call)(const void* body, Range range, Scratch& scratch);
    const void* body;
    int count;
    int size;
  };
  struct alignas(kLinePair) Member {
    Scratch scratch;
    uint64_t seen = 0;
  };

  void run(const Loop& loop);
  void runPiece(const Loop& loop, int index, int thread);

  std::function<void()> wake_;
  std::vector<Member> members_;
  Phase phase_;

  alignas(kLinePair) std::atomic<Tally> open_;
  Loop loop_{};  // read only by a thread that holds one of its pieces

  alignas(kLinePair) Scratch scratch_;
  int leader_ = 0;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

}  // namespace moraine::cpu
