// From a tensor core's integer products to floats, in two fmaf each.
#pragma once

#include "mma.cuh"

namespace moraine {

/**
 * A product that starts from the bits of this float is that float plus the dot product. One fmaf
 * then converts and scales it, with no more rounding than a multiplication, since the scale times
 * this number is exact.
 */
constexpr float kAnchor = 0x1.8p23f;

SHARED int4 anchors() {
  const int bits = bitsOf(kAnchor);
  return {bits, bits, bits, bits};
}

/** The input scales of a lane's two tokens, for one group of columns. */
struct alignas(16) PairScales {
  float scales[2];
  float anchored[2];

  SHARED void set(int token, float scale) {
    scales[token % 2] = scale;
    anchored[token % 2] = -kAnchor * scale;
  }
};

/** The product with one of a group's two runs. */
SHARED int4 dotsOfRun(uint4 codes, int run, uint32_t x) {
  return mmaBytes(run % 2 ? uint2{codes.z, codes.w} : uint2{codes.x, codes.y}, x, anchors());
}

/** `upper` and `lower` are the weights' scales in rows g and g + 8. */
SHARED void addDots(float (&sums)[4], int4 dots, const PairScales& by, float upper, float lower) {
  UNROLL for (int i = 0; i < 4; ++i) {
    const float scaled = fmaf(by.scales[i % 2], __int_as_float((&dots.x)[i]), by.anchored[i % 2]);
    sums[i] = fmaf(i < 2 ? upper : lower, scaled, sums[i]);
  }
}

/** The same for minima, which multiply the two tokens' totals. */
SHARED void addMinima(float (&sums)[4], float2 totals, float upper, float lower) {
  UNROLL for (int i = 0; i < 4; ++i) {
    sums[i] = fmaf(i < 2 ? upper : lower, i % 2 ? totals.y : totals.x, sums[i]);
  }
}

}  // namespace moraine
