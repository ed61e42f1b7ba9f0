#include "placement.h"

#include <utility>

namespace moraine::cpu {
namespace {

bool isSlot(uint64_t entry) { return entry != 0 && !(entry & kInHostMemory); }

/** Copies the first of the missed experts to spare slots, and points their `blocks` there. */
void fetch(const ExpertsArgs& args, Team& team, std::span<const int> missed, uint64_t* blocks) {
  const CacheView& cache = args.cache;
  const uint64_t* entries = cache.device_table + args.bank.first_block;
  Spares& spares = *cache.spares;
  const int wanted = cache.fetch_counts[std::min<size_t>(missed.size(), kMaxRoutes)];

  int* chosen = team.scratch().take<int>(missed.size());
  int count = 0;
  for (const int expert : missed) {
    if (count == wanted || spares.taken >= spares.offered) break;
    if (entries[expert] == 0) continue;
    chosen[count++] = expert;
    blocks[expert] = spares.slots[spares.taken++];
    cache.fetched[++cache.fetched[0]] = args.bank.first_block + expert;
  }
  team.each(count, args.bank.block_bytes / sizeof(float), [&](int i, Scratch&) {
    memcpy(reinterpret_cast<void*>(blocks[chosen[i]]),
           reinterpret_cast<const void*>(entries[chosen[i]] - kInHostMemory),
           args.bank.block_bytes);
  });
}

}  // namespace

const uint64_t* placeExperts(const ExpertsArgs& args, Team& team) {
  const CacheView& cache = args.cache;
  const int experts = args.bank.experts;
  uint64_t* blocks = team.scratch().take<uint64_t>(experts);
  std::fill_n(blocks, experts, 0);
  if (!cache.device_table) return blocks;

  bool* seen = team.scratch().take<bool>(experts);
  std::fill_n(seen, experts, false);
  int* missed = team.scratch().take<int>(experts);
  size_t misses = 0;
  for (const int expert : std::span(args.routes, args.tokens * args.used)) {
    if (std::exchange(seen[expert], true)) continue;
    const int block = args.bank.first_block + expert;
    if (isSlot(cache.device_table[block])) {
      blocks[expert] = cache.device_table[block];
    } else {
      blocks[expert] = cache.host_table ? cache.host_table[block] : 0;
      missed[misses++] = expert;
    }
  }
  if (cache.spares) fetch(args, team, {missed, misses}, blocks);
  return blocks;
}

}  // namespace moraine::cpu
