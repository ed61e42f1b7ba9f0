// The routed experts of a short prompt, bit for bit as the CPU computes them, so that it can take a
// share. Grid: (an expert's blocks, ExpertTiles of up to four routes).

#include "expert_rows.cuh"

namespace moraine {

constexpr int kRoutes = kShortTileRoutes;

/** Where in the order a tile's route t is: past its end, the last one again. */
SHARED int entryOf(const ExpertTile& tile, int t) { return tile.first + min(t, tile.count - 1); }

/** Makes the rounded copy. Grid: (a thread for each four entries, rows). */
KERNEL(round_rows, Activations, 256) {
  awaitInputs();
  const int row = blockIdx.y, i = 4 * threadInGrid();
  storeRounded(a, row, i, load4(rowOf(a.values, row, a.width) + min(i, a.width - 4)), i < a.width);
}

/** hidden = silu(gate · x) * (up · x), a row for each entry of the order. */
KERNEL(experts_up_short, ExpertsShortLaunch, kMostThreads, 3) {
  awaitInputs();
  const ExpertTile tile = a.tiles[blockIdx.y];
  HiddenRows<kRoutes> rows(a.routed, blockIdx.x);
  int tokens[kRoutes];
  UNROLL for (int t = 0; t < kRoutes; ++t) tokens[t] = a.order[entryOf(tile, t)] / a.op.used;
  __builtin_assume(a.x.rounded != nullptr);
  rows.stage(a.x, [&](int t) { return tokens[t]; });
  rows.load(tile.block);
  rows.await();
  rows.activate(tile.first, tile.count);
}

/** outputs[route] = down · hidden. */
KERNEL(experts_down_short, ExpertsShortLaunch, kMostThreads, 3) {
  awaitInputs();
  const ExpertTile tile = a.tiles[blockIdx.y];
  const TiledPart& down = a.routed.down;
  Rows rows(down, warpId(), blockIdx.x * warpCount() + warpId());
  rows.load(tile.block);
  float* outputs[kRoutes];
  UNROLL for (int t = 0; t < kRoutes; ++t) {
    outputs[t] = rowOf(a.outputs, a.order[entryOf(tile, t)], down.matrix.rows);
  }
  stage<kRoutes>(down, a.routed.hidden, [&](int t) { return entryOf(tile, t); });
  __syncthreads();
  rows.await();
  rows.multiply<kRoutes>([&](int t, int row, float result) {
    if (t < tile.count) outputs[t][row] = result;
  });
}

}  // namespace moraine
