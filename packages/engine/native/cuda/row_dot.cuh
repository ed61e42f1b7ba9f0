// The dot products of a warp's stored rows with a few tokens' inputs, written once for all formats.
// With kExactLanes threads to a row and a sum for each part, they follow the wide order of exact.h.
#pragma once

#include "dequantize.cuh"
#include "staged_input.cuh"
#include "tile_loader.cuh"

namespace moraine {

/**
 * The `lanes` threads that share a row: a power of two, and at least a chunk's slices. Neighbouring
 * lanes have different rows and the same columns, which halves what the inputs cost shared memory.
 */
struct Team {
  unsigned lanes;
  unsigned rows = 32 >> __popc(lanes - 1);  // of the warp
  unsigned row = laneId() & (rows - 1);
  unsigned member = laneId() >> __popc(rows - 1);

  /** Over the members, as a tree of neighbours. */
  template <int kCount>
  SHARED void sum(float (&values)[kCount]) const {
    UNROLL for (unsigned step = 1; step < 32; step *= 2) {
      if (step < rows) continue;
      UNROLL for (float& value : values) value += __shfl_xor_sync(kAllLanes, value, step);
    }
  }
};

/** Part i goes to a token's sum i mod kSums. `x` is the slice's place in the input. */
template <class Format, int kTokens, int kSums>
SHARED void addFloats(float (&sums)[kTokens][kSums], const uint8_t* slice,
                      const StagedInput<Format, kTokens>& input, uint8_t* x) {
  const FloatSlice<Format> weights(slice);
  UNROLL for (int t = 0; t < kTokens; ++t) {
    const float4 low = load4(input.floats(x, t, 0)), high = load4(input.floats(x, t, 1));
    const float values[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    UNROLL for (int i = 0; i < 8; ++i) {
      sums[t][i % kSums] = fmaf(weights[i], values[i], sums[t][i % kSums]);
    }
  }
}

/** The same for a block format. With a single sum, the runs of a group are scaled together. */
template <class Format, int kTokens, int kSums>
SHARED void addRuns(float (&sums)[kTokens][kSums], const Slice<Format, kTokens>& weights,
                    const StagedInput<Format, kTokens>& input, uint8_t* x) {
  UNROLL for (int pair = 0; pair < Format::kParts; pair += 2) {
    UNROLL for (int t = 0; t < kTokens; ++t) {
      const float4 both = load4(&input.scale(x, t, pair).scale);
      const RunScale runs[2] = {{both.x, __float_as_int(both.y)}, {both.z, __float_as_int(both.w)}};
      int dot = 0;
      UNROLL for (int part = pair; part < pair + 2; ++part) {
        const RunScale run = runs[part % 2];
        dot = weights.dot(part, input.codes(x, t, part), weights.kOffset ? dot + run.sum : dot);
        if (kSums == 1 && kScalesGroups<Format> && part == pair) continue;
        float& sum = sums[t][part % kSums];
        sum = addRun(sum, weights.scale(part), run.scale, dot);
        if constexpr (Format::kHasMin) sum = addRun(sum, weights.min(part), run.scale, run.sum);
        dot = 0;
      }
    }
  }
}

/** All of a warp's threads call it; each member of a team gets its row's results. */
template <int kSums = 1, class Format, int kTokens>
SHARED void rowDot(float (&results)[kTokens], const uint8_t* row, const Team& team,
                   const StagedInput<Format, kTokens>& input) {
  constexpr unsigned kChunkSlices = StagedInput<Format, kTokens>::kChunkSlices;
  constexpr unsigned kChunkBytes = kChunkSlices / Format::kSlices * Format::kBytes;
  const unsigned slices = input.columns / unsigned{Format::kWeights / Format::kSlices};
  const unsigned own = team.member % kChunkSlices;
  const unsigned chunks = (slices + kChunkSlices - 1 - own) / kChunkSlices;
  const uint8_t* first = row + own / Format::kSlices * Format::kBytes;
  float sums[kTokens][kSums] = {};
  // Slices that take no decoding would leave a thread waiting for shared memory.
  constexpr int kUnrolled = Format::kIsFloat ? 2 : kIsOneOf<Format, Q8_0> && kTokens == 1 ? 3 : 1;
#pragma unroll kUnrolled
  for (unsigned c = team.member / kChunkSlices; c < chunks; c += team.lanes / kChunkSlices) {
    const uint8_t* block = first + c * kChunkBytes;
    if constexpr (Format::kIsFloat) {
      addFloats(sums, block, input, input.slice(c, own));
    } else {
      const unsigned skew = (sharedAddress(first) + c * kChunkBytes) % 4;
      addRuns(sums, {{block, skew}, int(own % Format::kSlices)}, input, input.slice(c, own));
    }
  }
  UNROLL for (int t = 0; t < kTokens; ++t) {
    UNROLL for (int step = 1; step < kSums; step *= 2) {
      UNROLL for (int i = 0; i < kSums; i += 2 * step) sums[t][i] += sums[t][i + step];
    }
    results[t] = sums[t][0];
  }
  team.sum(results);
}

/** The threads to a row that give it kRunningSums running sums. */
template <class Format>
constexpr unsigned kExactLanes = kRunningSums / Format::kParts;

SHARED const uint8_t* rowOf(const Matrix& matrix, int row) {
  return rowOf(matrix.data, row, matrix.row_bytes);
}

}  // namespace moraine
