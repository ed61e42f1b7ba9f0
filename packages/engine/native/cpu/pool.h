// The threads, and what they do when: run jobs in order, answer the GPU, spin, or sleep.
#pragma once

#include <condition_variable>
#include <deque>

#include "miss_server.h"

namespace moraine::cpu {

class Pool {
 public:
  /** Run by whichever thread is free first, as the team's leader. It must not throw. */
  using Job = std::function<void(Team&)>;

  Pool(int threads, const Kernels& kernels);
  /** Waits for the running job, and drops the others. */
  ~Pool();

  const Kernels& kernels() const { return kernels_; }
  void submit(Job job);

  void attach(HandOff hand_off, std::vector<ExpertBank> banks, HostTiers tiers);
  void serve();
  Served rest();
  /** Whether a thread may still be at work on a request, as after a time-out. */
  bool busy() const;

 private:
  void loop(int thread);
  bool lead(int thread);
  bool answer(int thread);
  void sleep(int thread);
  void wake();
  void stop();

  /** Set while the thread may be inside the server, which must then stay. */
  struct alignas(kLinePair) Visit {
    std::atomic<bool> active;
  };

  const Kernels& kernels_;
  Team team_;
  std::unique_ptr<MissServer> server_;
  std::vector<Visit> visits_;
  std::vector<std::thread> threads_;

  alignas(kLinePair) std::atomic<bool> stopping_{false};
  std::atomic<bool> serving_{false};
  std::atomic<bool> startable_{false};  // there is a job, and none is running
  std::atomic<int> sleepers_{0};

  alignas(kLinePair) std::mutex mutex_;
  std::condition_variable alarm_;
  std::deque<Job> jobs_;  // the first stays while it runs
};

}  // namespace moraine::cpu
