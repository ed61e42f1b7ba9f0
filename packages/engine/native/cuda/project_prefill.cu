// ProjectArgs and ProjectAddArgs for a prompt, with matrices in block formats.
// Grid: (token tiles, the row tiles of all matrices).

#include "block_product.cuh"

namespace moraine {

KERNEL(project_prefill, ProjectPrefillLaunch, kBlockThreads, 2) {
  awaitInputs();
  int m = 0, tile = blockIdx.y;
  while (tile >= ceilDiv(a.op.matrices[m].rows, kTileSide)) {
    tile -= ceilDiv(a.op.matrices[m++].rows, kTileSide);
  }
  const Matrix& matrix = a.op.matrices[m];
  const int first_row = tile * kTileSide, first_token = blockIdx.x * kTileSide;
  const int tokens = min(kTileSide, a.op.tokens - first_token);
  TileSums sums = {};
  multiplyTile(
      sums, [&](int half) { return HalfTile{matrix, matrix.data, first_row + 64 * half}; }, a.x,
      tokens, [&](int t) { return first_token + t; });

  const int i = 4 * laneId(), row = first_row + i, rows = matrix.rows;
  forEachToken(sums, tokens, [&](int t, const float* results) {
    if (row >= rows) return;
    if (a.residual.streams > 0) {
      return addToResidual(a.residual, rows, first_token + t, row, load4(results + i));
    }
    float* out = rowOf(a.op.outs[m], first_token + t, rows) + row;
    if (rows % 4 == 0) return store4(out, load4(results + i));
    for (int k = 0; k < min(4, rows - row); ++k) out[k] = results[i + k];
  });
}

}  // namespace moraine
