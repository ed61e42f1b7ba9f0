// Streams and events. Nothing runs until the host waits; then one stream after another, chosen at
// random, runs as far as its events allow.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <variant>

#include "machine.h"

namespace moraine::simulator {

/** One recording of an event: the time in milliseconds at which its stream reached it. */
using Mark = std::shared_ptr<std::optional<double>>;

/** A stream waits for a Mark. */
using Work = std::variant<std::function<void()>, Launch, Mark>;

struct Stream {
  std::deque<Work> queue;
  std::optional<std::vector<Work>> capture;
  bool destroyed = false;

  void add(Work work) {
    if (capture) return capture->push_back(std::move(work));
    queue.push_back(std::move(work));
  }

  bool can_run() const {
    const Mark* awaited = queue.empty() ? nullptr : std::get_if<Mark>(&queue.front());
    return !queue.empty() && (!awaited || (*awaited)->has_value());
  }

  void run_next() {
    if (const auto* action = std::get_if<std::function<void()>>(&queue.front())) (*action)();
    const auto grid = started_ ? std::move(started_) : grid_of(queue.front());
    queue.pop_front();
    if (!grid) return;
    // All of the next kernel that does not wait for this one runs before it.
    if (!queue.empty() && (started_ = grid_of(queue.front()))) started_->start_early();
    grid->finish();
  }

 private:
  static std::unique_ptr<Grid> grid_of(const Work& work) {
    const Launch* launch = std::get_if<Launch>(&work);
    return launch ? std::make_unique<Grid>(*launch) : nullptr;
  }

  std::unique_ptr<Grid> started_;
};

class Streams {
 public:
  Stream* create() { return all_.emplace_back(std::make_unique<Stream>()).get(); }

  /** Runs work until `done`, or until there is none. */
  void run_until(const std::function<bool()>& done) {
    std::erase_if(all_, [](auto& stream) { return stream->destroyed && stream->queue.empty(); });
    for (bool progress = true; std::exchange(progress, false);) {
      std::shuffle(all_.begin(), all_.end(), chance);
      for (const auto& stream : all_) {
        for (; !done() && stream->can_run(); progress = true) stream->run_next();
      }
    }
  }

 private:
  std::vector<std::unique_ptr<Stream>> all_;
};

}  // namespace moraine::simulator
