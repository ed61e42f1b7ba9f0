// A few tokens' inputs to a matrix, in shared memory and in the form that its format multiplies
// with. The whole block fills it, and no barrier follows.
#pragma once

#include "rounding.cuh"
#include "slice_dot.cuh"

namespace moraine {

/** A whole number of lines. backend/cuda/tiling.ts has the same formula. */
SHARED int stagedBytes(const Matrix& matrix, int columns, int tokens) {
  if (isFloatFormat(matrix.format)) return (4 * columns * tokens + 127) & ~127;
  return (columns + 255u) / 256 * (384 * tokens + 128);
}

/**
 * For a block format. Slices come in chunks, so that within one all that a lane reads lies at fixed
 * distances, and neighbouring slices are in neighbouring banks. A chunk has for each token the
 * codes of each part, then the scales of each pair of parts: 16 bytes to a slice in either case.
 */
template <class Format, int kTokens, bool = Format::kIsFloat>
class InputLayout {
 public:
  static constexpr unsigned kChunkSlices = Format::kSlices > 4 ? Format::kSlices : 4;

  const int columns;

  /** So many bytes into the block's dynamic shared memory. */
  SHARED explicit InputLayout(int columns, int at = 0)
      : columns(columns), data_(dynamicShared() + at) {}

  SHARED uint8_t* slice(unsigned chunk, unsigned within) const {
    return data_ + chunk * kChunkBytes + 16 * within;
  }
  static SHARED uint4& codes(uint8_t* slice, int token, int part) {
    return *reinterpret_cast<uint4*>(slice + token * kTokenBytes + part * kRowBytes);
  }
  /** Its `sum` is what a product starts from, or for a format with minima the plain sum. */
  static SHARED RunScale& scale(uint8_t* slice, int token, int part) {
    return reinterpret_cast<RunScale*>(&codes(slice, token, Format::kParts + part / 2))[part % 2];
  }

  /** The lanes of a warp put neighbouring values, from the start of a group. */
  SHARED void put(int token, unsigned column, float value) const {
    const Rounded rounded = roundAcrossLanes(value);
    const Place place = placeOf(column / 16);
    putCode(place, token, column % 16, rounded.codes);
    if (column % 16 == 0) putScale(place, token, rounded.run);
  }

  /** Lanes past the last column take part, and write nothing. */
  SHARED void put(int token, unsigned column, float4 values) const {
    const Rounded rounded = roundAcrossLanes(values);
    const Place place = placeOf(column / 16);
    if (column >= columns) return;
    if constexpr (Weights::kIsCrossed) {
      UNROLL for (int i = 0; i < 4; ++i) {
        putCode(place, token, column % 16 + i, rounded.codes >> 8 * i);
      }
    } else {
      (&codes(place.slice, token, place.part).x)[column % 16 / 4] = rounded.codes;
    }
    if (column % 16 == 0) putScale(place, token, rounded.run);
  }

  /** Token t is row rowFor(t) of the rounded copy. */
  template <class RowFor>
  SHARED void copy(const Activations& x, RowFor rowFor) const {
#pragma unroll 1
    for (unsigned run = threadIdx.x; run < columns / 16u; run += blockDim.x) {
      Words words[kTokens];
      RunScale scales[kTokens];
      UNROLL for (int t = 0; t < kTokens; ++t) {
        words[t] = loadWords<16>(roundedCodes(x, rowFor(t)) + 16 * run);
        scales[t] = roundedScales(x, rowFor(t))[run];
      }
      const Place place = placeOf(run);
      UNROLL for (int t = 0; t < kTokens; ++t) {
        const Words own = Weights::kIsCrossed ? transposed(words[t]) : words[t];
        codes(place.slice, t, place.part) = {own.at[0], own.at[1], own.at[2], own.at[3]};
        putScale(place, t, scales[t]);
      }
    }
  }

 private:
  using Weights = Slice<Format, kTokens>;
  static constexpr int kRowBytes = 16 * kChunkSlices;
  static constexpr int kTokenBytes = Format::kParts * 3 / 2 * kRowBytes;
  static constexpr int kChunkBytes = kTokens * kTokenBytes | 64;  // the next takes the other banks

  struct Place {
    uint8_t* slice;
    int part;
  };

  SHARED Place placeOf(unsigned run) const {
    const unsigned part = Format::partOfRun(run), index = part / Format::kParts;
    return {slice(index / kChunkSlices, index % kChunkSlices), int(part % Format::kParts)};
  }

  static SHARED void putCode(Place place, int token, unsigned i, uint8_t code) {
    const int byte = Weights::kIsCrossed ? i % 4 * 4 + i / 4 : i;
    reinterpret_cast<uint8_t*>(&codes(place.slice, token, place.part))[byte] = code;
  }

  static SHARED void putScale(Place place, int token, RunScale run) {
    if (!Format::kHasMin) run.sum *= -Weights::kOffset;
    scale(place.slice, token, place.part) = run;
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

  uint8_t* const data_;
};

/** For floats: a token has the first four of every eight, then the last four. */
template <class Format, int kTokens>
class InputLayout<Format, kTokens, true> {
 public:
  static constexpr unsigned kChunkSlices = 1;

  const int columns;

  SHARED explicit InputLayout(int columns, int at = 0)
      : columns(columns), data_(dynamicShared() + at) {}

  SHARED uint8_t* slice(unsigned chunk, unsigned) const { return data_ + 16 * chunk; }
  SHARED float* floats(uint8_t* slice, int token, int half) const {
    return reinterpret_cast<float*>(slice) + (2 * token + half) * (columns / 2u);
  }

  SHARED void put(int token, unsigned column, float value) const { *at(token, column) = value; }
  SHARED void put(int token, unsigned column, float4 values) const {
    if (column < columns) store4(at(token, column), values);
  }

 private:
  SHARED float* at(int token, unsigned column) const {
    return floats(slice(column / 8, 0), token, column / 4 % 2) + column % 4;
  }

  uint8_t* const data_;
};

template <class Format, int kTokens>
struct StagedInput : InputLayout<Format, kTokens> {
  using InputLayout<Format, kTokens>::InputLayout;

  /** From load(token, column), which gives four floats. */
  template <class Load>
  SHARED void stage(Load load) const {
    const int stride = 4 * blockDim.x, own = 4 * laneId();
#pragma unroll 1
    for (int first = 128 * warpId(); first < this->columns; first += 2 * stride) {
      float4 values[2][kTokens];
      UNROLL for (int i = 0; i < 2 * kTokens; ++i) {
        const int column = min(first + i / kTokens * stride + own, this->columns - 4);
        values[i / kTokens][i % kTokens] = load(i % kTokens, column);
      }
      UNROLL for (int i = 0; i < 2 && first + i * stride < this->columns; ++i) {
        const int column = first + i * stride + own;
        UNROLL for (int t = 0; t < kTokens; ++t) this->put(t, column, values[i][t]);
      }
    }
  }

  /** Token t is row rowFor(t) of x, or of its rounded copy if there is one that serves. */
  template <class RowFor>
  SHARED void stageRows(const Activations& x, RowFor rowFor) const {
    if constexpr (!Format::kIsFloat) {
      if (x.rounded) return this->copy(x, rowFor);
    }
    stage([&](int t, int column) { return load4(x.values + rowFor(t) * x.width + column); });
  }
};

}  // namespace moraine
