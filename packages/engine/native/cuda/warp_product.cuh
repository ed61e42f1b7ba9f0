// A window's products on tensor cores: 16 rows of a matrix, at some of their columns, times up to
// eight tokens. One warp computes it, and gets the sums as mma.cuh lays out `c`, a token to a
// column. No sum depends on the other tokens.
#pragma once

#include "dequantize.cuh"
#include "mma.cuh"
#include "rounding.cuh"
#include "slice_dot.cuh"

namespace moraine {

/** A warp's share of a matrix: rows g and g + 8 of a tile, at part `part` of their columns. */
template <class Format>
struct Strip {
  /** Parts are whole numbers of these columns. */
  static constexpr unsigned kUnit = Format::kIsFloat ? 32 : 256;

  const uint8_t* rows[2];  // at column `begin`
  unsigned begin;
  int columns;

  /** The matrix's last row stands in for those past it. */
  SHARED Strip(const Matrix& matrix, int first_row, unsigned part, unsigned parts) {
    const unsigned units = (matrix.columns + kUnit - 1) / kUnit;
    begin = units * part / parts * kUnit;
    columns = min(units * (part + 1) / parts * kUnit, matrix.columns) - begin;
    UNROLL for (int half = 0; half < 2; ++half) {
      const int row = min(first_row + 8 * half + mmaGroup(), matrix.rows - 1);
      rows[half] = rowOf(matrix.data, row, matrix.row_bytes) + bytesOf(begin);
    }
  }

  static SHARED unsigned bytesOf(unsigned count) {
    return count / Format::kWeights * Format::kBytes;
  }
};

/** Eight floats, each as the sum of two BF16 values, which together keep 16 bits of it. */
struct SplitFloats {
  uint32_t high[4];
  uint32_t low[4];

  SHARED SplitFloats(float4 a, float4 b) {
    const float values[8] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
    UNROLL for (int i = 0; i < 4; ++i) {
      high[i] = packBf16(values[2 * i], values[2 * i + 1]);
      low[i] = packBf16(values[2 * i] - floatFromBits(high[i] << 16),
                        values[2 * i + 1] - floatFromBits(high[i] & 0xffff0000));
    }
  }
};

/** For floats. Weights go straight to registers, kAhead times 32 columns of BF16 at once. */
template <class Format, int kAhead>
class FloatProduct {
 public:
  SHARED explicit FloatProduct(const Strip<Format>& strip) : strip_(strip) {
    fetch(0);
    const WeightsTarget target(discarded());
#pragma unroll 1
    for (int column = 32 * kHeld + kLine * mmaPlace(); column < strip.columns;
         column += 4 * kLine) {
      UNROLL for (const uint8_t* row : strip.rows) target.touchLine(row + strip.bytesOf(column));
    }
  }

  /** load(column) gives four inputs of token g. */
  template <class Load>
  SHARED float4 multiply(Load load) {
    float sums[2][4] = {};
#pragma unroll 1
    for (int first = 0; first < strip_.columns; first += 32 * kHeld) {
      if (first > 0) fetch(first);
      UNROLL for (int i = 0; i < kHeld; ++i) {
        // Past the end the weights are zero, and any inputs will do.
        const int column = first + 32 * i + 8 * mmaPlace();
        const unsigned at = strip_.begin + min(column, strip_.columns - 8);
        add(sums, held_[i], SplitFloats(load(at), load(at + 4)));
      }
    }
    closeCopyGroup();
    awaitOwnCopyGroups<0>();  // no prefetch may outlast the block
    const auto& [large, small] = sums;
    return {large[0] + small[0], large[1] + small[1], large[2] + small[2], large[3] + small[3]};
  }

 private:
  static constexpr int kHeld = kAhead * 16 / Format::kBytes;
  static constexpr int kLine = 128 / Format::kBytes * Format::kWeights;  // in columns
  using Stored = FloatSlice<Format>;

  SHARED void fetch(int first) {
    const int column = first + 8 * mmaPlace();
    UNROLL for (int i = 0; i < 2 * kHeld; ++i) {
      const uint8_t* slice = strip_.rows[i % 2] + strip_.bytesOf(column);
      held_[i / 2][i % 2].readOnce(slice + strip_.bytesOf(i / 2 * 32),
                                   column + i / 2 * 32 < strip_.columns);
    }
  }

  /** The small terms have sums of their own, so that two chains of products overlap. */
  static SHARED void add(float (&sums)[2][4], const Stored (&weights)[2], const SplitFloats& x) {
    const auto product = [](float (&c)[4], const uint32_t* upper, const uint32_t* lower,
                            const uint32_t* b) {
      UNROLL for (int i = 0; i < 4; i += 2) {
        mmaBf16(c, {upper[i], lower[i], upper[i + 1], lower[i + 1]}, b[i], b[i + 1]);
      }
    };
    if constexpr (kIsOneOf<Format, BF16>) {
      product(sums[0], &weights[0].stored[0].x, &weights[1].stored[0].x, x.high);
      product(sums[1], &weights[0].stored[0].x, &weights[1].stored[0].x, x.low);
    } else {
      const SplitFloats upper(weights[0].four(0), weights[0].four(4));
      const SplitFloats lower(weights[1].four(0), weights[1].four(4));
      product(sums[0], upper.high, lower.high, x.high);
      product(sums[1], upper.high, lower.high, x.low);
      product(sums[1], upper.low, lower.low, x.high);
    }
  }

  const Strip<Format> strip_;
  Stored held_[kHeld][2];
};

/**
 * For block formats. Rows come to shared memory in steps of 256 columns, and there each of a row's
 * four places decodes a slice of its own. A tensor core would add up the places, whose scales
 * differ. So a product takes only two tokens: columns 2p and 2p + 1 have their inputs at place p,
 * and zeros at the others. Each lane then gets the dot products of its own codes.
 */
template <class Format>
class BlockProduct {
 public:
  /** The block's warps have their rooms in turn, from the start of dynamic shared memory. */
  SHARED BlockProduct(const Strip<Format>& strip, const WarpRooms& rooms)
      : unfetched_(strip), steps_(rooms.steps), half_room_(8 * rooms.row_bytes) {
    current_ = dynamicShared() + (warpId() * steps_ * 16 + mmaGroup()) * rooms.row_bytes;
    other_ = current_ + (steps_ - 1) * 2 * half_room_;
    fetch(current_);
    if (steps_ > 1) fetch(other_);
  }

  /** The rounded copy must have room for all kPairs pairs of tokens. */
  template <int kPairs>
  SHARED float4 multiply(const Activations& x) {
    float4 sums[kPairs] = {};
    const unsigned first = unfetched_.begin + FloatRuns<Format>::start(mmaPlace(), 0);
    Inputs inputs{roundedCodes(x, mmaGroup() % 2) + first, roundedScales(x, 0) + first / 16,
                  roundedBytes(x)};
#pragma unroll 1
    for (int left; (left = unfetched_.columns + steps_ * kStep) > 0;) {
      steps_ > 1 ? awaitOwnCopyGroups<1>() : awaitOwnCopyGroups<0>();
      __syncwarp();
      addStep(sums, left, inputs);
      __syncwarp();
      uint8_t* const vacant = current_;
      fetch(vacant);
      current_ = other_, other_ = vacant;
      inputs.codes += kStep, inputs.scales += kStep / 16;
    }
    float4 own{};
    UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      const float4 s = sums[pair];
      const float4 all{laneSum(s.x, 4), laneSum(s.y, 4), laneSum(s.z, 4), laneSum(s.w, 4)};
      if (pair == 0 || mmaPlace() == pair) own = all;
    }
    return own;
  }

 private:
  using Weights =
      std::conditional_t<Slice<Format>::kIsCrossed, DecodedSlice<Format>, Slice<Format>>;
  static constexpr int kStep = Strip<Format>::kUnit;
  static constexpr int kStepBytes = kStep / Format::kWeights * Format::kBytes;
  static constexpr int kParts = Format::kParts;
  static constexpr int kSliceWeights = 16 * kParts;
  /** The bits of a step's address below 16 that its blocks' size leaves open. */
  static constexpr int kSkewBits = 15 & -(Format::kBytes & -Format::kBytes);

  /** Where a lane's first slice of a step has its inputs, for the first pair of tokens. */
  struct Inputs {
    const uint8_t* codes;
    const RunScale* scales;
    int token_bytes;
  };

  /** Of the step that lies so many before the next to be fetched. */
  SHARED unsigned skewOf(int half, int back) const {
    return (reinterpret_cast<uintptr_t>(unfetched_.rows[half]) - back * kStepBytes) & kSkewBits;
  }

  /** Starts a step's copy, which a row's places share out. Bytes keep their place within 16. */
  SHARED void fetch(uint8_t* room) {
    const int left = max(unfetched_.columns, 0), bytes = unfetched_.bytesOf(min(left, kStep));
    UNROLL for (int half = 0; half < 2; ++half) {
      const int from = 16 * mmaPlace() - skewOf(half, 0);
      const uint8_t* source = unfetched_.rows[half] + from;
      const WeightsTarget target(room + half * half_room_ + 16 * mmaPlace());
      UNROLL for (int at = 0; at < kStepBytes + kSkewBits; at += 64) {
        target.copyIf(left > 0 && from + at < bytes, at, source);
      }
      unfetched_.rows[half] += kStepBytes;
    }
    unfetched_.columns -= kStep;
    closeCopyGroup();
  }

  /** `left` counts the strip's columns from this step on. */
  template <int kPairs>
  SHARED void addStep(float4 (&sums)[kPairs], int left, const Inputs& inputs) {
    UNROLL for (unsigned first = 0; first < kStep / kSliceWeights; first += 4) {
      // A place past the row's end decodes what happens to lie there, and adds none of it.
      const unsigned index = first + mmaPlace();
      const bool present = Format::kWeights == kStep || int(index * kSliceWeights) < left;
      const auto sliceOf = [&](int half) {
        const unsigned at = skewOf(half, steps_) + index / Format::kSlices * Format::kBytes;
        return Weights({current_ + half * half_room_ + at, at % 4}, index % Format::kSlices);
      };
      const Weights weights[2] = {sliceOf(0), sliceOf(1)};
      UNROLL for (int pair = 0; pair < kPairs; ++pair) {
        const int skipped = 2 * pair * inputs.token_bytes, column = first * kSliceWeights;
        const Inputs own{inputs.codes + skipped + column,
                         offsetBy(inputs.scales, skipped) + column / 16, inputs.token_bytes};
        const float4 sum = addSlices(sums[pair], weights, own, present);
        if (present) sums[pair] = sum;
      }
    }
  }

  static SHARED const RunScale* offsetBy(const RunScale* scales, int bytes) {
    return reinterpret_cast<const RunScale*>(reinterpret_cast<const uint8_t*>(scales) + bytes);
  }

  SHARED float4 addSlices(float4 sum, const Weights (&weights)[2], const Inputs& x, bool present) {
    const int stride = Format::start(0, 1);
    if (present && mmaGroup() / 2 == mmaPlace()) {
      UNROLL for (int i = 0; i < kParts; ++i) inputs_[i] = loadWords<16>(x.codes + i * stride);
    }
    constexpr bool kPairsParts = !kScalesRuns<Format> && !Format::kHasMin;
    int4 dots{};
    UNROLL for (int i = 0; i < kParts; ++i) {
      const RunScale* scales = x.scales + i * stride / 16;
      const RunScale first = present ? *scales : RunScale{};
      const RunScale second = present ? *offsetBy(scales, x.token_bytes) : RunScale{};
      const int2 excess{Weights::kOffset * first.sum, Weights::kOffset * second.sum};
      dots = {dots.x - excess.x, dots.y - excess.y, dots.z - excess.x, dots.w - excess.y};
      const Words upper = weights[0].codes(i), lower = weights[1].codes(i);
      UNROLL for (int k = 0; k < 4; k += 2) {
        dots = mmaBytes({upper.at[k], lower.at[k], upper.at[k + 1], lower.at[k + 1]},
                        inputs_[i].at[k], inputs_[i].at[k + 1], dots);
      }
      if (kPairsParts && i % 2 == 0) continue;
      const auto add = [&](float& total, const Weights& row, RunScale run, int dot) {
        total = addRun(total, row.scale(i), run.scale, dot);
        if constexpr (Format::kHasMin) total = fmaf(row.min(i), run.scale * run.sum, total);
      };
      add(sum.x, weights[0], first, dots.x), add(sum.y, weights[0], second, dots.y);
      add(sum.z, weights[1], first, dots.z), add(sum.w, weights[1], second, dots.w);
      dots = {};
    }
    return sum;
  }

  Strip<Format> unfetched_;
  const int steps_;      // that it has room for
  const int half_room_;  // from row g to row g + 8
  uint8_t* current_;     // the rooms of row g
  uint8_t* other_;
  Words inputs_[kParts] = {};  // they stay zero in the lanes that feed no column
};

/**
 * Adds up the sums of each `parts` neighbouring warps, which have one tile; `tiles` is a power of
 * two. Calls take(token, row among the block's tiles, total) once for each. It needs 128 bytes of
 * `room` for each warp and pair of tokens.
 */
template <class Take>
SHARED void joinWarps(float4 sums, float* room, int parts, int tiles, int tokens, Take take) {
  const int pairs = (tokens + 1) / 2, pair_floats = 32 * warpCount();
  if (mmaPlace() < pairs) {
    store4(room + mmaPlace() * pair_floats + 32 * warpId() + 4 * mmaGroup(), sums);
  }
  __syncthreads();
  const int tile = warpId() & (tiles - 1), i = laneId();
#pragma unroll 1
  for (int pair = warpId() >> __popc(tiles - 1); pair < pairs; pair += parts) {
    const float* terms = room + pair * pair_floats + 32 * parts * tile + i;
    float total = 0.0f;
#pragma unroll 2
    for (int part = 0; part < parts; ++part) total += terms[32 * part];
    const int token = 2 * pair + i % 2;
    if (token < tokens) take(token, 16 * tile + i / 4 + i / 2 % 2 * 8, total);
  }
}

}  // namespace moraine
