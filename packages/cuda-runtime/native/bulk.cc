#include "bulk.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <stdexcept>
#include <system_error>
#include <thread>

#include "os.h"

namespace moraine::bulk {
namespace {

// Two threads never fault in the same huge page, and the slowest one holds up little.
constexpr size_t kPieceBytes = os::kHugePageBytes;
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

void copy(const std::vector<Copy>& copies, size_t threads) {
  std::vector<Copy> pieces;
  size_t total = 0;
  for (const auto& [target, source, bytes, from_file] : copies) {
    total += bytes;
    for (size_t at = 0; at < bytes; at += kPieceBytes) {
      pieces.push_back({target + at, source + at, std::min(kPieceBytes, bytes - at), from_file});
    }
  }

  std::atomic<bool> unreadable = false;
  for_each_index(pieces.size(), std::min(threads, total / kBytesPerThread), [&](size_t index) {
    const auto& [target, source, bytes, from_file] = pieces[index];
    if (from_file && !os::populate({source, bytes})) {
      unreadable = true;
    } else {
      std::memcpy(target, source, bytes);
    }
  });
  if (unreadable)
    throw std::runtime_error("Cannot read a mapped file: it shrank, or its disk failed");
}

void touch(std::span<char> range, size_t threads) {
  for_each_index((range.size() + kPieceBytes - 1) / kPieceBytes, threads, [&](size_t index) {
    const auto rest = range.subspan(index * kPieceBytes);
    os::touch(rest.first(std::min(kPieceBytes, rest.size())));
  });
}

}  // namespace moraine::bulk
