#include "file_reads.h"

#include <cstring>
#include <span>
#include <stdexcept>
#include <thread>

namespace moraine::cpu {
namespace {

/** Reading through a gap of this size costs less than another request to the disk. */
constexpr size_t kLongestGap = 8 * 1024;
constexpr size_t kLongestRequest = 256 * 1024;
/** An SSD reaches its rate of small reads only with about this many in flight. */
constexpr size_t kQueueDepth = 32;
/** For fewer requests, starting that many threads takes longer than it saves. */
constexpr size_t kManyRequests = 16 * kQueueDepth;

/** Neighbours in the file, which are read in one go. */
struct DiskRequest {
  std::span<const FileRead> reads;
  size_t bytes;

  const uint8_t* source() const { return reads.front().source; }

  void run(CopyFunction copy) const {
    std::vector<uint8_t> all(bytes);
    if (const char* failure = copy(all.data(), source(), bytes)) throw std::runtime_error(failure);
    for (const FileRead& read : reads) {
      memcpy(read.target, all.data() + (read.source - source()), read.bytes);
    }
  }
};

std::vector<DiskRequest> joinNeighbours(std::span<const FileRead> sorted) {
  std::vector<DiskRequest> requests;
  for (const FileRead& read : sorted) {
    DiskRequest* last = requests.empty() ? nullptr : &requests.back();
    const size_t start = last ? read.source - last->source() : 0;
    if (last && start <= last->bytes + kLongestGap && start + read.bytes <= kLongestRequest) {
      *last = {{last->reads.data(), &read + 1}, std::max(last->bytes, start + read.bytes)};
    } else {
      requests.push_back({{&read, 1}, read.bytes});
    }
  }
  return requests;
}

void runOnOwnThreads(std::span<const DiskRequest> requests, CopyFunction copy) {
  std::atomic<size_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  const auto takeTurns = [&] {
    try {
      for (size_t i; !failed.test() && (i = next++) < requests.size();) requests[i].run(copy);
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  std::vector<std::jthread> threads;
  while (threads.size() < kQueueDepth) threads.emplace_back(takeTurns);
  for (std::jthread& thread : threads) thread.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

void readScattered(std::vector<FileRead> reads, CopyFunction copy, Team& team) {
  std::ranges::sort(reads, {}, &FileRead::source);
  const std::vector<DiskRequest> requests = joinNeighbours(reads);
  if (requests.size() >= kManyRequests) return runOnOwnThreads(requests, copy);
  team.split(requests.size(), 1, [&](Range one, Scratch&) { requests[one.begin].run(copy); });
}

}  // namespace moraine::cpu
