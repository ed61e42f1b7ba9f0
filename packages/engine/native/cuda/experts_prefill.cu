// The routed experts of a prefill chunk. In block formats the CPU gets the same bits, so it can
// take a share. Grid: (tiles of rows, ExpertTiles).

#include "block_product.cuh"

namespace moraine {

SHARED void storeHidden(const ExpertsPrefillLaunch& a, int entry, const float* sums, bool present) {
  const int i = laneId() % kTokenLanes * 4, row = 64 * blockIdx.x + i;
  const auto [x, y, z, w] = load4(sums + i);
  const float4 hidden = float4{silu(x), silu(y), silu(z), silu(w)} * load4(sums + 64 + i);
  storeActivation(a.hidden, entry, row, hidden, present && row < a.hidden.width);
}

SHARED void storeOutput(const ExpertsPrefillLaunch& a, int route, const float* sums, bool present) {
  const int rows = a.op.bank.down.matrix.rows;
  UNROLL for (int first = 0; first < kTileSide; first += 4 * kTokenLanes) {
    const int i = first + laneId() % kTokenLanes * 4, row = kTileSide * blockIdx.x + i;
    if (present && row < rows) storeBf16(rowOf(a.outputs, route, rows) + row, load4(sums + i));
  }
}

/**
 * hidden = silu(gate · x) * (up · x), 64 entries to a block; or outputs = down · hidden, 128 to a
 * block. They are one kernel because it has a loop for each format, and takes long to compile.
 */
KERNEL(experts_prefill, ExpertsPrefillLaunch, kBlockThreads, 2) {
  awaitInputs();
  const ExpertBank& bank = a.op.bank;
  const ExpertTile tile = a.tiles[blockIdx.y];
  const int half = warpId() / 2;
  const auto partOf = [&](int half) -> const ExpertPart& {
    return a.down ? bank.down : half ? bank.up : bank.gate;
  };
  const auto inputOf = [&](int t) {
    return a.down ? tile.first + t : a.order[tile.first + t] / a.op.used;
  };
  const int first_row = a.down ? kTileSide * blockIdx.x + kWarpRows * warpId()
                               : 64 * blockIdx.x + kWarpRows * (warpId() % 2);
  TileWork work{partOf(half).matrix, first_row, {tile.count, inputOf}};
  work.matrix.data = tile.block + partOf(half).offset;

  TileResults<true> results;
  const int route = a.order[tile.first + results.laneToken(tile.count)];
  // A gate and an up of different formats take turns.
  const bool mixed = partOf(0).matrix.format != partOf(1).matrix.format;
#pragma unroll 1
  for (int i = 0; i <= mixed; ++i) {
    const bool active = __any_sync(kAllLanes, !mixed || i == half);
    withFormat(partOf(i).matrix.format, [&]<class Format>(Format) {
      results.addStored<Format>(work, a.down ? a.hidden : a.x, active);
    });
  }
  results.forEachToken(tile.count, [&](int t, const float* sums) {
    if (a.down) return storeOutput(a, results.lookedUp(route, t), sums, t < tile.count);
    storeHidden(a, tile.first + t, sums, t < tile.count);
  });
}

}  // namespace moraine
