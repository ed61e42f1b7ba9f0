// Arithmetic on rows of floats, of any length and alignment.
#pragma once

#include <array>

#include "../kernels.h"
#include "simd.h"

namespace moraine::cpu::MORAINE_SET {

/** out[i] = f(rows[i]...), a vector at a time. `out` may be one of the rows. */
template <class F, class... Rows>
SHARED void map(float* out, int count, F f, Rows... rows) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, f(load(rows + i)...));
  if (i < count) storeUpTo(out + i, count - i, f(loadUpTo(rows + i, count - i)...));
}

/** The total of `add(sum, rows[i]...)`, which must leave the sum alone where the rows are zero. */
template <class Add, class... Rows>
SHARED float reduce(int count, Add add, Rows... rows) {
  Sums sums{};
  for (int i = 0; i < count; i += kRunningSums) {
    UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      const int at = i + pass * kLanes;
      if (at < count) sums.at[pass] = add(sums.at[pass], loadUpTo(rows + at, count - at)...);
    }
  }
  return join(sums);
}

inline float sum(const float* x, int count) {
  return reduce(count, [](Floats sum, Floats x) { return sum + x; }, x);
}

inline float dot(const float* a, const float* b, int count) {
  return reduce(count, [](Floats sum, Floats a, Floats b) { return fma(a, b, sum); }, a, b);
}

inline void scale(float* out, const float* x, float factor, int count) {
  map(out, count, [&](Floats x) { return x * factor; }, x);
}

/** sum = fmaf(factor, x, sum). */
inline void addScaled(float* sum, const float* x, float factor, int count) {
  map(sum, count, [&](Floats sum, Floats x) { return fma(splat(factor), x, sum); }, sum, x);
}

/**
 * For each o, adds weights[o][i] times row i to outs[o], by fmaf and in the order of i. Strips of
 * the outputs stay in registers meanwhile.
 */
template <int kOuts>
FLATTEN void addWeightedRows(std::array<float*, kOuts> outs,
                             std::array<const float*, kOuts> weights, const float* rows, int count,
                             int stride, int width) {
  const auto strip = [&]<int kVectors>(int at, int left) {
    Floats sums[kOuts][kVectors];
    const auto eachSum = [&](auto body) {
      UNROLL for (int v = 0; v < kVectors; ++v) {
        UNROLL for (int o = 0; o < kOuts; ++o) body(sums[o][v], o, at + v * kLanes);
      }
    };
    eachSum([&](Floats& sum, int o, int column) { sum = loadUpTo(outs[o] + column, left); });
    for (int i = 0; i < count; ++i) {
      eachSum([&](Floats& sum, int o, int column) {
        sum = fma(splat(weights[o][i]), loadUpTo(rowOf(rows, i, stride) + column, left), sum);
      });
    }
    eachSum([&](Floats& sum, int o, int column) { storeUpTo(outs[o] + column, left, sum); });
  };
  int at = 0;
  for (; at + 4 * kLanes <= width; at += 4 * kLanes) strip.template operator()<4>(at, kLanes);
  for (; at < width; at += kLanes) strip.template operator()<1>(at, width - at);
}

inline void gate(float* out, const float* gates, const float* ups, int count) {
  map(out, count, [](Floats gate, Floats up) { return silu(gate) * up; }, gates, ups);
}

/** A null gain means no norm. `out` may be x. */
inline void norm(float* out, const float* x, const float* gain, int width, float epsilon) {
  if (!gain) return scale(out, x, 1.0f, width);
  const float squares = dot(x, x, width);
  const float inverse = 1.0f / sqrtf(squares / width + epsilon) + nanUnlessFinite(squares);
  map(out, width, [&](Floats x, Floats gain) { return x * inverse * gain; }, x, gain);
}

/** What turns a weighted sum of values into its part of the whole. */
struct Softmax {
  float peak;
  float total;

  /** Replaces each score by e^(score - peak). */
  static Softmax of(float* scores, int count) {
    Floats peaks = splat(scores[0]);
    int i = 0;
    for (; i + kLanes <= count; i += kLanes) peaks = larger(load(scores + i), peaks);
    float peak = largestLane(peaks);
    for (; i < count; ++i) peak = std::max(peak, scores[i]);
    map(scores, count, [&](Floats score) { return exp(score - peak); }, scores);
    return {peak, sum(scores, count)};
  }
};

inline void addToResidual(const Residual& residual, int token, const float* y, int width) {
  for (int stream = token * residual.streams; stream < (token + 1) * residual.streams; ++stream) {
    const float gain = residual.gains ? residual.gains[stream] : residual.scale;
    float* data = rowOf(residual.data, stream, width);
    map(data, width, [&](Floats sum, Floats y) { return sum + gain * y; }, data, y);
  }
}

/** Writes the last of `rows`, as many as fit, to the history. */
inline void remember(const History& history, const float* rows, int width, int position,
                     int tokens) {
  for (int t = std::max(0, tokens - history.length); t < tokens; ++t) {
    std::copy_n(rowOf(rows, t, width), width,
                rowOf(history.rows, (position + t) % history.length, width));
  }
}

/** A causal convolution of each channel with its own `taps` weights, `dilation` positions apart. */
struct Convolution {
  const float* rows;
  History history;
  const float* weights;
  int width;
  int position;
  int taps;
  int dilation;

  /** out = silu(the convolution at token t), for some of the channels. */
  void apply(float* __restrict out, int t, Range channels) const {
    std::fill_n(out, channels.size(), 0.0f);
    for (int tap = 0; tap < taps; ++tap) {
      const float* row = rowAt(rows, history, width, position, t - dilation * (taps - 1 - tap));
      if (!row) continue;
      for (int i = channels.begin; i < channels.end; ++i) {
        out[i - channels.begin] += weights[i * taps + tap] * row[i];
      }
    }
    map(out, channels.size(), [](Floats x) { return silu(x); }, out);
  }
};

}  // namespace moraine::cpu::MORAINE_SET
