// A thread's share of a DeltaNet head's state, [value, key], and the recurrence on it.
#pragma once

#include "threads.cuh"

namespace moraine {

struct Rates {
  float decay;
  float beta;
};

/**
 * It holds 16 keys of kValues values, and its neighbours hold the other keys. Each of them puts
 * another of those values first and finishes only that one's sums, which saves half the shuffles.
 */
template <int kWidth, int kValues>
class StateTile {
  static constexpr int kLanes = kWidth / 16;
  /** So many neighbours have the same first value. */
  static constexpr int kAlike = kLanes / kValues;

 public:
  /** `place` is that of the sequence's first token, and `thread` counts those of the head. */
  SHARED StateTile(const DeltaNetArgs& op, const Place& place, int head, unsigned thread)
      : value(thread / kAlike), op_(op), place_(place), head_(head), lane_(thread % kLanes) {}

  /** Its first, which all single numbers here belong to. */
  const int value;

  SHARED bool leads() const { return lane_ % kAlike == 0; }

  /** A pending token's key, then its corrections, then its decay. */
  SHARED float* kept(int token) const {
    return rowOf(ownState(op_.kept, place_), head_ * kMaxWindow + token, 2 * kWidth + 4);
  }

  /** Loads the state, and applies the updates that the last window left pending. */
  SHARED void load() {
    UNROLL for (int i = 0; i < 4 * kValues; ++i) entries_[i / 4][i % 4] = __ldcs(stored(i));
    for (int token = 0; token < place_.pending; ++token) {
      const float* k = kept(token);
      update(k, k[2 * kWidth], k[kWidth + value]);
    }
  }

  SHARED void store() const {
    UNROLL for (int i = 0; i < 4 * kValues; ++i) __stcs(stored(i), entries_[i / 4][i % 4]);
  }

  /** Sᵀx. */
  SHARED float read(const float* x) const {
    constexpr int kChains = 4 / kValues;
    float chains[kValues][kChains] = {}, sums[kValues];
    UNROLL for (int i = 0; i < 4; ++i) {
      const float4 four = load4(x + key(i));
      UNROLL for (int v = 0; v < kValues; ++v) {
        chains[v][i % kChains] = dot4(entries_[v][i], four, chains[v][i % kChains]);
      }
    }
    UNROLL for (int v = 0; v < kValues; ++v) {
      sums[v] = kChains == 1 ? chains[v][0] : chains[v][0] + chains[v][kChains - 1];
    }
    UNROLL for (int half = kValues / 2; half > 0; half /= 2) {
      UNROLL for (int v = 0; v < half; ++v) {
        sums[v] += __shfl_xor_sync(kAllLanes, sums[v + half], half * kAlike);
      }
    }
    return laneSum(sums[0], kAlike);
  }

  /** One step of the recurrence. Returns its correction. */
  SHARED float advance(const float* k, float v, Rates rates) {
    const float correction = rates.beta * fmaf(-rates.decay, read(k), v);
    update(k, rates.decay, correction);
    return correction;
  }

 private:
  SHARED int key(int i) const { return 4 * (lane_ + kLanes * i); }

  SHARED float4* stored(int i) const {
    float* row = rowOf(ownState(op_.state, place_), head_ * kWidth + (value ^ i / 4), kWidth);
    return reinterpret_cast<float4*>(row + key(i % 4));
  }

  SHARED void update(const float* k, float decay, float own) {
    UNROLL for (int v = 0; v < kValues; ++v) {
      const float correction = v == 0 ? own : __shfl_xor_sync(kAllLanes, own, v * kAlike);
      UNROLL for (int i = 0; i < 4; ++i) {
        entries_[v][i] = fma4(load4(k + key(i)), correction, entries_[v][i] * decay);
      }
    }
  }

  const DeltaNetArgs& op_;
  const Place place_;
  const int head_;
  const int lane_;
  float4 entries_[kValues][4];  // of the values `value ^ v`
};

}  // namespace moraine
