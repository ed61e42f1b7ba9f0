// How a thread waits for another: it spins while the wait is short, then gives way.
#pragma once

#include <chrono>
#include <thread>

namespace moraine::cpu {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

class Backoff {
 public:
  /** Call after each poll that found nothing. Past `spin`, it offers the core to other threads. */
  void pause(Microseconds spin = Microseconds{20}) {
    if (waited_ > spin) {
      std::this_thread::yield();
    } else {
      relax();
      if (++polls_ % kPollsPerReading) return;
      if (polls_ == kPollsPerReading) start_ = Clock::now();
    }
    waited_ = Clock::now() - start_;
  }

  Microseconds waited() const { return waited_; }

 private:
  static constexpr unsigned kPollsPerReading = 32;

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  unsigned polls_ = 0;
  Clock::time_point start_;
  Microseconds waited_{0};
};

}  // namespace moraine::cpu
