#include "indexer.h"

#include <numeric>

#include "rope.h"
#include "vector_cache.h"

namespace moraine::cpu::MORAINE_SET {
namespace {

/** [tokens, blocks], in the leader's scratch memory. */
const float* scoreBlocks(const AttentionArgs& args, Team& team, Range tokens, int blocks) {
  const Indexer& indexer = args.indexer;
  const int width = indexer.width, stride = VectorTile::strideOf(width);
  const int heads = indexer.heads, count = tokens.size() * heads;
  float* scores = team.scratch().take<float>(tokens.size(), blocks);
  float* queries = team.scratch().take<float>(count, stride);
  std::fill_n(queries, count * stride, 0.0f);

  team.each(tokens.size(), heads * width, [&](int i, Scratch& scratch) {
    const int t = tokens.begin + i;
    const Rotation rotation(args.rope, coordinatesOf(args.places[t]), scratch);
    for (int head = 0; head < heads; ++head) {
      rotation.apply(rowOf(queries, i * heads + head, stride),
                     rowOf(indexer.q, t * heads + head, width), indexer.q_norm, width,
                     args.epsilon);
    }
  });

  constexpr int kTile = VectorTile::kVectors;
  team.split(blocks, 8 * kTile, [&](Range range, Scratch& scratch) {
    VectorTile tile(scratch, width);
    float* products = scratch.take<float>(count, kTile);
    const std::span<Use> uses = scratch.list<Use>(count);
    for (int i = 0; i < count; ++i) {
      uses[i] = {reinterpret_cast<uint8_t*>(rowOf(queries, i, stride)), rowOf(products, i, kTile)};
    }
    for (int first = range.begin; first < range.end; first += kTile) {
      const Range part{first, std::min(first + kTile, range.end)};
      tile.read(indexer.keys, part, range.end,
                [&](int block) { return blockKeyAt(indexer, args.places->first_page, block); });
      tile.score(uses);
      for (int i = 0; i < count; ++i) {
        float* sums = rowOf(scores, i / heads, blocks) + first;
        if (i % heads == 0) std::fill_n(sums, part.size(), 0.0f);
        const auto add = [](Floats sum, Floats product) { return sum + larger(product, Floats{}); };
        map(sums, part.size(), add, sums, uses[i].out);
      }
    }
  });
  return scores;
}

/** Writes the positions of the best of the blocks that `seen` positions fill, then of the tail. */
int choose(int* positions, const Indexer& indexer, const float* scores, int seen,
           Scratch& scratch) {
  const std::span<int> blocks = scratch.list<int>(seen / indexer.ratio);
  const auto cut = blocks.begin() + indexer.budget;
  std::iota(blocks.begin(), blocks.end(), 0);
  std::nth_element(blocks.begin(), cut, blocks.end(), [&](int a, int b) {
    return scores[a] != scores[b] ? scores[a] > scores[b] : a < b;
  });
  std::sort(blocks.begin(), cut);
  *cut = blocks.size();  // the tail
  const int count = indexer.budget * indexer.ratio + seen % indexer.ratio;
  for (int i = 0; i < count; ++i) {
    positions[i] = blocks[i / indexer.ratio] * indexer.ratio + i % indexer.ratio;
  }
  return count;
}

}  // namespace

void storeBlockKeys(const AttentionArgs& args, Team& team) {
  const Indexer& indexer = args.indexer;
  const int position = args.places->position, ratio = indexer.ratio, width = indexer.width;
  if (ratio == 0) return;
  const History history = ownHistory(indexer.history, *args.places);
  const Range blocks{position / ratio, (position + args.tokens) / ratio};
  team.each(blocks.size(), 4 * ratio * width, [&](int i, Scratch& scratch) {
    const int block = blocks.begin + i;
    float* key = scratch.take<float>(width);
    std::fill_n(key, width, 0.0f);
    for (int p = block * ratio; p < (block + 1) * ratio; ++p) {
      addScaled(key, rowAt(indexer.k, history, width, position, p - position), 1.0f, width);
    }
    scale(key, key, 1.0f / ratio, width);
    const Place& last = args.places[(block + 1) * ratio - 1 - position];
    Rotation(args.rope, blockCoordinatesOf(last, ratio), scratch)
        .apply(key, key, indexer.k_norm, width, args.epsilon);
    writeVector(indexer.keys, blockKeyAt(indexer, args.places->first_page, block), key, width);
  });
  remember(history, indexer.k, width, position, args.tokens);
}

std::span<const Selection> select(const AttentionArgs& args, Team& team, Range tokens) {
  const Indexer& indexer = args.indexer;
  const std::span<Selection> selections = team.scratch().list<Selection>(tokens.size());
  for (int i = 0; i < tokens.size(); ++i) {
    selections[i] = {nullptr, args.places->position + tokens.begin + i + 1};
  }
  const int blocks = indexer.ratio ? selections.back().count / indexer.ratio : 0;
  if (indexer.ratio == 0 || blocks <= indexer.budget) return selections;

  const int most = (indexer.budget + 1) * indexer.ratio;
  int* lists = team.scratch().take<int>(tokens.size(), most);
  const float* scores = scoreBlocks(args, team, tokens, blocks);
  team.each(tokens.size(), 16 * blocks, [&](int i, Scratch& scratch) {
    const int seen = selections[i].count;
    if (seen / indexer.ratio <= indexer.budget) return;
    int* positions = rowOf(lists, i, most);
    selections[i] = {positions,
                     choose(positions, indexer, rowOf(scores, i, blocks), seen, scratch)};
  });
  return selections;
}

}  // namespace moraine::cpu::MORAINE_SET
