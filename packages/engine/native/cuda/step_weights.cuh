// How a warp of block_product.cuh gets its 32 rows into registers. They arrive in shared memory in
// the background, a few steps at a time, and the warp decodes each step for itself.
#pragma once

#include "packed_tile.cuh"
#include "step_inputs.cuh"

namespace moraine {

constexpr int kWarpRows = 2 * kStripRows;

/** A unit is the columns under one scale. A lane's rows are g, g + 8, g + 16 and g + 24. */
template <int kStepUnits, bool kWithMin>
struct StepWeights {
  static constexpr int kUnits = kStepUnits;
  static constexpr bool kHasMin = kWithMin;

  uint2 codes[2][kStepRuns];  // for each strip
  float scales[kUnits][4];
  float mins[kUnits][4];
};

/** From the file's blocks. Each lane decodes a row, and hands it round through shared memory. */
template <class Format>
class StoredRows {
 public:
  using Weights = StepWeights<kScalesRuns<Format> ? 4 : 2, Format::kHasMin>;
  /** Formats of five bits or more load half as much, if their blocks allow it. */
  static constexpr int kLoadColumns = Format::kWeights == 32 && Format::kBytes > 18 ? 128 : 256;

 private:
  static constexpr int kLoadBytes = kLoadColumns / Format::kWeights * Format::kBytes;
  /** A row is copied from the 16-byte boundary before it. */
  static constexpr int kSpanBytes =
      kLoadBytes + (Format::kBytes % 16 == 0 ? 0 : 16 - (Format::kBytes & -Format::kBytes));
  /** An odd number of chunks keeps the rows in different banks, but Q6_K has no room for that. */
  static constexpr int kRowChunks = (kSpanBytes + 15) / 16 | !kIsOneOf<Format, Q6_K>;

 public:
  struct Room {
    uint4 rows[kWarpRows][kRowChunks];
    uint4 run[kWarpRows];
  };

  /** Past the matrix's last row, that one is repeated. */
  SHARED StoredRows(const Matrix& matrix, int first_row, Room& room)
      : target_(held(room.rows[laneId() / 2] + laneId() % 2)),
        row_(held(room.rows[laneId()])),
        own_run_(held(room.run + laneId())),
        strip_runs_(held(room.run + laneId() % 16)),
        row_bytes_(held(matrix.row_bytes)) {
    const auto start = [&](int r) {
      return rowOf(matrix.data, min(first_row + r, matrix.rows - 1), matrix.row_bytes);
    };
    UNROLL for (int i = 0; i < 2; ++i) sources_[i] = start(kStripRows * i + laneId() / 2);
    skew_ = held(reinterpret_cast<uintptr_t>(start(laneId())));
  }

  /** Starts to bring the columns from this one, once those before have been decoded. */
  SHARED void load(unsigned column) {
    __syncwarp();
    const int offset = column / kLoadColumns * kLoadBytes, left = row_bytes_ - offset;
    const int side = laneId() % 2;
    UNROLL for (int i = 0; i < 2; ++i) {
      const uint8_t* source = sources_[i] + offset;
      const int own = 16 * side - static_cast<int>(reinterpret_cast<uintptr_t>(source) % 16);
      const int bytes = min(kLoadBytes, left) - own;
      uint4* const target = target_ + kStripRows * kRowChunks * i;
      UNROLL for (int at = 0; at < kSpanBytes; at += 32) {
        if (at < bytes) copyAsync(target + at / 16, source + own + at);
      }
      const int ahead = kLoadBytes + 128 * (side + 1);
      if (ahead < left) prefetchLine(source + ahead);
    }
  }

  /** From column `width` on the weights are zero. */
  SHARED Weights decode(unsigned column, unsigned width) const {
    Run runs[kStepRuns];
    // In some formats a slice spans two steps, and a decoder's part has to be a constant.
    if (Format::partOfRun(kStepRuns) != kStepRuns && column / kStepColumns % 2 == 1) {
      decodeRuns(runs, column - kStepColumns, kStepRuns);
    } else {
      decodeRuns(runs, column, 0);
    }
    Weights weights;
    UNROLL for (int n = 0; n < kStepRuns; ++n) {
      const auto& [codes, scale, min] = runs[n];
      __syncwarp();
      storeChunk(own_run_, codes);
      __syncwarp();
      UNROLL for (int m = 0; m < 2; ++m) {
        weights.codes[m][n] = loadTwoPieces(strip_runs_ + kStripRows * m);
      }
      constexpr int kUnitRuns = kStepRuns / Weights::kUnits;
      if (n % kUnitRuns != 0) continue;
      const bool present = Format::kWeights > kGroup || n == 0 || column + kGroup < width;
      handRound(weights.scales[n / kUnitRuns], present ? scale : 0.0f);
      if (Format::kHasMin) handRound(weights.mins[n / kUnitRuns], present ? min : 0.0f);
    }
    return weights;
  }

 private:
  /** Those from the `first` after this column. */
  SHARED void decodeRuns(Run (&runs)[kStepRuns], unsigned column, int first) const {
    const unsigned skew =
        Format::kBytes % 16 == 0 ? 0 : (skew_ + column / kLoadColumns * kLoadBytes) % 16;
    const uint8_t* row = reinterpret_cast<const uint8_t*>(row_) + skew;
    const unsigned slices_before = column % kLoadColumns / (16 * Format::kParts);
    UNROLL for (int n = 0; n < kStepRuns; ++n) {
      const unsigned part = Format::partOfRun(first + n);
      const unsigned slice = slices_before + part / Format::kParts;
      runs[n] = Format::decode(row + slice / Format::kSlices * Format::kBytes,
                               slice % Format::kSlices, part % Format::kParts);
    }
  }

  SHARED void handRound(float (&rows)[4], float own) const {
    UNROLL for (int i = 0; i < 4; ++i) rows[i] = __shfl_sync(kAllLanes, own, 8 * i + group_);
  }

  uint4* const target_;
  const uint4* const row_;
  uint4* const own_run_;
  const uint4* const strip_runs_;
  const int row_bytes_;
  const unsigned group_ = held(mmaGroup());
  const uint8_t* sources_[2];  // of the rows that this lane helps to copy
  unsigned skew_;              // of the row that it decodes
};

/** From a packed matrix, half a tile at a time. */
template <class Format>
class PackedRows {
  using P = Packing<Format>;
  using Tile = PackedTile<Format>;
  /** Q3_K's codes times their steps still fit a byte, which halves the work of scaling. */
  static constexpr bool kFolds = kIsOneOf<Format, Q3_K>;
  /** With an odd number of chunks, both halves need the middle one. */
  static constexpr int kChunks = (P::kBits + 1) / 2, kSecondHalfAt = P::kBits / 2 * 512;
  static constexpr int kTailBytes = P::kBytes - P::kScalesAt;

 public:
  using Weights = StepWeights<kScalesRuns<Format> && !kFolds ? 4 : 2, Format::kHasMin>;
  static constexpr int kLoadColumns = kStripColumns / 2;

  struct Room {
    alignas(16) uint8_t strips[2][512 * kChunks + kTailBytes];
  };

  SHARED PackedRows(const Matrix& matrix, int first_row, Room& room)
      : room_(room), tiles_(matrix.columns / kStripColumns) {
    UNROLL for (int m = 0; m < 2; ++m) {
      const int strip = min(first_row + kStripRows * m, matrix.rows - 1) / kStripRows;
      sources_[m] = rowOf(matrix.data, strip, tiles_ * P::kBytes) + 16 * laneId();
    }
  }

  SHARED void load(unsigned column) {
    __syncwarp();
    const bool first = column % kStripColumns == 0;
    UNROLL for (int m = 0; m < 2; ++m) {
      const uint8_t* tile = sources_[m] + column / kStripColumns * P::kBytes;
      uint8_t* const target = room_.strips[m] + 16 * laneId();
      UNROLL for (int at = 0; at < 512 * kChunks; at += 512) {
        copyAsync(target + at, tile + (first ? 0 : kSecondHalfAt) + at);
      }
      if (!first) continue;
      if (16 * laneId() < kTailBytes) copyAsync(target + 512 * kChunks, tile + P::kScalesAt);
      if (column / kStripColumns + 1 < tiles_ && 128 * laneId() < P::kBytes) {
        prefetchLine(tile + P::kBytes + 112 * laneId());
      }
    }
  }

  SHARED Weights decode(unsigned column, unsigned) const {
    const bool odd = column / kStepColumns % 2;
    if (column % kStripColumns < kLoadColumns) return odd ? decodeStep<1>() : decodeStep<0>();
    return odd ? decodeStep<3>() : decodeStep<2>();
  }

 private:
  template <int kStep>
  SHARED Weights decodeStep() const {
    Weights weights;
    UNROLL for (int i = 0; i < 4; ++i) {
      const uint8_t* strip = room_.strips[i / 2];
      const Tile tile(strip - kStep / 2 * kSecondHalfAt, strip + 512 * kChunks);
      const int side = i % 2;
      UNROLL for (int n = 0; n < kStepRuns; ++n) {
        const int run = kStepRuns * kStep + n;
        (&weights.codes[i / 2][n].x)[side] =
            kFolds ? tile.foldedCodes(side, run) : tile.wholeCodes(side, run);
      }
      UNROLL for (int u = 0; u < Weights::kUnits; ++u) {
        const int run = kStepRuns * kStep + u * kStepRuns / Weights::kUnits;
        weights.scales[u][i] =
            kFolds ? -tile.blockScale(side) : tile.scale(side, run) * Tile::kUnit;
        if constexpr (Format::kHasMin) weights.mins[u][i] = tile.min(side, run) * Tile::kUnit;
      }
    }
    return weights;
  }

  Room& room_;
  const unsigned tiles_;
  const uint8_t* sources_[2];
};

}  // namespace moraine
