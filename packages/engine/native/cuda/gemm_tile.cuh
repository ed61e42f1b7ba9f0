// A block's product of 128 tokens with 128 rows, in BF16 on tensor cores, summed in F32. Each of
// its four warps takes a quarter.
#pragma once

#include "mma.cuh"

namespace moraine {

constexpr int kGemmThreads = 128;

class GemmTile {
 public:
  /**
   * Multiplies `count` columns. tokenAt(i) and rowAt(i) point at the first of them, also for an i
   * past the last token or row.
   */
  template <class TokenAt, class RowAt>
  SHARED GemmTile(int count, TokenAt tokenAt, RowAt rowAt) {
    const Source tokens(tokenAt), rows(rowAt);
    Stage* stages = dynamicShared<Stage>();
    const auto load = [&](int step) {
      if (step * kDepth < count) {
        tokens.load(stages[step % kStages].tokens, step * kDepth, count);
        rows.load(stages[step % kStages].rows, step * kDepth, count);
      }
      closeCopyGroup();
    };
    for (int step = 0; step < kStages - 1; ++step) load(step);
    for (int step = 0; step * kDepth < count; ++step) {
      awaitCopyGroups<kStages - 2>();
      load(step + kStages - 1);
      multiply(stages[step % kStages]);
    }
  }

  /** A lane has the sums of eight tokens, each with eight pairs of neighbouring rows. */
  static SHARED int token(int i) { return firstToken() + 8 * i + mmaGroup(); }
  static SHARED int row(int j) { return firstRow() + 8 * j + 2 * mmaPlace(); }
  SHARED float2 pair(int i, int j) const {
    return {sums_[i / 2][j][i % 2 * 2], sums_[i / 2][j][i % 2 * 2 + 1]};
  }

  /** All sums, [token][row], by way of the shared memory. */
  SHARED const auto& share() const {
    auto& all = *dynamicShared<float[kTileSide][kTileSide + 8]>();
    static_assert(sizeof(all) <= kGemmBytes);
    __syncthreads();
    UNROLL for (int i = 0; i < 64; ++i) {
      *reinterpret_cast<float2*>(&all[token(i / 8)][row(i % 8)]) = pair(i / 8, i % 8);
    }
    __syncthreads();
    return all;
  }

 private:
  static constexpr int kDepth = 64;
  static constexpr int kStages = 3;

  using Operand = Panel<kTileSide, kDepth / 8>;
  struct Stage {
    Operand tokens;
    Operand rows;
  };
  static_assert(kStages * sizeof(Stage) == kGemmBytes);

  /** The lines of an operand that a thread helps to bring. */
  class Source {
   public:
    template <class LineAt>
    SHARED explicit Source(LineAt lineAt) {
      UNROLL for (int i = 0; i < kLines; ++i) lines_[i] = lineAt(line(i));
    }

    SHARED void load(Operand& operand, int first, int count) const {
      const int chunk = threadIdx.x % 8, column = first + 8 * chunk;
      UNROLL for (int i = 0; i < kLines; ++i) {
        copyAsync(operand.at(line(i), chunk), lines_[i] + min(column, count - 8), column < count);
      }
    }

   private:
    static constexpr int kLines = 8 * kTileSide / kGemmThreads;
    static SHARED int line(int i) { return kTileSide / kLines * i + threadIdx.x / 8; }

    const uint16_t* lines_[kLines];
  };

  static SHARED int firstToken() { return warpId() / 2 * 64; }
  static SHARED int firstRow() { return warpId() % 2 * 64; }

  SHARED void multiply(Stage& stage) {
    const int lane = laneId(), own_row = firstRow() + lane / 16 * 8 + lane % 8;
    UNROLL for (int chunk = 0; chunk < kDepth / 8; chunk += 2) {
      uint4 x[4];
      UNROLL for (int i = 0; i < 4; ++i) x[i] = stage.tokens.left(firstToken() + 16 * i, chunk);
      UNROLL for (int j = 0; j < 4; ++j) {
        const uint4 w = loadPieces(stage.rows.at(own_row + 16 * j, chunk + lane / 8 % 2));
        UNROLL for (int i = 0; i < 4; ++i) {
          mmaBf16(sums_[i][2 * j], x[i], w.x, w.y);
          mmaBf16(sums_[i][2 * j + 1], x[i], w.z, w.w);
        }
      }
    }
  }

  float sums_[4][8][4] = {};
};

SHARED const uint16_t* bf16Row(const Matrix& matrix, int row) {
  return rowOf(reinterpret_cast<const uint16_t*>(matrix.data), row, matrix.columns);
}

}  // namespace moraine
