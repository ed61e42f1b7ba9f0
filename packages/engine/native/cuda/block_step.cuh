// What block_product.cuh holds in shared memory for a block format, and how it gets there.
// A step is 128 columns. Weights arrive in the background for two steps at a time, and inputs for
// one.
#pragma once

#include "dequantize.cuh"
#include "packed_tile.cuh"
#include "rounding.cuh"
#include "scaled_dots.cuh"

namespace moraine {

constexpr int kStepColumns = 128;

using WeightPanel = Panel<kTileSide, kStepColumns / 16, false>;
using InputPanel = Panel<kTileSide, kStepColumns / 16, false>;

template <class Format, int kStripBytes>
struct Step {
  static constexpr int kWithMin = Format::kHasMin ? kTileSide : 1;

  WeightPanel weights;
  InputPanel inputs[2];
  uint4 strips[kTileSide / kStripRows][kStripBytes / 16];  // each warp's, not yet decoded
  float4 scales[2][kTileSide];                             // of four runs
  PairScales input_scales[4][kTileSide / 2];               // of each group
  float4 mins[2][kWithMin];
  float input_totals[8][kWithMin];  // of each run

  SHARED uint8_t* ownStrip() { return reinterpret_cast<uint8_t*>(strips[warpId()]); }
};

/** The 16 rows that a warp decodes, from the file's blocks. Two lanes share a row. */
template <class Format>
class StoredStrip {
  static constexpr int kLoadBytes = kStripColumns / Format::kWeights * Format::kBytes;
  /** An odd number of pieces keeps the rows in different banks, but Q8_0 has no room for that. */
  static constexpr int kRowBytes = 16 * ((kLoadBytes + 30) / 16 | !kIsOneOf<Format, Q8_0>);

 public:
  using Shared = Step<Format, kStripRows * kRowBytes>;

  /** They go to the panel's rows from `at`. Past the matrix's last row, that one is repeated. */
  SHARED StoredStrip(const Matrix& matrix, int first_row, int at)
      : row_(at + laneId() / 2),
        source_(
            rowOf(matrix.data, min(first_row + laneId() / 2, matrix.rows - 1), matrix.row_bytes)),
        left_(matrix.row_bytes) {}

  /** Starts to bring the next 256 columns, once those before have been decoded. */
  SHARED void load(Shared& step) {
    __syncwarp();
    const int skew = reinterpret_cast<uintptr_t>(source_) % 16, own = 16 * half() - skew;
    const int bytes = min(kLoadBytes, left_) - own;
    uint8_t* const target = room(step) + 16 * half();
    UNROLL for (int i = 0; i < kLoadBytes + 15; i += 32) {
      if (i < bytes) copyAsync(target + i, source_ + own + i);
    }
    skew_ = skew, source_ += kLoadBytes, left_ -= kLoadBytes;
    if (128 * (half() + 1) < left_) prefetchLine(source_ + 128 * (half() + 1));
  }

  /** A lane decodes 64 columns. From column `width` on they are zero. */
  SHARED void decode(Shared& step, unsigned column, int width) const {
    constexpr unsigned kSliceWeights = 16 * Format::kParts;
    UNROLL for (int i = 0; i < 4 / Format::kParts; ++i) {
      const unsigned own = half() * 4 / Format::kParts + i;
      const unsigned index = column % kStripColumns / kSliceWeights + own;
      const bool present = Format::kWeights > kStepColumns || column + own * kSliceWeights < width;
      const uint8_t* block = room(step) + skew_ + index / Format::kSlices * Format::kBytes;
      Run runs[Format::kParts];
      UNROLL for (int part = 0; part < Format::kParts; ++part) {
        runs[part] = Format::decode(block, index % Format::kSlices, part);
      }
      UNROLL for (int part = 0; part < Format::kParts; ++part) {
        const unsigned first = FloatRuns<Format>::start(own, 0) / 16;
        const unsigned n = first + FloatRuns<Format>::start(0, part) / 16;
        const auto& [codes, scale, min] = runs[part];
        *step.weights.at(row_, n) = {codes.at[0], codes.at[1], codes.at[2], codes.at[3]};
        if (!kScalesRuns<Format> && (n - first) % 2 != 0) continue;
        (&step.scales[n / 4][row_].x)[n % 4] = present ? scale : 0.0f;
        if (Format::kHasMin) (&step.mins[n / 4][row_].x)[n % 4] = present ? min : 0.0f;
      }
    }
  }

 private:
  static SHARED unsigned half() { return threadIdx.x % 2; }
  static SHARED uint8_t* room(Shared& step) { return step.ownStrip() + laneId() / 2 * kRowBytes; }

  const int row_;
  const uint8_t* source_;
  int left_;
  int skew_ = 0;
};

/** The same from a packed matrix. */
template <class Format>
class PackedStrip {
  static constexpr int kBytes = Packing<Format>::kBytes;

 public:
  using Shared = Step<Format, kBytes>;

  SHARED PackedStrip(const Matrix& matrix, int first_row, int at)
      : row_(at + mmaGroup()),
        left_(matrix.columns / kStripColumns),
        source_(rowOf(matrix.data, min(first_row, matrix.rows - 1) / kStripRows, left_ * kBytes) +
                16 * laneId()) {}

  SHARED void load(Shared& step) {
    __syncwarp();
    UNROLL for (int i = 0; i < kBytes; i += 512) {
      if (i + 16 * laneId() < kBytes) copyAsync(step.ownStrip() + 16 * laneId() + i, source_ + i);
    }
    source_ += kBytes;
    if (--left_ > 0 && 128 * laneId() < kBytes) prefetchLine(source_ + 112 * laneId());
  }

  SHARED void decode(Shared& step, unsigned column, int) const {
    if (column % kStripColumns == 0) return decodeHalf<0>(step);
    decodeHalf<1>(step);
  }

 private:
  template <int kHalf>
  SHARED void decodeHalf(Shared& step) const {
    using Tile = PackedTile<Format>;
    const Tile tile(step.ownStrip());
    UNROLL for (int i = 0; i < 16; ++i) {
      const auto term = [&](int k) {
        const uint4 codes = tile.codes(4 * kHalf + i / 4, k);
        return (&codes.x)[i % 4];
      };
      (&step.weights.at(row_ + i % 2 * 8, i / 2)->x)[mmaPlace()] =
          Tile::kTerms == 2 ? __vadd4(term(0), term(1)) : term(0);
    }
    UNROLL for (int i = 0; i < 4; ++i) {
      const auto four = [&](auto of) {
        const int run = 8 * kHalf + i / 2 * 4;
        return float4{of(run), of(run + 1), of(run + 2), of(run + 3)} * Tile::kUnit;
      };
      const int row = row_ + i % 2 * 8;
      if (mmaPlace() > 0) break;
      step.scales[i / 2][row] = four([&](int run) { return tile.scale(i % 2, run); });
      if constexpr (Format::kHasMin) {
        step.mins[i / 2][row] = four([&](int run) { return tile.min(i % 2, run); });
      }
    }
  }

  const int row_;
  int left_;  // tiles
  const uint8_t* source_;
};

/**
 * A row of rounded inputs, which two lanes bring. Past its end the scales are zero, so any codes
 * will do.
 */
class StepInput {
 public:
  SHARED StepInput(const Activations& x, int row) : codes_(roundedCodes(x, row)), width_(x.width) {}

  SHARED void load(InputPanel& panel, int column) const {
    uint4* const target = panel.at(token(), half());
    const int left = width_ - column;
    const uint8_t* own = codes_ + column + 16 * half();
    UNROLL for (int i = 0; i < kStepColumns; i += kGroup) {
      if (i < left) copyAsync(target + i / 16, own + i);
    }
  }

  /** Of two groups, each with two RunScales. */
  struct Scales {
    float4 groups[2];
  };

  SHARED Scales scales(unsigned column) const {
    const float4* all = reinterpret_cast<const float4*>(codes_ + width_) + column / kGroup + half();
    const int left = width_ - column - half() * kGroup;
    return {{left > 0 ? all[0] : float4{}, left > 2 * kGroup ? all[2] : float4{}}};
  }

  template <class Format, int kBytes>
  SHARED void store(Step<Format, kBytes>& step, const Scales& scales) const {
    UNROLL for (int i = 0; i < 2; ++i) {
      const auto [scale, first_sum, _, second_sum] = scales.groups[i];
      const int group = 2 * i + half();
      step.input_scales[group][token() / 2].set(token(), scale);
      if constexpr (Format::kHasMin) {
        const float first = scale * __float_as_int(first_sum);
        const float second = scale * __float_as_int(second_sum);
        step.input_totals[2 * group][token()] = kScalesRuns<Format> ? first : first + second;
        if (kScalesRuns<Format>) step.input_totals[2 * group + 1][token()] = second;
      }
    }
  }

 private:
  static SHARED unsigned token() { return threadIdx.x / 2; }
  static SHARED unsigned half() { return threadIdx.x % 2; }

  const uint8_t* const codes_;
  const int width_;
};

}  // namespace moraine
