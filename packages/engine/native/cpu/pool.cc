#include "pool.h"

#include "os.h"

namespace moraine::cpu {
namespace {

using namespace std::chrono_literals;

/** Longer than the gap between two layers' requests, so that no request meets a system call. */
constexpr Microseconds kSpinWhileServing = 250us;
/** Longer than the gap between two windows, so that threads stay awake through a reply. */
constexpr Microseconds kIdleBeforeSleep = 2ms;
/** The GPU cannot wake a thread, so one that has long waited for it naps between polls. */
constexpr Microseconds kIdleBeforeNaps = 100ms;
constexpr Microseconds kNap = 200us;

}  // namespace

Pool::Pool(int threads, const Kernels& kernels)
    : kernels_(kernels), team_(threads, [this] { wake(); }), visits_(threads) {
  try {
    for (int thread = 0; thread < threads; ++thread)
      threads_.emplace_back(&Pool::loop, this, thread);
  } catch (...) {
    stop();
    throw;
  }
}

Pool::~Pool() { stop(); }

void Pool::stop() {
  stopping_.store(true);
  wake();
  for (std::thread& thread : threads_) thread.join();
}

void Pool::submit(Job job) {
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    if (jobs_.size() == 1) startable_.store(true);
  }
  wake();
}

void Pool::attach(HandOff hand_off, std::vector<ExpertBank> banks, HostTiers tiers) {
  if (serving_.load()) throw std::logic_error("the pool cannot attach a mailbox while it serves");
  for (Backoff backoff; busy();) backoff.pause();
  server_ =
      std::make_unique<MissServer>(kernels_, team_.threads(), hand_off, std::move(banks), tiers);
}

void Pool::serve() {
  if (!server_) throw std::logic_error("the pool has no mailbox to serve; call attach first");
  serving_.store(true);
  wake();
}

Served Pool::rest() { return serving_.exchange(false) ? server_->finish() : Served{}; }

bool Pool::busy() const {
  return std::ranges::any_of(visits_, [](const Visit& visit) { return visit.active.load(); });
}

void Pool::loop(int thread) {
  nameThisThread("moraine-cpu");
  for (Backoff idle; !stopping_.load();) {
    if (answer(thread) || team_.help(thread) || lead(thread)) {
      idle = {};
    } else if (serving_.load()) {
      if (idle.waited() > kIdleBeforeNaps) std::this_thread::sleep_for(kNap);
      idle.pause(kSpinWhileServing);
    } else if (idle.waited() < kIdleBeforeSleep) {
      idle.pause();
    } else {
      sleep(thread);
      idle = {};
    }
  }
}

bool Pool::lead(int thread) {
  if (!startable_.load() || !startable_.exchange(false)) return false;
  std::unique_lock lock(mutex_);
  const Job job = std::move(jobs_.front());
  lock.unlock();

  team_.lead(thread);
  job(team_);

  lock.lock();
  jobs_.pop_front();
  startable_.store(!jobs_.empty());
  return true;
}

bool Pool::answer(int thread) {
  if (!serving_.load()) return false;
  visits_[thread].active.store(true);
  const bool worked = serving_.load() && server_->poll(thread);
  visits_[thread].active.store(false, std::memory_order_release);
  return worked;
}

// A sleeper counts itself and then looks for work; a waker offers work and then looks at the count.
// So at least one of them sees the other.
void Pool::sleep(int thread) {
  {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    const bool wanted = stopping_ || serving_ || startable_ || team_.needs(thread);
    if (!wanted) alarm_.wait(lock);
    --sleepers_;
  }
  alarm_.notify_all();
}

// Waking every thread would hold the caller up, so it wakes one, and that one wakes the rest.
void Pool::wake() {
  if (sleepers_.load() == 0) return;
  {
    const std::lock_guard lock(mutex_);
  }
  alarm_.notify_one();
}

}  // namespace moraine::cpu
