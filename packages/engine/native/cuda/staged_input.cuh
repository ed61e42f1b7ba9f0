// A few tokens' inputs to a matrix, in shared memory and in the form that its format multiplies
// with. backend/cuda/tiling.ts knows the size.
#pragma once

#include "../common/formats.h"
#include "threads.cuh"

namespace moraine {

/**
 * kFloats: the first four of every eight floats, then the last four, so that lanes read neighbours.
 * kRuns: each run's codes, then each run's scale. A gap after every eighth run spreads them over
 * the banks. kCrossedRuns: the same, with a run's 4 × 4 codes transposed, as Q2_0 packs its own.
 */
enum class Layout { kFloats, kRuns, kCrossedRuns };

template <class Format>
constexpr Layout kLayoutOf = Format::kIsFloat ? Layout::kFloats : Layout::kRuns;
template <>
constexpr Layout kLayoutOf<Q2_0> = Layout::kCrossedRuns;

SHARED Layout layoutOf(int format) {
  if (isFloatFormat(format)) return Layout::kFloats;
  return format == kFormatId<Q2_0> ? Layout::kCrossedRuns : Layout::kRuns;
}

struct alignas(8) RunScale {
  float scale;
  int sum;  // of the run's codes, for formats with a minimum or an offset
};

struct StagedInput {
  uint8_t* data;
  int columns;
  Layout layout;

  /** For a matrix, so many bytes into the block's dynamic shared memory. */
  SHARED StagedInput(const Matrix& matrix, int columns, int at = 0)
      : data(dynamicShared() + at), columns(columns), layout(layoutOf(matrix.format)) {}

  /** The same for a known format, which leaves only its own layout's code. */
  template <class Format>
  SHARED StagedInput(Format, int columns, int at = 0)
      : data(dynamicShared() + at), columns(columns), layout(kLayoutOf<Format>) {}

  static SHARED int place(unsigned run) { return run + run / 8; }
  SHARED int places() const { return (place(columns / 16u) + 1) & ~1; }
  SHARED uint4* codes(int token) const {
    return reinterpret_cast<uint4*>(data + token * places() * 24);
  }
  SHARED RunScale* scales(int token) const {
    return reinterpret_cast<RunScale*>(codes(token) + places());
  }

  /** The four floats from a column. */
  SHARED float* floats(int token, unsigned column) const {
    const int plane = 2 * token + column / 4 % 2;
    return reinterpret_cast<float*>(data) + plane * (columns / 2u) + column / 8 * 4;
  }

  /** The first line after it. */
  SHARED uint8_t* end(int tokens) const {
    return data +
           tokens * (((layout == Layout::kFloats ? 4 * columns : 24 * places()) + 127) & ~127);
  }

  /** The block fills it from load(token, column), which gives four floats. No barrier follows. */
  template <int kTokens, class Load>
  SHARED void stage(int tokens, Load load) const {
    if (layout == Layout::kFloats) return stageFloats<kTokens>(tokens, load);
    const unsigned runs = columns / 16u, count = (kTokens == 1 ? 1 : tokens) * runs;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
      int token = 0;
      UNROLL for (int t = 1; t < kTokens; ++t) token += i >= t * runs;
      const unsigned run = i - token * runs;
      float4 values[4];
      UNROLL for (int j = 0; j < 4; ++j) values[j] = load(token, 16 * run + 4 * j);
      round(values, token, run);
    }
  }

  /** The lanes of a warp put neighbouring columns, from a multiple of 32. Not to the bit. */
  SHARED void put(int token, unsigned column, float value) const {
    if (layout == Layout::kFloats) {
      floats(token, column)[column % 4] = value;
      return;
    }
    const float largest =
        floatFromBits(__reduce_max_sync(kAllLanes, __float_as_uint(fabsf(value))));
    const int code = roundTo8(value, largest > 0x1p-100f ? __fdividef(127.0f, largest) : 0.0f);
    const int first_sum = __reduce_add_sync(kAllLanes, laneId() < 16 ? code : 0);
    const int second_sum = __reduce_add_sync(kAllLanes, laneId() < 16 ? 0 : code);
    const int at = place(column / 16), i = column % 16;
    const int byte = layout == Layout::kCrossedRuns ? i % 4 * 4 + i / 4 : i;
    reinterpret_cast<int8_t*>(codes(token) + at)[byte] = code;
    if (i == 0)
      scales(token)[at] = {largest * (1.0f / 127), laneId() < 16 ? first_sum : second_sum};
  }

 private:
  template <int kTokens, class Load>
  SHARED void stageFloats(int tokens, Load load) const {
#pragma unroll 1
    for (unsigned column = 8 * threadIdx.x; column < columns; column += 8 * blockDim.x) {
      float4 values[2 * kTokens];
      UNROLL for (int i = 0; i < 2 * kTokens; ++i) {
        values[i] = load(kTokens == 1 ? 0 : min(i / 2, tokens - 1), column + i % 2 * 4);
      }
      UNROLL for (int i = 0; i < 2 * kTokens; ++i) {
        store4(floats(i / 2, column + i % 2 * 4), values[i]);
      }
    }
  }

  static SHARED Words transposed(Words rows) {
    Words columns;
    UNROLL for (int i = 0; i < 2; ++i) {
      const uint32_t upper = pickBytes(rows.at[0], rows.at[1], i ? 0x7362 : 0x5140);
      const uint32_t lower = pickBytes(rows.at[2], rows.at[3], i ? 0x7362 : 0x5140);
      columns.at[2 * i] = pickBytes(upper, lower, 0x5410);
      columns.at[2 * i + 1] = pickBytes(upper, lower, 0x7632);
    }
    return columns;
  }

  /** The neighbouring thread has the other half of the group. */
  SHARED void round(const float4 (&values)[4], int token, unsigned run) const {
    float largest = 0.0f;
    UNROLL for (const float4& v : values) {
      largest = fmaxf(largest, fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))));
    }
    largest = fmaxf(largest, __shfl_xor_sync(__activemask(), largest, 1));
    const float inverse = groupInverse(largest);
    // roundTo8, by an addition that leaves the rounded value in the lowest byte.
    const auto code = [&](float value) { return __float_as_uint(value * inverse + 0x1.8p23f); };
    Words words;
    int sum = 0;
    UNROLL for (int j = 0; j < 4; ++j) {
      const float4 v = values[j];
      words.at[j] = pickBytes(pickBytes(code(v.x), code(v.y), 0x40),
                              pickBytes(code(v.z), code(v.w), 0x40), 0x5410);
      sum = __dp4a(static_cast<int>(words.at[j]), static_cast<int>(kEachByte), sum);
    }
    if (layout == Layout::kCrossedRuns) words = transposed(words);
    codes(token)[place(run)] = {words.at[0], words.at[1], words.at[2], words.at[3]};
    scales(token)[place(run)] = {groupScale(largest), sum};
  }
};

}  // namespace moraine
