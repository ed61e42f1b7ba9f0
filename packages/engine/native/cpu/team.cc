#include "team.h"

#include <utility>

#include "backoff.h"

namespace moraine::cpu {

Team::Team(int threads, std::function<void()> wake)
    : wake_(std::move(wake)), members_(threads), phase_(threads) {}

bool Team::help(int thread) {
  if (!needs(thread)) return false;
  const Tally pieces = open_.load();
  members_[thread].seen = pieces.round;
  phase_.work(pieces, thread, [&](int index) { runPiece(loop_, index, thread); });
  return true;
}

void Team::run(const Loop& loop) {
  const int count = divideUp(loop.count, loop.size);
  if (count == 1 || threads() == 1) {
    for (int index = 0; index < count; ++index) runPiece(loop, index, leader_);
  } else {
    const Tally pieces = tally(open_.load().round + 1, count);
    loop_ = loop;
    open_.store(pieces);
    wake_();
    help(leader_);
    for (Backoff backoff; !phase_.done(pieces);) backoff.pause();
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Team::runPiece(const Loop& loop, int index, int thread) {
  Scratch& scratch = members_[thread].scratch;
  const Scratch::Frame frame(scratch);
  try {
    loop.call(loop.body, pieceOf(loop.count, loop.size, index), scratch);
  } catch (...) {
    const std::lock_guard lock(failure_mutex_);
    failure_ = std::current_exception();
  }
}

}  // namespace moraine::cpu
