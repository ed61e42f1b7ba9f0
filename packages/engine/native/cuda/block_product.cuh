// A prompt's products with stored weights: a block multiplies 128 rows with up to 128 tokens.
// Block formats go through integer tensor cores, in the serial order of exact.h, and floats in
// BF16.
//
// In each step the block decodes 128 bytes of every row into shared memory. A warp multiplies 32
// rows, half of which it has decoded, with every second group of eight tokens.
#pragma once

#include "block_step.cuh"

namespace moraine {

constexpr int kBlockThreads = 2 * kTileSide;

/** Of eight tokens each, to a warp. */
constexpr int kTokenGroups = kTileSide / 16;

using TileSums = float[2][kTokenGroups][4];

SHARED unsigned firstRowOfWarp() { return threadIdx.x / 32 % 4 * 32; }
SHARED unsigned firstDecodedRow() { return firstRowOfWarp() + threadIdx.x / 128 * kStripRows; }
SHARED unsigned firstTokenOf(int n) { return 16 * n + threadIdx.x / 128 * 8; }

/** What a thread knows of its block's tile. */
struct TileWork {
  /** Of the warp's half of the rows. The halves may be of different matrices. */
  Matrix matrix;
  int first_row;  // of that half
  int tokens;
  int input_row;  // of token threadIdx.x / 2, or of the last one

  static SHARED int half() { return firstRowOfWarp() / 64; }
  static SHARED int token(int tokens) { return min(static_cast<int>(threadIdx.x / 2), tokens - 1); }

  SHARED int firstOwnRow() const { return first_row + firstDecodedRow() % 64; }
  SHARED bool bringsInputs() const { return 16 * warpId() < tokens; }
};

template <class Format, int kBytes>
SHARED void multiplyCodes(TileSums& sums, Step<Format, kBytes>& step, InputPanel& inputs,
                          int tokens) {
  constexpr bool kByRuns = kScalesRuns<Format>, kWithMin = Format::kHasMin;
  const int groups = ceilDiv(tokens - firstTokenOf(0), 16);
#pragma unroll 1
  for (int half = 0; half < 2; ++half) {
    uint4 weights[2][2];
    float4 scales[4], mins[4];
    UNROLL for (int i = 0; i < 4; ++i) {
      weights[i / 2][i % 2] =
          step.weights.left(firstRowOfWarp() + i / 2 * 16, 4 * half + i % 2 * 2);
      scales[i] = step.scales[half][firstRowOfWarp() + 8 * i + mmaGroup()];
      if (kWithMin) mins[i] = step.mins[half][firstRowOfWarp() + 8 * i + mmaGroup()];
    }
    UNROLL for (int n = 0; n < kTokenGroups; ++n) {
      if (n > 0 && n >= groups) break;
      const uint4 x = inputs.right(firstTokenOf(n), 4 * half);
      const int pair = firstTokenOf(0) / 2 + mmaPlace() + 8 * n;
      UNROLL for (int run = 0; run < 4; run += kByRuns ? 1 : 2) {
        const PairScales by = step.input_scales[2 * half + run / 2][pair];
        UNROLL for (int m = 0; m < 2; ++m) {
          const uint4 w = weights[m][run / 2];
          const uint32_t* codes = &x.x + run;
          const int4 dots =
              kByRuns ? dotsOfRun(w, run, codes[0]) : mmaBytes(w, codes[0], codes[1], anchors());
          const auto of = [&](const float4* rows, int side) {
            return (&rows[2 * m + side].x)[run];
          };
          addDots(sums[m][n], dots, by, of(scales, 0), of(scales, 1));
          if constexpr (kWithMin) {
            const auto* totals = reinterpret_cast<const float2*>(step.input_totals[4 * half + run]);
            addMinima(sums[m][n], totals[pair], of(mins, 0), of(mins, 1));
          }
        }
      }
    }
  }
}

/** All warps take part, but only those that are `active` decode and multiply. */
template <class Strip>
SHARED void multiplyBlocks(TileSums& sums, const TileWork& work, const Activations& x,
                           bool active) {
  static_assert(sizeof(typename Strip::Shared) <= kTileBytes);
  auto& step = *dynamicShared<typename Strip::Shared>();
  Strip strip(work.matrix, work.firstOwnRow(), firstDecodedRow());
  const StepInput input(x, work.input_row);
  const auto load = [&](unsigned column) {
    if (active && column % kStripColumns == 0) strip.load(step);
    if (work.bringsInputs()) input.load(step.inputs[column / kStepColumns % 2], column);
    closeCopyGroup();
  };
  load(0);
#pragma unroll 1
  for (unsigned column = 0; column < x.width; column += kStepColumns) {
    StepInput::Scales scales;
    if (work.bringsInputs()) scales = input.scales(column);
    awaitCopyGroups<0>();
    if (active) strip.decode(step, column, x.width);
    if (column + kStepColumns < x.width) load(column + kStepColumns);
    if (work.bringsInputs()) input.store(step, scales);
    __syncthreads();
    if (!active || firstTokenOf(0) >= work.tokens) continue;
    multiplyCodes(sums, step, step.inputs[column / kStepColumns % 2], work.tokens);
  }
  __syncthreads();
}

/** Two threads bring 64 columns of a row of floats, as BF16. */
template <class Format>
SHARED void stageFloats(WeightPanel& panel, int r, const void* row, int first_column, int columns) {
  UNROLL for (int i = 0; i < 4; ++i) {
    const int chunk = 2 * i + laneId() % 2, column = first_column + 8 * chunk;
    const FloatSlice<Format> slice(static_cast<const uint8_t*>(row) + column / 8 * Format::kBytes,
                                   column < columns);
    *panel.at(r, chunk) = packEight(slice.four(0), slice.four(4));
  }
}

template <class Format>
SHARED void multiplyFloats(TileSums& sums, const TileWork& work, const Activations& x,
                           bool active) {
  auto& [weights, inputs] = *dynamicShared<WeightPanel[2]>();
  const Matrix& matrix = work.matrix;
  const int r = laneId() / 2;
  const uint8_t* row =
      rowOf(matrix.data, min(work.firstOwnRow() + r, matrix.rows - 1), matrix.row_bytes);
  const float* values = rowOf(x.values, work.input_row, x.width);
#pragma unroll 1
  for (int column = 0; column < x.width; column += 64) {
    if (work.bringsInputs()) stageFloats<F32>(inputs, threadIdx.x / 2, values, column, x.width);
    if (active) stageFloats<Format>(weights, firstDecodedRow() + r, row, column, x.width);
    __syncthreads();
#pragma unroll 1
    for (int chunk = 0; active && chunk < 8; chunk += 4) {
      UNROLL for (int m = 0; m < 2; ++m) {
        const uint4 first = weights.left(firstRowOfWarp() + 16 * m, chunk);
        const uint4 second = weights.left(firstRowOfWarp() + 16 * m, chunk + 2);
        UNROLL for (int n = 0; n < kTokenGroups; ++n) {
          if (firstTokenOf(n) >= work.tokens) break;
          const uint4 values = inputs.right(firstTokenOf(n), chunk);
          mmaBf16(sums[m][n], first, values.x, values.y);
          mmaBf16(sums[m][n], second, values.z, values.w);
        }
      }
    }
    __syncthreads();
  }
}

/** A tile's sums, over all of the block's threads. */
class TileResults {
 public:
  /** Of the warps that are `active`, whose rows have this format in the file. */
  SHARED void addStored(int format, const TileWork& work, const Activations& x,
                        bool active = true) {
    withFormat(format, [&]<class Format>(Format) {
      if constexpr (Format::kIsFloat) {
        multiplyFloats<Format>(sums_, work, x, active);
      } else {
        multiplyBlocks<StoredStrip<Format>>(sums_, work, x, active);
      }
    });
  }

  SHARED void addPacked(const TileWork& work, const Activations& x) {
    withPackedFormat(work.matrix.format, [&]<class Format>(Format) {
      multiplyBlocks<PackedStrip<Format>>(sums_, work, x, true);
    });
  }

  /** Calls take(token, its 128 sums) with one warp for each token. */
  template <class Take>
  SHARED void forEachToken(int tokens, Take take) const {
    constexpr int kStride = kTileSide + 4;
    static_assert(4 * kTileSide * kStride <= kTileBytes);
    float* results = dynamicShared<float>();
    UNROLL for (int n = 0; n < kTokenGroups; ++n) {
      if (firstTokenOf(n) >= tokens) break;
      UNROLL for (int i = 0; i < 8; ++i) {
        const int t = firstTokenOf(n) + 2 * mmaPlace() + i % 2;
        results[t * kStride + firstRowOfWarp() + i / 2 * 8 + mmaGroup()] = sums_[i / 4][n][i % 4];
      }
    }
    __syncthreads();
#pragma unroll 2
    for (int t = warpId(); t < tokens; t += kBlockThreads / 32) take(t, results + t * kStride);
  }

 private:
  TileSums sums_ = {};
};

}  // namespace moraine
