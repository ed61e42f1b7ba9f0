// The dot products of a warp's stored rows with one token's input, written once for all formats.
// With kExactLanes threads to a row, they follow the wide order of exact.h to the bit.
#pragma once

#include "dequantize.cuh"
#include "staged_input.cuh"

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
  SHARED float sum(float value) const {
    UNROLL for (unsigned step = 1; step < 32; step *= 2) {
      if (step >= rows) value += __shfl_xor_sync(kAllLanes, value, step);
    }
    return value;
  }
};

/** Each part has a sum. `x` is the slice's place in the input. */
template <class Format>
SHARED void addFloats(float (&sums)[8], const uint8_t* slice, const StagedInput<Format>& input,
                      uint8_t* x) {
  const FloatSlice<Format> weights(slice);
  const float4 low = load4(input.floats(x, 0)), high = load4(input.floats(x, 1));
  const float values[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  UNROLL for (int i = 0; i < 8; ++i) sums[i] = fmaf(weights[i], values[i], sums[i]);
}

/** The same for a block format. */
template <class Format>
SHARED void addRuns(float (&sums)[Format::kParts], const Slice<Format>& weights,
                    const StagedInput<Format>& input, uint8_t* x) {
  UNROLL for (int pair = 0; pair < Format::kParts; pair += 2) {
    const float4 both = load4(&input.scale(x, pair).scale);
    const RunScale runs[2] = {{both.x, __float_as_int(both.y)}, {both.z, __float_as_int(both.w)}};
    UNROLL for (int part = pair; part < pair + 2; ++part) {
      const RunScale run = runs[part % 2];
      const int dot = weights.dot(part, input.codes(x, part), weights.kOffset ? run.sum : 0);
      float& sum = sums[part];
      sum = addRun(sum, weights.scale(part), run.scale, dot);
      if constexpr (Format::kHasMin) sum = addRun(sum, weights.min(part), run.scale, run.sum);
    }
  }
}

/** All of a warp's threads call it; each member of a team gets its row's result. */
template <class Format>
SHARED float rowDot(const uint8_t* row, const Team& team, const StagedInput<Format>& input) {
  constexpr unsigned kChunkSlices = StagedInput<Format>::kChunkSlices;
  constexpr unsigned kChunkBytes = kChunkSlices / Format::kSlices * Format::kBytes;
  const unsigned slices = input.columns / unsigned{Format::kWeights / Format::kSlices};
  const unsigned own = team.member % kChunkSlices;
  const unsigned chunks = (slices + kChunkSlices - 1 - own) / kChunkSlices;
  const uint8_t* first = row + own / Format::kSlices * Format::kBytes;
  float sums[Format::kParts] = {};
  // Slices that take no decoding would leave a thread waiting for shared memory.
  constexpr int kUnrolled = Format::kIsFloat ? 2 : kIsOneOf<Format, Q8_0> ? 3 : 1;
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
  UNROLL for (int step = 1; step < Format::kParts; step *= 2) {
    UNROLL for (int i = 0; i < Format::kParts; i += 2 * step) sums[i] += sums[i + step];
  }
  return team.sum(sums[0]);
}

/** The threads to a row that give it kRunningSums running sums. */
template <class Format>
constexpr unsigned kExactLanes = kRunningSums / Format::kParts;

}  // namespace moraine
