// A prompt's products with weights: a block multiplies 128 rows with up to 128 tokens. Block
// formats go through integer tensor cores, in the serial order of exact.h, and floats in BF16.
//
// Each of four warps has 32 rows and all tokens, and takes 64 columns in a step. So few warps have
// the registers to scale one product while the next is under way, and two blocks fit on a
// multiprocessor of any card, so that one multiplies while the other decodes.
#pragma once

#include "dequantize.cuh"
#include "scaled_dots.cuh"
#include "step_weights.cuh"

namespace moraine {

constexpr int kBlockWarps = kTileSide / kWarpRows;
constexpr int kBlockThreads = 32 * kBlockWarps;
/** Those that share a token's results. */
constexpr int kTokenLanes = 16;

/** For each strip, and each eight tokens. */
using TileSums = float[2][kTileSide / 8][4];

/** What a thread knows of its block's tile. */
struct TileWork {
  Matrix matrix;  // of its warp
  int first_row;  // likewise
  OwnTokens tokens;
};

/** A unit's anchored dot products in one strip, with eight tokens. */
template <class Weights>
SHARED int4 dotsOf(const Weights& weights, int strip, int unit, const uint4& x) {
  const uint2* codes = weights.codes[strip];
  if constexpr (Weights::kUnits == kStepRuns) return mmaBytes(codes[unit], (&x.x)[unit], anchors());
  const uint2 first = codes[2 * unit], second = codes[2 * unit + 1];
  return mmaBytes({first.x, first.y, second.x, second.y}, (&x.x)[2 * unit], (&x.x)[2 * unit + 1],
                  anchors());
}

/**
 * A branch waits for the tensor cores, so after the first kFirstTokens it comes only every
 * kMoreTokens.
 */
template <int kFirstTokens, int kMoreTokens, class Weights, class Inputs>
SHARED void multiplyStep(TileSums& sums, const Weights& weights, const Inputs& inputs,
                         unsigned column, int tokens) {
  constexpr int kUnits = Weights::kUnits;
  int4 dots[kUnits][2];
  float anchored[kUnits][4];
  uint4 x = inputs.codes(column, 0);
  UNROLL for (int u = 0; u < kUnits; ++u) {
    UNROLL for (int m = 0; m < 2; ++m) dots[u][m] = dotsOf(weights, m, u, x);
    UNROLL for (int r = 0; r < 4; ++r) anchored[u][r] = -kAnchor * weights.scales[u][r];
  }
  UNROLL for (int t = 0; t < kTileSide; t += 8) {
    if (t % kMoreTokens == kFirstTokens % kMoreTokens && t > 0 && t >= tokens) break;
    if (t + 8 < kTileSide) x = inputs.codes(column, t + 8);
    const float4 scales = inputs.scales(column, t);
    UNROLL for (int u = 0; u < kUnits; ++u) {
      const int group = u / (kUnits / 2), run = u % (kUnits / 2);
      const float4 totals = Weights::kHasMin ? inputs.totals(column, t, run) : float4{};
      UNROLL for (int i = 0; i < 8; ++i) {
        const int m = i / 4, r = i / 2, token = i % 2;
        float& sum = sums[m][t / 8][i % 4];
        const float dot = __int_as_float((&dots[u][m].x)[i % 4]);
        const float scaled = fmaf(weights.scales[u][r], dot, anchored[u][r]);
        sum = fmaf((&scales.x)[2 * token + group], scaled, sum);
        if (Weights::kHasMin) sum = fmaf(weights.mins[u][r], (&totals.x)[2 * token + group], sum);
        if (i % 4 == 3 && t + 8 < kTileSide) dots[u][m] = dotsOf(weights, m, u, x);
      }
    }
  }
}

/** All warps bring inputs, but only those that are `active` multiply. */
template <class Rows, bool kOftenShort>
SHARED void multiplyBlocks(TileSums& sums, const TileWork& work, const Activations& x,
                           bool active) {
  using Weights = typename Rows::Weights;
  using Inputs = StepInputs<Weights::kHasMin * Weights::kUnits>;
  struct Room {
    typename Inputs::Room inputs;
    typename Rows::Room rows[kBlockWarps];
  };
  static_assert(sizeof(Room) <= kTileBytes);
  Room& room = *dynamicShared<Room>();
  Rows rows(work.matrix, work.first_row, room.rows[warpId()]);
  Inputs inputs(x, work.tokens, room.inputs);
  const unsigned width = x.width;
  // Weights and inputs take turns among the groups of copies, so each can be awaited alone.
  const auto loadRows = [&](unsigned column) {
    if (active && column % Rows::kLoadColumns == 0 && column < width) rows.load(column);
    closeCopyGroup();
  };
  const auto loadInputs = [&](unsigned column) {
    if (column < width) inputs.start(column);
    closeCopyGroup();
  };
  loadRows(0);
  loadInputs(0);
#pragma unroll 1
  for (unsigned column = 0; column < width; column += kStepColumns) {
    awaitOwnCopyGroups<1>();
    __syncwarp();
    const Weights weights = rows.decode(column, width);
    loadRows(column + kStepColumns);
    inputs.storeScales(column);
    awaitCopyGroups<1>();
    loadInputs(column + kStepColumns);
    if (!active) continue;
    multiplyStep<kOftenShort ? 8 : 64, kOftenShort ? 16 : 64>(sums, weights, inputs, column,
                                                              work.tokens.count);
  }
  __syncthreads();
}

using FloatPanel = Panel<kTileSide, kStepColumns / 8>;

/** Brings a run of a row of floats, as BF16. */
template <class Format>
SHARED void stageFloats(FloatPanel& panel, int r, const void* row, int first_column, int columns) {
  UNROLL for (int i = 0; i < 2; ++i) {
    const int chunk = 2 * OwnTokens::run() + i, column = first_column + 8 * chunk;
    const FloatSlice<Format> slice(static_cast<const uint8_t*>(row) + column / 8 * Format::kBytes,
                                   column < columns);
    *panel.at(r, chunk) = packEight(slice.four(0), slice.four(4));
  }
}

template <class Format>
SHARED void multiplyFloats(TileSums& sums, const TileWork& work, const Activations& x,
                           bool active) {
  auto& [weights, inputs] = *dynamicShared<FloatPanel[2]>();
  const auto& [matrix, first_row, tokens] = work;
  const int own_rows = kWarpRows * warpId();
#pragma unroll 1
  for (int column = 0; column < x.width; column += kStepColumns) {
    UNROLL for (int i = 0; i < 4; ++i) {
      const int r = 8 * i + mmaGroup();
      const uint8_t* row =
          rowOf(matrix.data, min(first_row + r, matrix.rows - 1), matrix.row_bytes);
      if (active) stageFloats<Format>(weights, own_rows + r, row, column, x.width);
      const float* values = rowOf(x.values, tokens.rows[i], x.width);
      stageFloats<F32>(inputs, tokens.token(i), values, column, x.width);
    }
    __syncthreads();
#pragma unroll 1
    for (int chunk = 0; active && chunk < 8; chunk += 4) {
      UNROLL for (int m = 0; m < 2; ++m) {
        const uint4 first = weights.left(own_rows + kStripRows * m, chunk);
        const uint4 second = weights.left(own_rows + kStripRows * m, chunk + 2);
        UNROLL for (int t = 0; t < kTileSide; t += 8) {
          if (t >= tokens.count) break;
          const uint4 values = inputs.right(t, chunk);
          mmaBf16(sums[m][t / 8], first, values.x, values.y);
          mmaBf16(sums[m][t / 8], second, values.z, values.w);
        }
      }
    }
    __syncthreads();
  }
}

/** A tile's sums, over all of the block's threads. Experts' tiles are often short of tokens. */
template <bool kOftenShort>
class TileResults {
 public:
  /** Of the warps that are `active`, whose rows have this format in the file. */
  template <class Format>
  SHARED void addStored(const TileWork& work, const Activations& x, bool active = true) {
    if constexpr (Format::kIsFloat) {
      multiplyFloats<Format>(sums_, work, x, active);
    } else {
      multiplyBlocks<StoredRows<Format>, kOftenShort>(sums_, work, x, active);
    }
  }

  template <class Format>
  SHARED void addPacked(const TileWork& work, const Activations& x) {
    multiplyBlocks<PackedRows<Format>, kOftenShort>(sums_, work, x, true);
  }

  /**
   * A warp gets 32 of the tokens. Each lane may look something up for one of them beforehand, so
   * that the warp waits only once.
   */
  static SHARED int laneToken(int tokens) {
    return min(laneId() / 2 * 8 + 2 * warpId() + laneId() % 2, tokens - 1);
  }

  template <class Value>
  static SHARED Value lookedUp(Value own, int token) {
    return __shfl_sync(kAllLanes, own, token / 8 * 2 + token % 2);
  }

  /**
   * Calls take(token, its 128 sums) with half a warp for each token. The two halves stay together,
   * so the token may be one past the last.
   */
  template <class Take>
  SHARED void forEachToken(int tokens, Take take) const {
    constexpr int kBatch = kTileSide / 2, kStride = kTileSide + 4;
    static_assert(4 * kBatch * kStride <= kTileBytes);
    float* results = dynamicShared<float>();
    float* own = results + 2 * mmaPlace() * kStride + kWarpRows * warpId() + mmaGroup();
    UNROLL for (int first = 0; first < kTileSide; first += kBatch) {
      if (first >= tokens) break;
      if (first > 0) __syncthreads();
      UNROLL for (int t = 0; t < kBatch; t += 8) {
        if (first + t >= tokens) break;
        UNROLL for (int i = 0; i < 8; ++i) {
          own[(t + i % 2) * kStride + i / 2 * 8] = sums_[i / 4][(first + t) / 8][i % 4];
        }
      }
      __syncthreads();
#pragma unroll 2
      for (int pair = 2 * warpId(); pair < min(kBatch, tokens - first); pair += 8) {
        const int t = pair + laneId() / kTokenLanes;
        take(first + t, results + t * kStride);
      }
    }
  }

 private:
  TileSums sums_ = {};
};

}  // namespace moraine
