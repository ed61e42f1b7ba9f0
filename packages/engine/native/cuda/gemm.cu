// outs[m][t, r] = row r of matrix m · x[t], in BF16.
// Grid: (tiles of rows, tiles of tokens, parts). The matrices share their tiles, each from a
// multiple of eight rows on. Each part takes an equal share of the columns, and has its own outs
// after the last one's.

#include "gemm_tile.cuh"

namespace moraine {

/** Whose a row of the block's tile is. It may lie past the end of that matrix. */
struct OwnRow {
  int matrix = 0;
  int row;

  SHARED OwnRow(const GemmArgs& a, int in_tile) : row(kTileSide * blockIdx.x + in_tile) {
    UNROLL for (int m = 0; m + 1 < kMaxProjections; ++m) {
      const int rows = roundedUp(a.matrices[m].rows);
      if (m == matrix && row >= rows && a.matrices[m + 1].rows > 0) row -= rows, ++matrix;
    }
  }

  static SHARED int roundedUp(int rows) { return (rows + 7) & ~7; }
};

KERNEL(gemm, GemmArgs, kGemmThreads, 2) {
  awaitInputs();
  const int columns = a.matrices[0].columns, share = columns / gridDim.z;
  const int first_token = blockIdx.y * kTileSide, first_column = blockIdx.z * share;
  const GemmTile tile(
      share,
      [&](int t) { return rowOf(a.x, min(first_token + t, a.tokens - 1), columns) + first_column; },
      [&](int r) {
        const auto [m, row] = OwnRow(a, r);
        return bf16Row(a.matrices[m], min(row, a.matrices[m].rows - 1)) + first_column;
      });

  UNROLL for (int j = 0; j < 8; ++j) {
    const auto [m, row] = OwnRow(a, tile.row(j));
    const int rows = a.matrices[m].rows;
    float* out = rowOf(a.outs[m], blockIdx.z * a.tokens + first_token, rows) + row;
    UNROLL for (int i = 0; i < 8; ++i) {
      if (row >= rows || first_token + tile.token(i) >= a.tokens) break;
      const float2 pair = tile.pair(i, j);
      float* target = out + tile.token(i) * rows;
      if (rows % 2 == 0) {
        *reinterpret_cast<float2*>(target) = pair;
      } else {
        target[0] = pair.x;
        if (row + 1 < rows) target[1] = pair.y;
      }
    }
  }
}

}  // namespace moraine
