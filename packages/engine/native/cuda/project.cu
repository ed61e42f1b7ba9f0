// Matrices times the inputs of a decode window: outs[m][t, r] = row r of matrix m · x[t].
// Grid: the tiles of rows of all matrices. A block's tile travels to shared memory while the
// previous kernel still runs. It then meets the inputs, kTokens tokens at a time.

#include "row_dot.cuh"

namespace moraine {

constexpr int kThreads = 256;

template <int kTokens>
SHARED void project(const ProjectLaunch& a) {
  int m = 0;
  while (m + 1 < a.op.count && blockIdx.x >= a.tilings[m + 1].first_block) ++m;
  const Matrix matrix = a.op.matrices[m];
  const RowTiling tiling = a.tilings[m];
  const int first_row = (blockIdx.x - tiling.first_block) * tiling.block_rows;
  const int rows = min(tiling.block_rows, matrix.rows - first_row);
  const int pass_rows = kThreads / tiling.lanes, slot = threadIdx.x / tiling.lanes;
  const bool leads = threadIdx.x == slot * tiling.lanes;
  const StagedInput input{dynamicShared(), matrix.columns, isFloatFormat(matrix.format)};
  const DenseLoader loader;
  const uint8_t* tile =
      loader.load(input.end(kTokens), rowOf(matrix, first_row), rows * matrix.row_bytes);
  loader.close();
  float* const out = a.op.outs[m];
  awaitInputs();

  for (int first = 0; first < a.op.tokens; first += kTokens) {
    const int tokens = min(kTokens, a.op.tokens - first);
    if (first > 0) __syncthreads();
    input.stage<kTokens>(tokens, [&](int t, int column) {
      return load4(rowOf(a.op.x, first + t, matrix.columns) + column);
    });
    loader.await();
    for (int row = slot; __any_sync(kAllLanes, row < rows); row += pass_rows) {
      float results[kTokens];
      rowDot(results, matrix.format, tile + min(row, rows - 1) * matrix.row_bytes, tiling.lanes,
             input);
      UNROLL for (int t = 0; t < kTokens; ++t) {
        if (!leads || row >= rows || t >= tokens) break;
        if (out) {
          rowOf(out, first + t, matrix.rows)[first_row + row] = results[t];
        } else {
          addToResidual(a.residual, matrix.rows, first + t, first_row + row, results[t]);
        }
      }
    }
  }
}

KERNEL(project_1, ProjectLaunch, kThreads, 4) { project<1>(a); }
KERNEL(project_4, ProjectLaunch, kThreads, 3) { project<4>(a); }

}  // namespace moraine
