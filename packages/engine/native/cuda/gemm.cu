// outs[m][t, r] = row r of matrix m · x[t], in BF16 on tensor cores, summed in F32.
// Grid: (the row tiles of all matrices, token tiles, parts). A tile is 128 × 128, a quarter to a
// warp. Each part takes an equal share of the columns, and has its own outs after the last one's.

#include "mma.cuh"

namespace moraine {

constexpr int kThreads = 128;
constexpr int kTile = 128;
constexpr int kDepth = 64;
constexpr int kStages = 3;

struct Operand : Panel<kTile, kDepth / 8> {
  SHARED void load(const uint16_t* source, int rows, int columns, int depth, int end) {
    const int chunk = threadIdx.x % 8, column = depth + 8 * chunk;
    UNROLL for (int i = 0; i < kTile; i += kThreads / 8) {
      const int row = i + threadIdx.x / 8;
      const bool present = row < rows && column < end;
      copyAsync(at(row, chunk), source + (present ? row * columns + column : 0), present);
    }
  }
};

struct Stage {
  Operand x;
  Operand weights;
};

SHARED void multiplyStage(float (&sums)[4][8][4], Stage& stage) {
  const int lane = laneId(), token = warpId() / 2 * 64, row = warpId() % 2 * 64;
  UNROLL for (int chunk = 0; chunk < kDepth / 8; chunk += 2) {
    uint4 x[4];
    UNROLL for (int i = 0; i < 4; ++i) x[i] = stage.x.left(token + 16 * i, chunk);
    UNROLL for (int j = 0; j < 4; ++j) {
      const uint4 w = loadPieces(
          stage.weights.at(row + 16 * j + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
      UNROLL for (int i = 0; i < 4; ++i) {
        mmaBf16(sums[i][2 * j], x[i], w.x, w.y);
        mmaBf16(sums[i][2 * j + 1], x[i], w.z, w.w);
      }
    }
  }
}

SHARED void storeSums(const float (&sums)[4][8][4], float* out, int stride, int tokens, int rows) {
  UNROLL for (int i = 0; i < 8; ++i) {
    const int token = warpId() / 2 * 64 + 8 * i + mmaGroup();
    if (token >= tokens) break;
    UNROLL for (int j = 0; j < 8; ++j) {
      const int row = warpId() % 2 * 64 + 8 * j + 2 * mmaPlace();
      const float2 pair{sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
      float* target = rowOf(out, token, stride) + row;
      if (row + 1 < rows && stride % 2 == 0) {
        *reinterpret_cast<float2*>(target) = pair;
      } else {
        if (row < rows) target[0] = pair.x;
        if (row + 1 < rows) target[1] = pair.y;
      }
    }
  }
}

KERNEL(gemm, GemmArgs, kThreads, 2) {
  awaitInputs();
  int m = 0, tile = blockIdx.x;
  while (tile >= ceilDiv(a.matrices[m].rows, kTile)) tile -= ceilDiv(a.matrices[m++].rows, kTile);
  const Matrix matrix = a.matrices[m];
  const int first_row = tile * kTile, rows = matrix.rows - first_row;
  const int first_token = blockIdx.y * kTile, tokens = a.tokens - first_token;
  const int columns = matrix.columns, share = columns / gridDim.z, steps = ceilDiv(share, kDepth);
  const int begin = blockIdx.z * share;
  const uint16_t* x = rowOf(a.x, first_token, columns);
  const uint16_t* weights =
      rowOf(reinterpret_cast<const uint16_t*>(matrix.data), first_row, columns);

  Stage* stages = dynamicShared<Stage>();
  const auto load = [&](int step) {
    if (step < steps) {
      stages[step % kStages].x.load(x, tokens, columns, begin + step * kDepth, begin + share);
      stages[step % kStages].weights.load(weights, rows, columns, begin + step * kDepth,
                                          begin + share);
    }
    closeCopyGroup();
  };
  for (int step = 0; step < kStages - 1; ++step) load(step);
  float sums[4][8][4] = {};
  for (int step = 0; step < steps; ++step) {
    awaitCopyGroups<kStages - 2>();
    load(step + kStages - 1);
    multiplyStage(sums, stages[step % kStages]);
  }
  float* out = rowOf(a.outs[m], blockIdx.z * a.tokens + first_token, matrix.rows);
  storeSums(sums, out + first_row, matrix.rows, tokens, rows);
}

}  // namespace moraine
