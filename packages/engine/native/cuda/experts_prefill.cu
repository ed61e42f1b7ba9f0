// The routed experts of a prefill chunk. In block formats the CPU gets the same bits, so it can
// take a share. Grid: (tiles of rows, ExpertTiles).

#include "block_product.cuh"

namespace moraine {

/** hidden = silu(gate · x) * (up · x), 64 entries to a block. */
KERNEL(experts_up_prefill, ExpertsPrefillLaunch, kBlockThreads, 2) {
  awaitInputs();
  const ExpertBank& bank = a.op.bank;
  const ExpertTile tile = a.tiles[blockIdx.y];
  const int first_row = 64 * blockIdx.x;
  const auto halfOf = [&](int half) {
    const ExpertPart& part = half ? bank.up : bank.gate;
    return HalfTile{part.matrix, tile.block + part.offset, first_row};
  };
  TileSums sums = {};
  multiplyTile(sums, halfOf, a.x, tile.count,
               [&](int t) { return a.order[tile.first + t] / a.op.used; });
  forEachToken(sums, tile.count, [&](int t, const float* results) {
    UNROLL for (int first = 0; first < 64; first += kGroup) {
      const int i = first + laneId();
      storeActivation(a.hidden, tile.first + t, first_row + i, silu(results[i]) * results[64 + i],
                      first_row + i < a.hidden.width);
    }
  });
}

/** outputs = down · hidden, 128 entries to a block. */
KERNEL(experts_down_prefill, ExpertsPrefillLaunch, kBlockThreads, 2) {
  awaitInputs();
  const ExpertPart& down = a.op.bank.down;
  const ExpertTile tile = a.tiles[blockIdx.y];
  const int first_row = kTileSide * blockIdx.x, rows = down.matrix.rows, i = 4 * laneId();
  const auto halfOf = [&](int half) {
    return HalfTile{down.matrix, tile.block + down.offset, first_row + 64 * half};
  };
  TileSums sums = {};
  multiplyTile(sums, halfOf, a.hidden, tile.count, [&](int t) { return tile.first + t; });
  forEachToken(sums, tile.count, [&](int t, const float* results) {
    if (first_row + i >= rows) return;
    storeBf16(rowOf(a.outputs, a.order[tile.first + t], rows) + first_row + i, load4(results + i));
  });
}

}  // namespace moraine
