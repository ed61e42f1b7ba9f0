// The dot product of a stored row with a few tokens' inputs, written once for all formats.
// With `exactLanes` threads to a row it follows exact.h to the bit.
#pragma once

#include "../common/formats.h"
#include "threads.cuh"

namespace moraine {

struct RunScale {
  float scale;
  int sum;  // of the run's codes, for formats with a minimum
};

/**
 * Inputs in shared memory, a token after another: floats for float weights; otherwise each run's
 * codes, then each run's scale. A gap after every eighth run spreads them over the banks.
 * backend/cuda/tiling.ts knows the size.
 */
struct StagedInput {
  uint8_t* data;
  int columns;
  bool as_floats;

  static SHARED int place(int run) { return run + run / 8; }
  SHARED int places() const { return (place(columns / 16) + 1) & ~1; }
  SHARED float* floats(int token) const { return reinterpret_cast<float*>(data) + token * columns; }
  SHARED uint4* codes(int token) const {
    return reinterpret_cast<uint4*>(data + token * places() * 24);
  }
  SHARED RunScale* scales(int token) const {
    return reinterpret_cast<RunScale*>(codes(token) + places());
  }

  /** Fills it from load(token, column), which gives four floats. The caller synchronises. */
  template <class Load>
  SHARED void stage(int tokens, Load load) const {
    if (as_floats) {
#pragma unroll 4
      for (int i = 4 * threadIdx.x; i < tokens * columns; i += 4 * blockDim.x) {
        store4(floats(0) + i, load(i / columns, i % columns));
      }
      return;
    }
    const int runs = columns / 16;
    for (int i = threadIdx.x; i < tokens * runs; i += blockDim.x) {
      const int token = i / runs, run = i % runs;
      float4 values[4];
      UNROLL for (int j = 0; j < 4; ++j) values[j] = load(token, 16 * run + 4 * j);
      round(values, token, run);
    }
  }

 private:
  /** The neighbouring thread has the other half of the group. */
  SHARED void round(const float4 (&values)[4], int token, int run) const {
    float largest = 0.0f;
    UNROLL for (const float4& v : values) {
      largest = fmaxf(largest, fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))));
    }
    largest = fmaxf(largest, __shfl_xor_sync(__activemask(), largest, 1));
    const float inverse = groupInverse(largest);
    uint32_t words[4];
    int sum = 0;
    UNROLL for (int j = 0; j < 4; ++j) {
      const float4 v = values[j];
      words[j] = pickBytes(pickBytes(roundTo8(v.x, inverse), roundTo8(v.y, inverse), 0x40),
                           pickBytes(roundTo8(v.z, inverse), roundTo8(v.w, inverse), 0x40), 0x5410);
      sum = __dp4a(static_cast<int>(words[j]), static_cast<int>(kEachByte), sum);
    }
    codes(token)[place(run)] = {words[0], words[1], words[2], words[3]};
    scales(token)[place(run)] = {groupScale(largest), sum};
  }
};

SHARED int dot16(const Words& weights, uint4 x) {
  const auto dot = [](uint32_t a, uint32_t b, int sum) {
    return __dp4a(static_cast<int>(a), static_cast<int>(b), sum);
  };
  return dot(weights.at[3], x.w,
             dot(weights.at[2], x.z, dot(weights.at[1], x.y, dot(weights.at[0], x.x, 0))));
}

template <class Format, int kTokens>
SHARED void addSlice(float (&sums)[kTokens][Format::kParts], const uint8_t* row, unsigned index,
                     const StagedInput& input) {
  const unsigned number = index / Format::kSlices, slice = index % Format::kSlices;
  const uint8_t* block = row + number * Format::kBytes;
  UNROLL for (int part = 0; part < Format::kParts; ++part) {
    if constexpr (Format::kIsFloat) {
      const float weight = Format::value(block, part);
      UNROLL for (int t = 0; t < kTokens; ++t) {
        const auto* x = reinterpret_cast<const uint8_t*>(input.floats(t) + 8 * index);
        sums[t][part] = fmaf(weight, F32::value(x, part), sums[t][part]);
      }
    } else {
      const Run run = Format::decode(block, slice, part);
      // A slice's runs never straddle a gap.
      const unsigned first = (number * Format::kWeights + Format::start(slice, 0)) / 16;
      const int place = first + first / 8 + (Format::start(0, part) - Format::start(0, 0)) / 16;
      UNROLL for (int t = 0; t < kTokens; ++t) {
        const RunScale x = input.scales(t)[place];
        float& sum = sums[t][part];
        sum = addRun(sum, run.scale, x.scale, dot16(run.codes, input.codes(t)[place]));
        if constexpr (Format::kHasMin) sum = addRun(sum, run.min, x.scale, x.sum);
      }
    }
  }
}

/** All of a warp's threads call it; each of a row's `lanes` threads gets the results. */
template <int kTokens>
SHARED void rowDot(float (&results)[kTokens], int format, const uint8_t* row, int lanes,
                   const StagedInput& input) {
  withFormat(format, [&]<class Format>(Format) {
    constexpr int kUnroll = Format::kIsFloat ? 5 : kTokens == 1 ? 2 : 1;
    const int slices = input.columns / Format::kWeights * Format::kSlices;
    float sums[kTokens][Format::kParts] = {};
#pragma unroll kUnroll
    for (int index = threadIdx.x & (lanes - 1); index < slices; index += lanes) {
      addSlice<Format>(sums, row, index, input);
    }
    UNROLL for (int t = 0; t < kTokens; ++t) {
      UNROLL for (int step = 1; step < Format::kParts; step *= 2) {
        UNROLL for (int i = 0; i < Format::kParts; i += 2 * step) sums[t][i] += sums[t][i + step];
      }
      results[t] = sums[t][0];
    }
  });
  UNROLL for (float& result : results) result = laneSum(result, lanes);
}

/** The threads to a row that give it kRunningSums running sums. */
SHARED int exactLanes(int format) {
  int lanes = 0;
  withFormat(format, [&]<class Format>(Format) { lanes = kRunningSums / Format::kParts; });
  return lanes;
}

SHARED const uint8_t* rowOf(const Matrix& matrix, int row) {
  return rowOf(matrix.data, row, matrix.row_bytes);
}

}  // namespace moraine
