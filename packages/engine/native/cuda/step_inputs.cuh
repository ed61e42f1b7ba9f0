// How the rounded inputs of block_product.cuh reach shared memory, a step ahead of their use.
#pragma once

#include "mma.cuh"
#include "rounding.cuh"

namespace moraine {

constexpr int kStepColumns = 64;
constexpr int kStepRuns = kStepColumns / 16;

/** Two threads bring a token, and each pair has one in either half of the tile. */
struct OwnTokens {
  static constexpr int kHalf = kTileSide / 2;

  int count;    // of the tile
  int rows[2];  // of the input

  static SHARED int token(int half) { return kHalf * half + threadIdx.x / 2; }

  template <class RowOf>
  SHARED OwnTokens(int count, RowOf rowOfToken) : count(count) {
    UNROLL for (int i = 0; i < 2; ++i) rows[i] = rowOfToken(min(token(i), count - 1));
  }
};

/**
 * Even and odd steps take turns in the room. A token has kTotals of exact.h's totals in a step. If
 * the last step has only one group, that stands in for the other, whose weights are zero.
 */
template <int kTotals>
class StepInputs {
  /** The padding puts neighbouring runs in other banks. */
  static constexpr int kRunChunks = kTileSide + 4;

  struct Turn {
    uint4 codes[kStepRuns][kRunChunks];
    float2 pairs[1 + kTotals / 2][kTileSide];  // both groups' scales, then the totals
  };

 public:
  using Room = Turn[2];

  SHARED StepInputs(const Activations& x, const OwnTokens& own, Room& room)
      : width_(x.width),
        both_halves_(own.count > own.kHalf),
        code_target_(held(&room[0].codes[side()][own.token(0)])),
        pair_target_(held(&room[0].pairs[0][own.token(0)].x + side())),
        code_source_(held(&room[0].codes[laneId() / 8][laneId() % 8])),
        pair_source_(held(&room[0].pairs[0][2 * mmaPlace()])) {
    UNROLL for (int i = 0; i < 2; ++i) rows_[i] = roundedCodes(x, own.rows[i]) + 16 * side();
  }

  /** Starts to copy a step's codes, and to load its scales into registers. */
  SHARED void start(unsigned column) {
    const bool whole = column + kGroup < width_;
    const unsigned scales_at = width_ + column / 2 - (whole ? 0 : 16 * side());
    UNROLL for (int i = 0; i < 2 && (i == 0 || both_halves_); ++i) {
      uint4* const target = inTurn(code_target_, column) + OwnTokens::kHalf * i;
      copyAsync(target, rows_[i] + column);
      copyAsync(target + 2 * kRunChunks, rows_[i] + (whole ? column + kGroup : column));
      groups_[i] = *reinterpret_cast<const float4*>(rows_[i] + scales_at);
    }
  }

  /** Ends with a barrier, by which all of the block's copies have arrived. */
  SHARED void finish(unsigned column) const {
    UNROLL for (int i = 0; i < 2; ++i) {
      const auto [scale, first_sum, _, second_sum] = groups_[i];
      const float first = scale * __float_as_int(first_sum);
      const float second = scale * __float_as_int(second_sum);
      float* const target = inTurn(pair_target_, column) + 2 * OwnTokens::kHalf * i;
      target[0] = scale;
      if (kTotals > 0) target[2 * kTileSide] = kTotals == 2 ? first + second : first;
      if (kTotals > 2) target[4 * kTileSide] = second;
    }
    closeCopyGroup();
    awaitCopyGroups<0>();
  }

  /** Eight tokens, as the `b` of each run. */
  SHARED uint4 codes(unsigned column, int first_token) const {
    return loadPieces(inTurn(code_source_, column) + first_token);
  }

  /** For each of a lane's two tokens among those eight, both groups' scales. */
  SHARED float4 scales(unsigned column, int first_token) const {
    return load4(&inTurn(pair_source_, column)[first_token].x);
  }

  /** The same with their totals. Where each run has one, this is the groups' first or second. */
  SHARED float4 totals(unsigned column, int first_token, int run) const {
    return scales(column, (1 + run) * kTileSide + first_token);
  }

 private:
  static SHARED unsigned side() { return threadIdx.x % 2; }

  template <class T>
  static SHARED T* inTurn(T* first, unsigned column) {
    return first + column / kStepColumns % 2 * (sizeof(Turn) / sizeof(T));
  }

  const unsigned width_;
  const bool both_halves_;
  uint4* const code_target_;
  float* const pair_target_;
  const uint4* const code_source_;
  const float2* const pair_source_;
  const uint8_t* rows_[2];
  float4 groups_[2] = {};  // two RunScales each
};

}  // namespace moraine
