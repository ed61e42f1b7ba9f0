// The dot products of a warp's stored rows with a few tokens' inputs, written once for all formats.
// With kExactLanes threads to a row and a sum for each part, they follow exact.h to the bit.
#pragma once

#include "dequantize.cuh"
#include "slice_dot.cuh"
#include "staged_input.cuh"
#include "tile_loader.cuh"

namespace moraine {

/**
 * The `lanes` threads that share a row: a power of two, and at least a block's slices. Neighbouring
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
    for (unsigned step = rows; step < 32; step *= 2) {
      UNROLL for (float& value : values) value += __shfl_xor_sync(kAllLanes, value, step);
    }
  }
};

/** Part i goes to a token's sum i mod kSums. */
template <class Format, int kTokens, int kSums>
SHARED void addSlice(float (&sums)[kTokens][kSums], const uint8_t* block, int slice,
                     unsigned block_column, const StagedInput& input) {
  if constexpr (Format::kIsFloat) {
    const FloatSlice<Format> weights(block);
    UNROLL for (int t = 0; t < kTokens; ++t) {
      const float4 low = load4(input.floats(t, block_column));
      const float4 high = load4(input.floats(t, block_column + 4));
      const float x[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      UNROLL for (int i = 0; i < 8; ++i) {
        sums[t][i % kSums] = fmaf(weights[i], x[i], sums[t][i % kSums]);
      }
    }
  } else {
    const Slice<Format, kTokens> weights(block, slice);
    // A slice's runs never straddle a gap.
    const int first = StagedInput::place((block_column + Format::start(slice, 0)) / 16);
    UNROLL for (int part = 0; part < Format::kParts; ++part) {
      const int place = first + Format::start(0, part) / 16;
      UNROLL for (int t = 0; t < kTokens; ++t) {
        const RunScale x = input.scales(t)[place];
        float& sum = sums[t][part % kSums];
        const int dot = weights.dot(part, input.codes(t)[place], x.sum);
        sum = addRun(sum, weights.scale(part), x.scale, dot);
        if constexpr (Format::kHasMin) sum = addRun(sum, weights.min(part), x.scale, x.sum);
      }
    }
  }
}

/** All of a warp's threads call it; each member of a team gets its row's results. */
template <class Format, int kSums = 1, int kTokens>
SHARED void rowDot(float (&results)[kTokens], const uint8_t* row, const Team& team,
                   const StagedInput& input) {
  const unsigned blocks = static_cast<unsigned>(input.columns) / Format::kWeights;
  float sums[kTokens][kSums] = {};
  // Slices that take no decoding would leave a thread waiting for shared memory.
  constexpr bool kIsBytes = kFormatId<Format> == kFormatId<Q8_0>;
  constexpr int kUnrolled = Format::kIsFloat ? 2 : kIsBytes && kTokens == 1 ? 3 : 1;
#pragma unroll kUnrolled
  for (unsigned b = team.member / Format::kSlices; b < blocks; b += team.lanes / Format::kSlices) {
    addSlice<Format>(sums, row + b * Format::kBytes, team.member % Format::kSlices,
                     b * Format::kWeights, input);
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
