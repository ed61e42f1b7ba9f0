// Stored rows as floats, sixteen at a time, for the kernels that do not multiply in integers.
#pragma once

#include "../common/formats.h"
#include "threads.cuh"

namespace moraine {

/** Eight stored floats, held in registers so that they arrive by wide loads. */
template <class Format>
struct FloatSlice {
  uint4 stored[Format::kBytes / 16];

  SHARED explicit FloatSlice(const void* slice, bool present = true) {
    UNROLL for (int i = 0; i < Format::kBytes / 16; ++i) {
      stored[i] = present ? static_cast<const uint4*>(slice)[i] : uint4{};
    }
  }

  SHARED float operator[](int i) const {
    return Format::value(reinterpret_cast<const uint8_t*>(stored), i);
  }
  SHARED float4 four(int i) const {
    return {(*this)[i], (*this)[i + 1], (*this)[i + 2], (*this)[i + 3]};
  }
};

/** A row as a list of slices of kParts runs, with slices numbered along the whole row. */
template <class Format>
struct FloatRuns {
  static constexpr int kParts = Format::kIsFloat ? 1 : Format::kParts;
  static constexpr int kSliceWeights = 16 * kParts;

  static SHARED unsigned start(unsigned index, int part) {
    if constexpr (Format::kIsFloat) {
      return 16 * index;
    } else {
      return index / Format::kSlices * Format::kWeights +
             Format::start(index % Format::kSlices, part);
    }
  }

  /** A row of floats may end half-way through its last run; the rest is then zero. */
  static SHARED void decode(float (&values)[16], const uint8_t* row, int columns, unsigned index,
                            int part) {
    if constexpr (Format::kIsFloat) {
      const FloatSlice<Format> low(row + 2 * index * Format::kBytes);
      const FloatSlice<Format> high(row + (2 * index + 1) * Format::kBytes,
                                    16 * index + 8 < columns);
      UNROLL for (int i = 0; i < 16; ++i) values[i] = i < 8 ? low[i] : high[i - 8];
    } else {
      const uint8_t* block = row + index / Format::kSlices * Format::kBytes;
      const Run run = Format::decode(block, index % Format::kSlices, part);
      UNROLL for (int i = 0; i < 16; ++i) {
        // A byte in the mantissa of 2^23 converts with an addition, at four times cvt's rate.
        const uint32_t biased =
            pickBytes(run.codes.at[i / 4] ^ 0x80808080, 0x4b000000, 0x7440 + i % 4);
        values[i] = fmaf(floatFromBits(biased) - 8388736.0f, run.scale, run.min);
      }
    }
  }
};

/** Calls write(row, column, four floats, four more) over a matrix, 64 columns to a thread. */
template <class Write>
SHARED void forEachEight(const Matrix& matrix, Write write) {
  const int pieces = ceilDiv(matrix.columns, 64);
  const size_t row = threadInGrid() / pieces;
  if (row >= matrix.rows) return;
  withFormat(matrix.format, [&]<class Format>(Format) {
    using Runs = FloatRuns<Format>;
    constexpr int kSlices = 64 / Runs::kSliceWeights;
    for (int slice = 0; slice < kSlices; ++slice) {
      const int index = threadInGrid() % pieces * kSlices + slice;
      if (index * Runs::kSliceWeights >= matrix.columns) break;
      UNROLL for (int part = 0; part < Runs::kParts; ++part) {
        float v[16];
        Runs::decode(v, rowOf(matrix.data, row, matrix.row_bytes), matrix.columns, index, part);
        UNROLL for (int i = 0; i < 16; i += 8) {
          const int column = Runs::start(index, part) + i;
          if (column >= matrix.columns) break;
          write(row, column, float4{v[i], v[i + 1], v[i + 2], v[i + 3]},
                float4{v[i + 4], v[i + 5], v[i + 6], v[i + 7]});
        }
      }
    }
  });
}

}  // namespace moraine
