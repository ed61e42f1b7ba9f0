// ProjectArgs and ProjectAddArgs for a prompt, with matrices in block formats.
// Grid: (token tiles, the row tiles of all matrices).

#include "block_product.cuh"

namespace moraine {

template <bool kPacked>
SHARED void project(const ProjectPrefillLaunch& a) {
  awaitInputs();
  int m = 0, tile = blockIdx.y;
  while (tile >= ceilDiv(a.op.matrices[m].rows, kTileSide)) {
    tile -= ceilDiv(a.op.matrices[m++].rows, kTileSide);
  }
  const Matrix& matrix = a.op.matrices[m];
  const int first_row = tile * kTileSide, first_token = blockIdx.x * kTileSide;
  const int tokens = min(kTileSide, a.op.tokens - first_token);
  const TileWork work{matrix, first_row + 64 * TileWork::half(), tokens,
                      first_token + TileWork::token(tokens)};
  TileResults results;
  if constexpr (kPacked) {
    results.addPacked(work, a.x);
  } else {
    results.addStored(matrix.format, work, a.x);
  }

  const int i = 4 * laneId(), row = first_row + i, rows = matrix.rows;
  results.forEachToken(tokens, [&](int t, const float* sums) {
    if (row >= rows) return;
    if (a.residual.streams > 0) {
      return addToResidual(a.residual, rows, first_token + t, row, load4(sums + i));
    }
    float* out = rowOf(a.op.outs[m], first_token + t, rows) + row;
    if (rows % 4 == 0) return store4(out, load4(sums + i));
    for (int k = 0; k < min(4, rows - row); ++k) out[k] = sums[i + k];
  });
}

KERNEL(project_stored, ProjectPrefillLaunch, kBlockThreads, 2) { project<false>(a); }
KERNEL(project_packed, ProjectPrefillLaunch, kBlockThreads, 2) { project<true>(a); }

}  // namespace moraine
