#include "miss_server.h"

#include <utility>

namespace moraine::cpu {
namespace {

// An item is about a microsecond of reading, which bounds how long the others wait for the last.
constexpr int kHiddenRows = 8;
constexpr int kOutputRows = 64;
/** A waiting thread prefetches so many bytes, then checks on the others again. */
constexpr size_t kPrefetchBytes = 1024;

void prefetch(const void* address, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kLine) {
    __builtin_prefetch(static_cast<const uint8_t*>(address) + at, 0, 2);
  }
}

}  // namespace

/** One thread's copy of a request, and its work on it. */
class MissServer::Request {
 public:
  Request(MissServer& server, int thread, uint64_t round)
      : server_(server), workspace_(server.workspaces_[thread]), thread_(thread), round_(round) {}

  /** False if the request makes no sense, as happens when it is read while being replaced. */
  bool read(const volatile Mailbox& mailbox) {
    const unsigned bank = mailbox.bank, count = mailbox.count;
    used_ = mailbox.used;
    if (bank >= server_.banks_.size() || count > kMaxRoutes || used_ < 1 || used_ > kMaxUsed) {
      return false;
    }
    bank_ = &server_.banks_[bank];
    for (int i = 0; i < static_cast<int>(count); ++i) {
      const int expert = mailbox.misses[i].expert, route = routes_[i] = mailbox.misses[i].route;
      if (expert < 0 || expert >= bank_->experts) return false;
      if (route < 0 || route >= kMaxWindow * used_) return false;
      const Group* last = experts_ ? &groups_[experts_ - 1] : nullptr;
      if (!last || last->expert != expert || last->misses.size() == kMaxWindow) {
        groups_[experts_++] = {expert, {i, i}, nullptr};
      }
      ++groups_[experts_ - 1].misses.end;
    }
    hidden_items_ = divideUp(bank_->gate.matrix.rows, kHiddenRows);
    output_items_ = divideUp(bank_->down.matrix.rows, kOutputRows);
    routes_count_ = count;
    findBlocks();
    return true;
  }

  /** Call as the round closes. Notes which spare buffers now hold which experts. */
  void account(Served& served) const {
    ++served.requests;
    served.routes += routes_count_;
    served.experts += experts_;
    served.time += Clock::now() - start_ - read_time_;
    served.read_bytes += size_t{1} * in_file_count_ * bank_->block_bytes;
    served.read_time += read_time_;
    for (int i = 0; i < spares_taken_; ++i) {
      spares_->blocks[spares_->taken++] = bank_->first_block + groups_[in_file_[i]].expert;
    }
  }

  /** Tells whether all the outputs are written. */
  bool work() {
    if (in_file_count_ > 0 && !readFromFile()) return false;
    const Tally hidden = tally(round_, experts_ * hidden_items_);
    const Tally outputs = tally(round_, experts_ * output_items_);
    server_.activation_.work(hidden, thread_, [&](int item) { activate(item); });
    if (!await(hidden, outputs)) return false;
    current_ = -1;
    server_.projection_.work(outputs, thread_, [&](int item) { project(item); });
    return server_.projection_.done(outputs);
  }

 private:
  /** The misses of one expert. */
  struct Group {
    int expert;
    Range misses;
    uint8_t* block;
  };

  /** Every thread finds the same addresses, since these tables change only between rounds. */
  void findBlocks() {
    const HostTiers& tiers = server_.tiers_;
    for (SpareBuffers& pool : std::span(tiers.spares, tiers.pools)) {
      if (pool.block_bytes == bank_->block_bytes) spares_ = &pool;
    }
    const int first = spares_ ? spares_->taken : 0, offered = spares_ ? spares_->offered : 0;
    for (int i = 0; i < experts_; ++i) {
      Group& group = groups_[i];
      group.block = reinterpret_cast<uint8_t*>(tiers.host_table[bank_->first_block + group.expert]);
      if (group.block) continue;
      group.block = first + spares_taken_ < offered
                        ? reinterpret_cast<uint8_t*>(spares_->buffers[first + spares_taken_++])
                        : rowOf(tiers.overflow, in_file_count_, bank_->block_bytes);
      in_file_[in_file_count_++] = i;
    }
  }

  /** An item is one of an expert's three matrices. Tells whether the round is still open. */
  bool readFromFile() {
    const Tally reads = tally(round_, 3 * in_file_count_);
    server_.reading_.work(reads, thread_, [&](int item) {
      const ExpertPart* parts[] = {&bank_->gate, &bank_->up, &bank_->down};
      readPart(groups_[in_file_[item / 3]], *parts[item % 3]);
    });
    for (Backoff backoff; !server_.reading_.done(reads); backoff.pause()) {
      if (server_.round_.load() != round_) return false;
    }
    read_time_ = Clock::now() - start_;
    return true;
  }

  void readPart(const Group& group, const ExpertPart& part) {
    const auto copy = reinterpret_cast<CopyFunction>(server_.tiers_.copy_function);
    const Matrix& matrix = part.matrix;
    const char* failure =
        copy(group.block + part.offset, matrix.data + group.expert * part.file_stride,
             size_t{1} * matrix.rows * matrix.row_bytes);
    if (!failure) return;
    const std::lock_guard lock(server_.failure_mutex_);
    server_.failure_ = failure;
  }

  Expert locate(int group) const {
    const auto block = reinterpret_cast<uint64_t>(groups_[group].block);
    return locateExpert(*bank_, groups_[group].expert, block);
  }

  void activate(int item) {
    const int group = item / hidden_items_;
    const Range rows = pieceOf(bank_->gate.matrix.rows, kHiddenRows, item % hidden_items_);
    const Range misses = groups_[group].misses;
    if (std::exchange(current_, group) != group) {
      expert_ = locate(group);
      for (const Matrix* matrix : {&expert_.gate, &expert_.up}) {
        prefetch(rowOf(matrix->data, rows.begin, matrix->row_bytes), kPrefetchDistance);
      }
      for (int i = 0; i < misses.size(); ++i) prepareInput(i, misses.begin + i);
    }
    const size_t count = misses.size();
    server_.kernels_.activate(expert_, rows, {uses_, count}, {up_uses_, count}, Order::kWide);
  }

  void prepareInput(int use, int miss) {
    const int token = routes_[miss] / used_;
    const bool alike = expert_.gate.format == expert_.up.format;
    uint8_t* gate = rowOf(workspace_.gate_inputs, token, server_.input_bytes_);
    uint8_t* up = alike ? gate : rowOf(workspace_.up_inputs, token, server_.input_bytes_);
    if (!std::exchange(prepared_[token], true)) {
      const float* x = rowOf(server_.hand_off_.inputs, token, expert_.gate.columns);
      prefetch(x, expert_.gate.columns * sizeof(float));
      server_.kernels_.prepare(expert_.gate, x, gate);
      if (!alike) server_.kernels_.prepare(expert_.up, x, up);
    }
    uses_[use] = {gate, rowOf(server_.hidden_, miss, server_.hidden_width_)};
    up_uses_[use] = {up, rowOf(workspace_.ups, use, server_.hidden_width_)};
  }

  /** Waits for the hidden layers, and meanwhile fetches the rows that this thread takes next. */
  bool await(Tally hidden, Tally outputs) {
    Range ahead = server_.projection_.share(outputs.count, thread_);
    size_t fetched = 0;
    for (Backoff backoff; !server_.activation_.done(hidden);) {
      if (server_.round_.load() != round_) return false;
      if (ahead.size() == 0) {
        backoff.pause();
        continue;
      }
      const Matrix down = locate(ahead.begin / output_items_).down;
      const int row = ahead.begin % output_items_ * kOutputRows;
      prefetch(rowOf(down.data, row, down.row_bytes) + fetched, kPrefetchBytes);
      fetched += kPrefetchBytes;
      if (fetched >= size_t{kOutputRows} * down.row_bytes) fetched = 0, ++ahead.begin;
    }
    return true;
  }

  void project(int item) {
    const int group = item / output_items_;
    const Range rows = pieceOf(bank_->down.matrix.rows, kOutputRows, item % output_items_);
    const Range misses = groups_[group].misses;
    if (std::exchange(current_, group) != group) {
      expert_ = locate(group);
      prefetch(rowOf(expert_.down.data, rows.begin, expert_.down.row_bytes), kPrefetchDistance);
      for (int i = 0; i < misses.size(); ++i) prepareHidden(i, misses.begin + i);
    }
    server_.kernels_.multiply(expert_.down, rows, {uses_, static_cast<size_t>(misses.size())},
                              Order::kWide);
  }

  void prepareHidden(int use, int miss) {
    uint8_t* input = rowOf(workspace_.down_inputs, use, server_.input_bytes_);
    const float* hidden = rowOf(server_.hidden_, miss, server_.hidden_width_);
    server_.kernels_.prepare(expert_.down, hidden, input);
    uses_[use] = {input, rowOf(server_.hand_off_.outputs, routes_[miss], expert_.down.rows)};
  }

  MissServer& server_;
  const Workspace& workspace_;
  const int thread_;
  const uint64_t round_;
  const Clock::time_point start_ = Clock::now();
  Microseconds read_time_{0};

  const ExpertBank* bank_ = nullptr;
  int used_ = 0;
  int routes_count_ = 0;
  int experts_ = 0;
  int hidden_items_ = 0;  // of one expert
  int output_items_ = 0;
  int routes_[kMaxRoutes];
  Group groups_[kMaxRoutes];
  bool prepared_[kMaxWindow] = {};

  int in_file_[kMaxRoutes];  // the groups to read; the first `spares_taken_` go to spare buffers
  int in_file_count_ = 0;
  int spares_taken_ = 0;
  SpareBuffers* spares_ = nullptr;

  int current_ = -1;  // the group that the next three describe
  Expert expert_;
  Use uses_[kMaxWindow];
  Use up_uses_[kMaxWindow];
};

MissServer::MissServer(const Kernels& kernels, int threads, HandOff hand_off,
                       std::vector<ExpertBank> banks, HostTiers tiers)
    : kernels_(kernels),
      hand_off_(hand_off),
      banks_(std::move(banks)),
      tiers_(tiers),
      workspaces_(threads),
      reading_(threads),
      activation_(threads),
      projection_(threads) {
  for (const ExpertBank& bank : banks_) {
    check(bank);
    hidden_width_ = std::max(hidden_width_, roundUp(bank.gate.matrix.rows, kLine / sizeof(float)));
    input_bytes_ = std::max({input_bytes_, inputBytes(bank.gate.matrix), inputBytes(bank.up.matrix),
                             inputBytes(bank.down.matrix)});
  }
  hidden_ = memory_.take<float>(kMaxRoutes, hidden_width_);
  for (Workspace& workspace : workspaces_) {
    workspace.gate_inputs = memory_.take<uint8_t>(kMaxWindow, input_bytes_);
    workspace.up_inputs = memory_.take<uint8_t>(kMaxWindow, input_bytes_);
    workspace.down_inputs = memory_.take<uint8_t>(kMaxWindow, input_bytes_);
    workspace.ups = memory_.take<float>(kMaxWindow, hidden_width_);
  }
}

template <class Body>
bool MissServer::close(uint64_t round, Body&& body) {
  uint64_t expected = round;
  if (round_.load() != round || !round_.compare_exchange_strong(expected, round + 1)) return false;
  body();
  round_.store(round + 2);
  return true;
}

bool MissServer::poll(int thread) {
  Mailbox& mailbox = *hand_off_.mailbox;
  const uint64_t round = round_.load();
  if (round % 2 == 0 || round == workspaces_[thread].seen) return false;
  const uint32_t ticket = std::atomic_ref(mailbox.posted).load();
  if (ticket == std::atomic_ref(mailbox.served).load()) return false;

  // The GPU replaces a request only once it is answered, so a copy is whole if its round is open.
  Request request(*this, thread, round);
  const bool valid = request.read(mailbox);
  std::atomic_thread_fence(std::memory_order_acquire);
  if (!valid || round_.load() != round) return false;

  workspaces_[thread].seen = round;
  if (!request.work()) return true;
  close(round, [&] {
    request.account(served_);
    std::atomic_ref(mailbox.served).store(ticket, std::memory_order_release);
  });
  return true;
}

Served MissServer::finish() {
  Mailbox& mailbox = *hand_off_.mailbox;
  Served total;
  const auto collect = [&] {
    total = std::exchange(served_, {});
    std::atomic_ref(mailbox.served).store(std::atomic_ref(mailbox.posted).load());
  };
  for (Backoff backoff; !close(round_.load() | 1, collect);) backoff.pause();
  const std::lock_guard lock(failure_mutex_);
  total.failure = std::exchange(failure_, {});
  return total;
}

}  // namespace moraine::cpu
