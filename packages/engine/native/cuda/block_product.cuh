// A prompt's products with stored weights: a block multiplies 128 rows with up to 128 tokens.
// Block formats go through integer tensor cores, in the serial order of exact.h, and floats in
// BF16.
//
// In each step the block decodes 128 bytes of every row into shared memory, so the products know no
// format. A warp takes 32 rows and every second group of eight tokens. Two blocks fit a
// multiprocessor, and one multiplies while the other loads.
#pragma once

#include "dequantize.cuh"
#include "mma.cuh"
#include "rounding.cuh"

namespace moraine {

constexpr int kBlockThreads = 2 * kTileSide;

/**
 * A product that starts from the bits of this float is that float plus the dot product. One fmaf
 * then converts and scales it, with no more rounding than a multiplication, since the scale times
 * this number is exact.
 */
constexpr float kAnchor = 0x1.8p23f;

struct Step {
  Panel<kTileSide, 8> weights;
  Panel<kTileSide, 8> inputs;
  float4 scales[2][kTileSide];  // of four runs
  float4 mins[2][kTileSide];
  float4 input_scales[4][kTileSide / 2];  // a group's, for two tokens; then those times -kAnchor
  float input_totals[8][kTileSide];       // of each run
};
static_assert(sizeof(Step) == kTileBytes);

/** How a warp multiplies what has been decoded. */
struct Scaling {
  bool by_runs;
  bool with_min;
};

using TileSums = float[2][8][4];

SHARED int firstRowOfWarp() { return warpId() % 4 * 32; }
SHARED int firstTokenOf(int n) { return 16 * n + warpId() / 4 * 8; }

/** A thread decodes 64 columns of a row; past its end they are zero. */
SHARED Scaling decodeCodes(Step& step, const Matrix& matrix, const uint8_t* row, int r, int half,
                           int first_column) {
  Scaling scaling{};
  withFormat(matrix.format, [&]<class Format>(Format) {
    if constexpr (!Format::kIsFloat) {
      scaling = {kScalesRuns<Format>, Format::kHasMin};
      constexpr int kSlices = 4 / Format::kParts;
      UNROLL for (int i = 0; i < kSlices; ++i) {
        const unsigned own = half * kSlices + i, index = first_column / 16u / Format::kParts + own;
        const bool present = index * Format::kParts * 16 < matrix.columns;
        const uint8_t* block = row + (present ? index / Format::kSlices * Format::kBytes : 0);
        Run runs[Format::kParts];
        UNROLL for (int part = 0; part < Format::kParts; ++part) {
          runs[part] = Format::decode(block, index % Format::kSlices, part);
        }
        UNROLL for (int part = 0; part < Format::kParts; ++part) {
          const unsigned n = FloatRuns<Format>::start(own, part) / 16;
          const auto& [codes, scale, min] = runs[part];
          *step.weights.at(r, n) = {codes.at[0], codes.at[1], codes.at[2], codes.at[3]};
          (&step.scales[n / 4][r].x)[n % 4] = present ? scale : 0.0f;
          if (Format::kHasMin) (&step.mins[n / 4][r].x)[n % 4] = present ? min : 0.0f;
        }
      }
      const unsigned ahead = first_column + 2 * kTileSide + 64 * half;
      if (ahead < matrix.columns) prefetchLine(row + ahead * Format::kBytes / Format::kWeights);
    }
  });
  return scaling;
}

/** Two threads bring a token's 128 columns. */
SHARED void stageCodes(Step& step, const Activations& x, int row, int t, int half,
                       int first_column) {
  UNROLL for (int chunk = half; chunk < 8; chunk += 2) {
    const int column = first_column + 16 * chunk;
    const bool present = column < x.width;
    copyAsync(step.inputs.at(t, chunk), roundedCodes(x, row) + (present ? column : 0), present);
  }
  closeCopyGroup();
}

/** Each of the same two threads has two groups. */
struct InputScales {
  float4 groups[2];  // two RunScales each

  SHARED InputScales(const Activations& x, int row, int column) {
    UNROLL for (int i = 0; i < 2; ++i) {
      const int at = column + i * kGroup;
      groups[i] = at < x.width ? load4(&roundedScales(x, row)[at / 16].scale) : float4{};
    }
  }

  SHARED void store(Step& step, int t, int half) const {
    UNROLL for (int i = 0; i < 2; ++i) {
      const int group = 2 * half + i;
      const float scale = groups[i].x;
      float* pair = &step.input_scales[group][t / 2].x + t % 2;
      pair[0] = scale, pair[2] = -kAnchor * scale;
      step.input_totals[2 * group][t] = scale * __float_as_int(groups[i].y);
      step.input_totals[2 * group + 1][t] = scale * __float_as_int(groups[i].w);
    }
  }
};

template <bool kByRuns, bool kWithMin>
SHARED void multiplyCodes(TileSums& sums, Step& step, int tokens) {
  const int anchor = bitsOf(kAnchor);
  const int4 start{anchor, anchor, anchor, anchor};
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
    UNROLL for (int n = 0; n < 8; ++n) {
      if (n > 0 && (n < 4 || n % 2 == 0) && firstTokenOf(n) >= tokens) break;
      const uint4 x = step.inputs.right(firstTokenOf(n), 4 * half);
      const int t = firstTokenOf(n) + 2 * mmaPlace();
      const auto totalsOf = [&](int run) {
        return *reinterpret_cast<const float2*>(&step.input_totals[4 * half + run][t]);
      };
      UNROLL for (int run = 0; run < 4; run += kByRuns ? 1 : 2) {
        const float4 by = step.input_scales[2 * half + run / 2][t / 2];
        float2 totals{};
        if (kWithMin) totals = totalsOf(run);
        if (kWithMin && !kByRuns) {
          totals = {totals.x + totalsOf(run + 1).x, totals.y + totalsOf(run + 1).y};
        }
        UNROLL for (int m = 0; m < 2; ++m) {
          const uint4 w = weights[m][run / 2];
          const uint32_t* codes = &x.x + run;
          const int4 dots = !kByRuns  ? mmaBytes(w, codes[0], codes[1], start)
                            : run % 2 ? mmaBytes(uint2{w.z, w.w}, codes[0], start)
                                      : mmaBytes(uint2{w.x, w.y}, codes[0], start);
          UNROLL for (int i = 0; i < 4; ++i) {
            const float dot = __int_as_float((&dots.x)[i]);
            const float scaled = i % 2 ? fmaf(by.y, dot, by.w) : fmaf(by.x, dot, by.z);
            float& sum = sums[m][n][i];
            sum = fmaf((&scales[2 * m + i / 2].x)[run], scaled, sum);
            if (kWithMin) sum = fmaf((&mins[2 * m + i / 2].x)[run], (&totals.x)[i % 2], sum);
          }
        }
      }
    }
  }
}

/** Two threads bring 64 columns of a row of floats, as BF16. */
SHARED void stageFloats(Panel<kTileSide, 8>& panel, int format, const void* row, int columns, int r,
                        int half, int first_column) {
  withFormat(format, [&]<class Format>(Format) {
    if constexpr (Format::kIsFloat) {
      UNROLL for (int chunk = half; chunk < 8; chunk += 2) {
        const int column = first_column + 8 * chunk;
        const FloatSlice<Format> slice(
            static_cast<const uint8_t*>(row) + column / 8 * Format::kBytes, column < columns);
        *panel.at(r, chunk) = packEight(slice.four(0), slice.four(4));
      }
    }
  });
}

SHARED void multiplyFloats(TileSums& sums, Step& step, int tokens) {
#pragma unroll 1
  for (int chunk = 0; chunk < 8; chunk += 4) {
    UNROLL for (int m = 0; m < 2; ++m) {
      const uint4 first = step.weights.left(firstRowOfWarp() + 16 * m, chunk);
      const uint4 second = step.weights.left(firstRowOfWarp() + 16 * m, chunk + 2);
      UNROLL for (int n = 0; n < 8; ++n) {
        if (firstTokenOf(n) >= tokens) break;
        const uint4 x = step.inputs.right(firstTokenOf(n), chunk);
        mmaBf16(sums[m][n], first, x.x, x.y);
        mmaBf16(sums[m][n], second, x.z, x.w);
      }
    }
  }
}

/** One half of a tile's rows. */
struct HalfTile {
  const Matrix& matrix;
  const uint8_t* data;
  int first_row;
};

/**
 * The sums of a tile, for `tokens` rows of x: token t has row rowFor(t). halfOf(0) and halfOf(1)
 * may be of different matrices.
 */
template <class HalfOf, class RowFor>
SHARED void multiplyTile(TileSums& sums, HalfOf halfOf, const Activations& x, int tokens,
                         RowFor rowFor) {
  Step& step = *dynamicShared<Step>();
  // A warp decodes 16 of the rows that it multiplies, and brings 16 tokens.
  const int half = laneId() % 2, t = threadIdx.x / 2;
  const int r = firstRowOfWarp() + warpId() / 4 * 16 + laneId() / 2;
  const HalfTile own = halfOf(r / 64);
  const Matrix& matrix = own.matrix;
  const uint8_t* row =
      rowOf(own.data, min(own.first_row + r % 64, matrix.rows - 1), matrix.row_bytes);
  const bool brings = t < ceilDiv(tokens, 16) * 16, is_float = isFloatFormat(matrix.format);
  const int input_row = rowFor(min(t, tokens - 1));
  const int floats =
      isFloatFormat(halfOf(0).matrix.format) + isFloatFormat(halfOf(1).matrix.format);

#pragma unroll 1
  for (int column = 0; floats < 2 && column < x.width; column += 128) {
    if (brings) stageCodes(step, x, input_row, t, half, column);
    const InputScales input_scales(x, input_row, brings ? column + 64 * half : x.width);
    const Scaling scaling = decodeCodes(step, matrix, row, r, half, column);
    input_scales.store(step, t, half);
    awaitCopyGroups<0>();
    if (!is_float && firstTokenOf(0) < tokens) {
      if (scaling.by_runs && scaling.with_min)
        multiplyCodes<true, true>(sums, step, tokens);
      else if (scaling.by_runs)
        multiplyCodes<true, false>(sums, step, tokens);
      else if (scaling.with_min)
        multiplyCodes<false, true>(sums, step, tokens);
      else
        multiplyCodes<false, false>(sums, step, tokens);
    }
    __syncthreads();
  }
#pragma unroll 1
  for (int column = 0; floats > 0 && column < x.width; column += 64) {
    const float* values = rowOf(x.values, input_row, x.width);
    if (brings) stageFloats(step.inputs, kFormatId<F32>, values, x.width, t, half, column);
    stageFloats(step.weights, matrix.format, row, x.width, r, half, column);
    __syncthreads();
    if (is_float) multiplyFloats(sums, step, tokens);
    __syncthreads();
  }
}

/**
 * Calls take(token, its 128 sums) with one warp for each token. The sums pass through shared
 * memory, 64 tokens at a time.
 */
template <class Take>
SHARED void forEachToken(const TileSums& sums, int tokens, Take take) {
  constexpr int kStride = kTileSide + 4;
  float* results = dynamicShared<float>();
  UNROLL for (int first = 0; first < kTileSide; first += 64) {
    if (first >= tokens) break;
    if (first > 0) __syncthreads();
    UNROLL for (int n = 0; n < 4; ++n) {
      UNROLL for (int i = 0; i < 8; ++i) {
        const int t = firstTokenOf(n) + 2 * mmaPlace() + i % 2;
        results[t * kStride + firstRowOfWarp() + i / 2 * 8 + mmaGroup()] =
            sums[i / 4][first / 16 + n][i % 4];
      }
    }
    __syncthreads();
#pragma unroll 2
    for (int t = warpId(); t < min(64, tokens - first); t += kBlockThreads / 32) {
      take(first + t, results + t * kStride);
    }
  }
}

}  // namespace moraine
