// One token's input to an expert's matrix, in shared memory and in the form that its format
// multiplies with. The whole block fills it, and no barrier follows.
#pragma once

#include "rounding.cuh"
#include "slice_dot.cuh"

namespace moraine {

/**
 * For a block format. Slices come in chunks, so that within one all that a lane reads lies at fixed
 * distances, and neighbouring slices are in neighbouring banks. A chunk has the codes of each part,
 * then the scales of each pair of parts: 16 bytes to a slice in either case.
 */
template <class Format, bool = Format::kIsFloat>
class StagedInput {
 public:
  static constexpr unsigned kChunkSlices = Format::kSlices > 4 ? Format::kSlices : 4;

  const int columns;

  /** So many bytes into the block's dynamic shared memory. */
  SHARED StagedInput(int columns, int at) : columns(columns), data_(dynamicShared() + at) {}

  SHARED uint8_t* slice(unsigned chunk, unsigned within) const {
    return data_ + chunk * kChunkBytes + 16 * within;
  }
  static SHARED uint4& codes(uint8_t* slice, int part) {
    return *reinterpret_cast<uint4*>(slice + part * kRowBytes);
  }
  /** Its `sum` is what a product starts from, or for a format with minima the plain sum. */
  static SHARED RunScale& scale(uint8_t* slice, int part) {
    return reinterpret_cast<RunScale*>(&codes(slice, Format::kParts + part / 2))[part % 2];
  }

  SHARED void stage(const Activations& x, int row) const {
    if (x.rounded) return copy(roundedCodes(x, row), roundedScales(x, row));
    const float* values = rowOf(x.values, row, x.width);
#pragma unroll 2
    for (int first = 128 * warpId(); first < columns; first += 4 * blockDim.x) {
      const int column = first + 4 * laneId();
      put(column, roundAcrossLanes(load4(values + min(column, columns - 4))));
    }
  }

 private:
  using Weights = Slice<Format>;
  static constexpr int kRowBytes = 16 * kChunkSlices;
  // The next chunk takes the other banks.
  static constexpr int kChunkBytes = Format::kParts * 3 / 2 * kRowBytes | 64;

  struct Place {
    uint8_t* slice;
    int part;
  };

  SHARED void put(unsigned column, Rounded four) const {
    if (column >= columns) return;
    const Place place = placeOf(column / 16);
    uint4& run = codes(place.slice, place.part);
    if constexpr (Weights::kIsCrossed) {
      UNROLL for (int i = 0; i < 4; ++i) {
        reinterpret_cast<uint8_t*>(&run)[4 * i + column % 16 / 4] = four.codes >> 8 * i;
      }
    } else {
      (&run.x)[column % 16 / 4] = four.codes;
    }
    if (column % 16 == 0) putScale(place, four.run);
  }

  SHARED void copy(const uint8_t* rounded, const RunScale* scales) const {
#pragma unroll 1
    for (unsigned run = threadIdx.x; run < columns / 16u; run += blockDim.x) {
      const Words words = loadWords<16>(rounded + 16 * run);
      const RunScale run_scale = scales[run];
      const Words own = Weights::kIsCrossed ? transposed(words) : words;
      const Place place = placeOf(run);
      codes(place.slice, place.part) = {own.at[0], own.at[1], own.at[2], own.at[3]};
      putScale(place, run_scale);
    }
  }

  SHARED Place placeOf(unsigned run) const {
    const unsigned part = Format::partOfRun(run), index = part / Format::kParts;
    return {slice(index / kChunkSlices, index % kChunkSlices), int(part % Format::kParts)};
  }

  static SHARED void putScale(Place place, RunScale run) {
    if (!Format::kHasMin) run.sum *= -Weights::kOffset;
    scale(place.slice, place.part) = run;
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

/** For floats: the first four of every eight, then the last four. */
template <class Format>
class StagedInput<Format, true> {
 public:
  static constexpr unsigned kChunkSlices = 1;

  const int columns;

  SHARED StagedInput(int columns, int at) : columns(columns), data_(dynamicShared() + at) {}

  SHARED uint8_t* slice(unsigned chunk, unsigned) const { return data_ + 16 * chunk; }
  SHARED float* floats(uint8_t* slice, int half) const {
    return reinterpret_cast<float*>(slice) + half * (columns / 2u);
  }

  SHARED void stage(const Activations& x, int row) const {
#pragma unroll 2
    for (unsigned i = 4 * threadIdx.x; i < columns; i += 4 * blockDim.x) {
      store4(floats(slice(i / 8, 0), i / 4 % 2), load4(rowOf(x.values, row, x.width) + i));
    }
  }

 private:
  uint8_t* const data_;
};

}  // namespace moraine
