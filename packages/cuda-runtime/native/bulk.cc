#include "bulk.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>

#include "files.h"
#include "os.h"

namespace moraine::bulk {
namespace {

// Two threads never fault in the same huge page, and the slowest one holds up little.
constexpr size_t kPieceBytes = os::kHugePageBytes;
constexpr size_t kSmallestPageBytes = 4096;
// Copying less than this takes about as long as starting a thread.
constexpr size_t kBytesPerThread = size_t{1} << 20;

template <typename Work>
void for_each_index(size_t count, size_t threads, const Work& work) {
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t index = next++; index < count; index = next++) work(index);
  };
  std::vector<std::jthread> others;
  try {
    while (others.size() + 1 < std::min(threads, count)) others.emplace_back(take_turns);
  } catch (const std::system_error&) {
    // At the system's limit of threads, those that started do all the work.
  }
  take_turns();
}

}  // namespace

void copy(const std::vector<Copy>& copies, size_t threads, bool background) {
  std::vector<Copy> pieces;
  size_t total = 0;
  for (const auto& [target, source, bytes] : copies) {
    total += bytes;
    for (size_t at = 0; at < bytes; at += kPieceBytes) {
      pieces.push_back({target + at, source + at, std::min(kPieceBytes, bytes - at)});
    }
  }

  std::atomic_flag failed;
  std::exception_ptr failure;
  for_each_index(pieces.size(), std::min(threads, total / kBytesPerThread), [&](size_t index) {
    if (failed.test()) return;
    if (background) files::yield_to_urgent_copies();
    try {
      files::copy(pieces[index].target, pieces[index].source, pieces[index].bytes);
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

void touch(std::span<char> range, size_t threads) {
  for_each_index((range.size() + kPieceBytes - 1) / kPieceBytes, threads, [&](size_t index) {
    volatile char* bytes = range.data();
    const size_t end = std::min((index + 1) * kPieceBytes, range.size());
    for (size_t at = index * kPieceBytes; at < end; at += kSmallestPageBytes) bytes[at] = 0;
  });
}

}  // namespace moraine::bulk
