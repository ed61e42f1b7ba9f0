// How the rounded inputs of block_product.cuh reach shared memory, a step ahead of their use.
#pragma once

#include "mma.cuh"
#include "rounding.cuh"

namespace moraine {

constexpr int kStepColumns = 64;
constexpr int kStepRuns = kStepColumns / 16;

/** Four threads bring a token, a run each. They have one in each quarter of the tile. */
struct OwnTokens {
  static constexpr int kQuarter = kTileSide / 4;

  int count;    // of the tile
  int rows[4];  // of the input

  static SHARED int token(int quarter) { return kQuarter * quarter + threadIdx.x / kStepRuns; }
  static SHARED unsigned run() { return threadIdx.x % kStepRuns; }

  template <class RowOf>
  SHARED OwnTokens(int count, RowOf rowOfToken) : count(count) {
    UNROLL for (int i = 0; i < 4; ++i) rows[i] = rowOfToken(min(token(i), count - 1));
  }
};

/**
 * Even and odd steps take turns in the room. A token has kTotals of exact.h's totals in a step. If
 * the last step has only one group, that stands in for the other, whose weights are zero. Tokens
 * past the tile's last get anything.
 */
template <int kTotals>
class StepInputs {
  struct Turn {
    uint4 codes[kTileSide][kStepRuns];
    float2 pairs[1 + kTotals / 2][kTileSide];  // both groups' scales, then the totals

    /** Runs are shuffled, so that those of eight tokens lie in different banks. */
    SHARED uint4* run(unsigned token, unsigned n) {
      return &codes[token][n ^ token / 2 % kStepRuns];
    }
  };

 public:
  using Room = Turn[2];

  SHARED StepInputs(const Activations& x, const OwnTokens& own, Room& room)
      : rounded_(x.rounded),
        width_(x.width),
        left_(held(own.count - own.token(0))),
        code_target_(held(room[0].run(own.token(0), own.run()))),
        pair_target_(held(&room[0].pairs[0][own.token(0)].x + own.run() / 2)),
        code_source_(held(room[0].run(laneId() % 8, laneId() / 8))),
        pair_source_(held(&room[0].pairs[0][2 * mmaPlace()])) {
    UNROLL for (int i = 0; i < 4; ++i) offsets_[i] = own.rows[i] * roundedBytes(x);
  }

  /** Starts to copy a step's codes, and to load its scales into registers. */
  SHARED void start(unsigned column) {
    const unsigned own = column + run_start_, first = own < width_ ? own : own - kGroup;
    const uint8_t *codes = rounded_ + first, *scales = rounded_ + width_ + first / 2;
    UNROLL for (int i = 0; i < 4; ++i) {
      if (OwnTokens::kQuarter * i >= left_) continue;
      copyAsync(inTurn(code_target_, column) + kStepRuns * OwnTokens::kQuarter * i,
                codes + offsets_[i]);
      runs_[i] = *reinterpret_cast<const RunScale*>(scales + offsets_[i]);
    }
  }

  /** The two threads of a group store the same scale. */
  SHARED void storeScales(unsigned column) const {
    UNROLL for (int i = 0; i < 4; ++i) {
      float* const target = inTurn(pair_target_, column) + 2 * OwnTokens::kQuarter * i;
      const float total = runs_[i].scale * runs_[i].sum;
      target[0] = runs_[i].scale;
      if (kTotals == 2) target[2 * kTileSide] = total + __shfl_xor_sync(kAllLanes, total, 1);
      if (kTotals == 4) target[2 * kTileSide * (1 + run_start_ / 16 % 2)] = total;
    }
  }

  /** Eight tokens, as the `b` of each run. */
  SHARED uint4 codes(unsigned column, int first_token) const {
    return loadPieces(inTurn(code_source_, column) + kStepRuns * first_token);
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
  template <class T>
  static SHARED T* inTurn(T* first, unsigned column) {
    return first + column / kStepColumns % 2 * (sizeof(Turn) / sizeof(T));
  }

  const uint8_t* const rounded_;
  const unsigned width_;
  const int left_;  // tokens, from this thread's first
  uint4* const code_target_;
  float* const pair_target_;
  const uint4* const code_source_;
  const float2* const pair_source_;
  const unsigned run_start_ = held(16 * OwnTokens::run());
  unsigned offsets_[4];
  RunScale runs_[4] = {};
};

}  // namespace moraine
