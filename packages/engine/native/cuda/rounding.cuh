// Activations rounded to 8 bits, to the bit as exact.h says. All of a warp's lanes take part, and
// hold neighbouring values from the start of a group.
#pragma once

#include <type_traits>

#include "../common/runs.h"
#include "threads.cuh"

namespace moraine {

struct alignas(8) RunScale {
  float scale;
  int sum;  // of the run's codes
};

/** A lane's codes, from the lowest byte up, and the scale of the run that they are in. */
struct Rounded {
  uint32_t codes;
  RunScale run;
};

/** a / b, correctly rounded unless it is near the ends of the range. Unlike `/`, it has no branch.
 */
SHARED float quotient(float a, float b, float rough_inverse) {
  const float inverse = fmaf(rough_inverse, fmaf(-b, rough_inverse, 1.0f), rough_inverse);
  return fmaf(fmaf(-b, a * inverse, a), inverse, a * inverse);
}

/** groupScale, groupInverse and roundTo8. */
struct GroupRounding {
  float scale;
  float inverse;

  SHARED explicit GroupRounding(float largest) {
    scale = shortened(quotient(largest, 127.0f, 1.0f / 127));
    inverse = largest > 0x1p-100f ? quotient(127.0f, largest, quickInverse(largest)) : 0.0f;
  }

  /** The addition leaves the rounded value in the lowest byte. */
  SHARED uint32_t code(float value) const { return bitsOf(value * inverse + 0x1.8p23f); }
};

SHARED Rounded roundAcrossLanes(float value) {
  const GroupRounding group(floatFromBits(__reduce_max_sync(kAllLanes, bitsOf(fabsf(value)))));
  const int code = static_cast<int8_t>(group.code(value));
  // The two runs' sums travel in the halves of one word.
  const int sums = __reduce_add_sync(kAllLanes, laneId() < 16 ? code : code * 0x10000);
  const int sum = laneId() < 16 ? static_cast<int16_t>(sums) : (sums + 0x8000) >> 16;
  return {static_cast<uint32_t>(code), {group.scale, sum}};
}

SHARED Rounded roundAcrossLanes(float4 v) {
  float largest = maxOrNan(maxOrNan(fabsf(v.x), fabsf(v.y)), maxOrNan(fabsf(v.z), fabsf(v.w)));
  UNROLL for (int step = 1; step < kGroup / 4; step *= 2) {
    largest = maxOrNan(largest, __shfl_xor_sync(kAllLanes, largest, step));
  }
  const GroupRounding group(largest);
  const uint32_t codes = pickBytes(pickBytes(group.code(v.x), group.code(v.y), 0x40),
                                   pickBytes(group.code(v.z), group.code(v.w), 0x40), 0x5410);
  int sum = __dp4a(static_cast<int>(codes), static_cast<int>(kEachByte), 0);
  UNROLL for (int step = 1; step < 4; step *= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
  return {codes, {group.scale, sum}};
}

SHARED int roundedBytes(const Activations& x) { return x.width / 2u * 3; }

SHARED uint8_t* roundedCodes(const Activations& x, int row) {
  return x.rounded + row * roundedBytes(x);
}

SHARED RunScale* roundedScales(const Activations& x, int row) {
  return reinterpret_cast<RunScale*>(roundedCodes(x, row) + x.width);
}

/** Writes a float or a float4 to the rounded copy, if there is one, from the `active` lanes. */
template <class Value>
SHARED void storeRounded(const Activations& x, int row, int column, Value value, bool active) {
  if (!x.rounded) return;
  const Rounded rounded = roundAcrossLanes(value);
  if (!active) return;
  using Codes = std::conditional_t<sizeof(Value) == sizeof(float), uint8_t, uint32_t>;
  *reinterpret_cast<Codes*>(roundedCodes(x, row) + column) = rounded.codes;
  if (column % 16 == 0) roundedScales(x, row)[column / 16] = rounded.run;
}

/** The same, and to the floats if they are wanted. */
template <class Value>
SHARED void storeActivation(const Activations& x, int row, int column, Value value,
                            bool active = true) {
  if (active && x.values) *reinterpret_cast<Value*>(x.values + row * x.width + column) = value;
  storeRounded(x, row, column, value, active);
}

}  // namespace moraine
