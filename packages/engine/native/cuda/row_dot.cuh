// The dot product of a stored row with a few tokens' inputs, written once for all formats.
// With `exactLanes` threads to a row it follows exact.h to the bit.
#pragma once

#include "dequantize.cuh"
#include "slice_dot.cuh"
#include "tile_loader.cuh"

namespace moraine {

struct alignas(8) RunScale {
  float scale;
  int sum;  // of the run's codes, for formats with a minimum
};

/**
 * Inputs in shared memory, a token after another: floats for float weights; otherwise each run's
 * codes, then each run's scale. A gap after every eighth run spreads them over the banks.
 * backend/cuda/matrix-vector.ts knows the size.
 */
struct StagedInput {
  uint8_t* data;
  int columns;
  bool as_floats;

  static SHARED int place(unsigned run) { return run + run / 8; }
  SHARED int places() const { return (place(columns / 16) + 1) & ~1; }
  SHARED float* floats(int token) const { return reinterpret_cast<float*>(data) + token * columns; }
  SHARED uint4* codes(int token) const {
    return reinterpret_cast<uint4*>(data + token * places() * 24);
  }
  SHARED RunScale* scales(int token) const {
    return reinterpret_cast<RunScale*>(codes(token) + places());
  }

  SHARED uint8_t* end(int tokens) const {
    return data + tokens * (as_floats ? 4 * columns : 24 * places());
  }

  /** Fills it from load(token, column), which gives four floats. The caller synchronises. */
  template <int kTokens, class Load>
  SHARED void stage(int tokens, Load load) const {
    if (as_floats) {
      UNROLL for (int token = 0; token < kTokens; ++token) {
        if (token >= tokens) break;
        // Four loads at a time; the last ones repeat, which is cheaper than a branch between them.
        for (int first = 4 * threadIdx.x; first < columns; first += 16 * blockDim.x) {
          const auto column = [&](int j) {
            return min(first + 4 * j * int(blockDim.x), columns - 4);
          };
          float4 values[4];
          UNROLL for (int j = 0; j < 4; ++j) values[j] = load(token, column(j));
          UNROLL for (int j = 0; j < 4; ++j) store4(floats(token) + column(j), values[j]);
        }
      }
      return;
    }
    const int runs = columns / 16;
    for (int i = threadIdx.x; i < tokens * runs; i += blockDim.x) {
      const int token = kTokens == 1 ? 0 : i / runs, run = i - token * runs;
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
    // roundTo8, by an addition that leaves the rounded value in the lowest byte.
    const auto code = [&](float value) { return __float_as_uint(value * inverse + 0x1.8p23f); };
    uint32_t words[4];
    int sum = 0;
    UNROLL for (int j = 0; j < 4; ++j) {
      const float4 v = values[j];
      words[j] = pickBytes(pickBytes(code(v.x), code(v.y), 0x40),
                           pickBytes(code(v.z), code(v.w), 0x40), 0x5410);
      sum = __dp4a(static_cast<int>(words[j]), static_cast<int>(kEachByte), sum);
    }
    codes(token)[place(run)] = {words[0], words[1], words[2], words[3]};
    scales(token)[place(run)] = {groupScale(largest), sum};
  }
};

template <class Format, int kTokens>
SHARED void addSlice(float (&sums)[kTokens][Format::kParts], const uint8_t* block, int slice,
                     unsigned block_column, const StagedInput& input) {
  if constexpr (Format::kIsFloat) {
    const FloatSlice<Format> weights(block);
    UNROLL for (int t = 0; t < kTokens; ++t) {
      const FloatSlice<F32> x(input.floats(t) + block_column);
      UNROLL for (int i = 0; i < 8; ++i) sums[t][i] = fmaf(weights[i], x[i], sums[t][i]);
    }
  } else {
    // A slice's runs never straddle a gap.
    const int first = StagedInput::place((block_column + Format::start(slice, 0)) / 16);
    UNROLL for (int part = 0; part < Format::kParts; ++part) {
      const Run run = Format::decode(block, slice, part);
      const int place = first + Format::start(0, part) / 16;
      UNROLL for (int t = 0; t < kTokens; ++t) {
        const RunScale x = input.scales(t)[place];
        float& sum = sums[t][part];
        const uint4 codes = input.codes(t)[place];
        // Several tokens share the work of decoding, and then the plain product is the cheaper.
        const int dot = kTokens == 1 ? runDot<Format>(run, block, slice, part, codes, x.sum)
                                     : dotSigned(run.codes, codes);
        sum = addRun(sum, run.scale, x.scale, dot);
        if constexpr (Format::kHasMin) sum = addRun(sum, run.min, x.scale, x.sum);
      }
    }
  }
}

/**
 * All of a warp's threads call it; each of a row's `lanes` threads gets the results. They are at
 * least a block's slices, so that a thread takes the same slice of each of its blocks.
 */
template <int kTokens>
SHARED void rowDot(float (&results)[kTokens], int format, const uint8_t* row, unsigned lanes,
                   const StagedInput& input) {
  withFormat(format, [&]<class Format>(Format) {
    const unsigned lane = threadIdx.x & (lanes - 1), blocks = input.columns / Format::kWeights;
    float sums[kTokens][Format::kParts] = {};
#pragma unroll 1
    for (unsigned b = lane / Format::kSlices; b < blocks; b += lanes / Format::kSlices) {
      addSlice<Format>(sums, row + b * Format::kBytes, lane % Format::kSlices, b * Format::kWeights,
                       input);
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
