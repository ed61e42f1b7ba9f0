// Matrices times the inputs of a decode window: outs[m][t, r] = row r of matrix m · x[t].
// Grid: (the blocks of all matrices, tiles of kTokens tokens). A block rounds the inputs once and
// then takes its rows in passes. Its first weights travel to L2 while the previous kernel runs.

#include "row_dot.cuh"

namespace moraine {

constexpr int kThreads = 256;
constexpr int kPassesAhead = 3;

template <int kTokens>
SHARED void project(const ProjectLaunch& a) {
  int m = 0;
  while (m + 1 < a.op.count && blockIdx.x >= a.tilings[m + 1].first_block) ++m;
  const Matrix matrix = a.op.matrices[m];
  const RowTiling tiling = a.tilings[m];
  const int pass_rows = kThreads / tiling.lanes;
  const int begin = (blockIdx.x - tiling.first_block) * tiling.block_rows;
  const int end = min(begin + tiling.block_rows, matrix.rows);
  const auto prefetchPasses = [&](int row, int passes) {
    if (threadIdx.x > 0 || row >= end) return;
    prefetch(rowOf(matrix, row), min(passes * pass_rows, end - row) * matrix.row_bytes);
  };
  prefetchPasses(begin, kPassesAhead);
  awaitInputs();

  const int first_token = blockIdx.y * kTokens;
  const int tokens = min(kTokens, a.op.tokens - first_token);
  const StagedInput input{dynamicShared(), matrix.columns, isFloatFormat(matrix.format)};
  input.stage(tokens, [&](int t, int column) {
    return load4(rowOf(a.op.x, first_token + t, matrix.columns) + column);
  });
  __syncthreads();

  for (int pass = begin; pass < end; pass += pass_rows) {
    prefetchPasses(pass + kPassesAhead * pass_rows, 1);
    const int row = pass + threadIdx.x / tiling.lanes;
    float results[kTokens];
    rowDot(results, matrix.format, rowOf(matrix, min(row, end - 1)), tiling.lanes, input);
    if (row >= end || threadIdx.x % tiling.lanes != 0) continue;
    UNROLL for (int t = 0; t < kTokens; ++t) {
      if (t >= tokens) break;
      if (a.residual.data) {
        addToResidual(a.residual, matrix.rows, first_token + t, row, results[t]);
      } else {
        rowOf(a.op.outs[m], first_token + t, matrix.rows)[row] = results[t];
      }
    }
  }
}

KERNEL(project_1, ProjectLaunch, kThreads, 4) { project<1>(a); }
KERNEL(project_4, ProjectLaunch, kThreads, 3) { project<4>(a); }

}  // namespace moraine
