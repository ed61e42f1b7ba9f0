// The arithmetic that makes an expert give the same bits on the CPU and on the GPU. Both sides are
// compiled without contraction, so every rounding is the one written here.
//
// For block formats, an input x is first rounded to 8 bits in groups of 32, by `groupScale` and
// `roundTo8`. A row's dot product with it has one of two orders.
//
// The wide order suits few tokens, whose rows are shared out among lanes. Windows have it.
//  1. The row is a list of parts, in the order of its slices (formats.h). Part n is added to
//     running sum n mod kRunningSums, in order: by `addRun`, or for a float by one fmaf.
//  2. The sums are joined as a tree of neighbours: ((s0 + s1) + (s2 + s3)) + ...
//
// The serial order suits tensor cores, which hold one sum for each of many rows and tokens. A
// prompt's experts have it, for block formats. From the first column on, the weights under each
// scale give
//   sum = fmaf(the input's scale, their scale * their integer dot product, sum)
// and with a minimum then sum = fmaf(it, total, sum), where the total adds up, for each of their
// runs, the input's scale * the sum of its codes.
//
// An expert is down · (silu(gate · x) * (up · x)), with the `silu` below.
//
// No step may turn a NaN or an infinity into a number, or damaged weights would give fluent text.
// A group that holds one gets it as its scale, which spoils every product with that group.
#pragma once

#include "portable.h"

namespace moraine {

constexpr int kGroup = 32;
constexpr int kRunningSums = 16;

/** A scale has two bits to spare, so that three times it is exact too. See scaled_dots.cuh. */
SHARED float shortened(float scale) { return floatFromBits(bitsOf(scale) & ~3u); }

/** What a group's codes are multiplied by, given its largest magnitude. */
SHARED float groupScale(float largest) { return shortened(largest / 127.0f); }

/** What its values are multiplied by. A group too small for that to be finite becomes zeros. */
SHARED float groupInverse(float largest) { return largest > 0x1p-100f ? 127.0f / largest : 0.0f; }

SHARED int roundTo8(float value, float inverse) { return static_cast<int>(rintf(value * inverse)); }

/** Adds an integer dot product of 16 codes. A format's minimum is added next, the same way. */
SHARED float addRun(float sum, float weight_scale, float input_scale, int dot) {
  return fmaf(weight_scale * input_scale, static_cast<float>(dot), sum);
}

/** e^x within 2 ulp for |x| <= 87, and constant beyond. */
SHARED float exactExp(float x) {
  if (x != x) return x;
  x = fminf(fmaxf(x, -87.0f), 87.0f);
  const float n = rintf(x * 1.44269504f);
  const float r = fmaf(n, -1.42860677e-6f, fmaf(n, -0.693145752f, x));
  float series = 1.0f / 5040;
  series = fmaf(series, r, 1.0f / 720);
  series = fmaf(series, r, 1.0f / 120);
  series = fmaf(series, r, 1.0f / 24);
  series = fmaf(series, r, 1.0f / 6);
  series = fmaf(series, r, 0.5f);
  series = fmaf(series, r, 1.0f);
  series = fmaf(series, r, 1.0f);
  return series * floatFromBits(static_cast<uint32_t>(static_cast<int>(n) + 127) << 23);
}

/** Zero, or NaN if x is not finite. Adding it passes that on where x itself would be lost. */
SHARED float nanUnlessFinite(float x) { return 0.0f * x; }

SHARED float sigmoid(float x) { return 1.0f / (1.0f + exactExp(-x)); }
SHARED float silu(float x) { return x / (1.0f + exactExp(-x)); }
SHARED float softplus(float x) { return x > 20.0f ? x : log1pf(exactExp(x)); }

}  // namespace moraine
