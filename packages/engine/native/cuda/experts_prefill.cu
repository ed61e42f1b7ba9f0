// The routed experts of a prefill chunk. In block formats the CPU gets the same bits, so it can
// take a share. Grid: (tiles of rows, ExpertTiles).

#include "block_product.cuh"

namespace moraine {

SHARED void storeHidden(const ExpertsPrefillLaunch& a, int entry, const float* results) {
  UNROLL for (int first = 0; first < 64; first += kGroup) {
    const int i = first + laneId(), row = 64 * blockIdx.x + i;
    storeActivation(a.hidden, entry, row, silu(results[i]) * results[64 + i], row < a.hidden.width);
  }
}

SHARED void storeOutput(const ExpertsPrefillLaunch& a, int entry, const float* results) {
  const int rows = a.op.bank.down.matrix.rows, i = 4 * laneId(), row = kTileSide * blockIdx.x + i;
  if (row < rows) storeBf16(rowOf(a.outputs, a.order[entry], rows) + row, load4(results + i));
}

/**
 * hidden = silu(gate · x) * (up · x), 64 entries to a block; or outputs = down · hidden, 128 to a
 * block. They are one kernel because it has a loop for each format, and takes long to compile.
 */
template <bool kMixed>
SHARED void multiply(const ExpertsPrefillLaunch& a) {
  awaitInputs();
  const ExpertBank& bank = a.op.bank;
  const ExpertTile tile = a.tiles[blockIdx.y];
  const int half = TileWork::half(), entry = tile.first + TileWork::token(tile.count);
  const auto partOf = [&](int half) -> const ExpertPart& {
    return a.down ? bank.down : half ? bank.up : bank.gate;
  };
  TileWork work{partOf(half).matrix, 64 * int(a.down ? 2 * blockIdx.x + half : blockIdx.x),
                tile.count, a.down ? entry : a.order[entry] / a.op.used};
  work.matrix.data = tile.block + partOf(half).offset;

  TileResults results;
#pragma unroll 1
  for (int i = 0; i <= kMixed; ++i) {
    results.addStored(partOf(i).matrix.format, work, a.down ? a.hidden : a.x, !kMixed || i == half);
  }
  results.forEachToken(tile.count, [&](int t, const float* sums) {
    if (a.down) return storeOutput(a, tile.first + t, sums);
    storeHidden(a, tile.first + t, sums);
  });
}

KERNEL(experts_prefill, ExpertsPrefillLaunch, kBlockThreads, 2) { multiply<false>(a); }
/** For a gate and an up of different formats. */
KERNEL(experts_mixed, ExpertsPrefillLaunch, kBlockThreads, 2) { multiply<true>(a); }

}  // namespace moraine
