// The integer dot product of a run with its rounded inputs. The decoders serve every format; the
// hot ones are tuned here to take fewer logic instructions, which bound a decode window.
#pragma once

#include "../common/formats.h"

namespace moraine {

SHARED int dotSigned(const Words& codes, uint4 x, int sum = 0) {
  const uint32_t inputs[4] = {x.x, x.y, x.z, x.w};
  UNROLL for (int i = 0; i < 4; ++i) sum = __dp4a(int(codes.at[i]), int(inputs[i]), sum);
  return sum;
}

/** The dot product of the field of kBits bits at `shift`, which is masked but never moved. */
template <int kBits>
SHARED int dotField(const Words& bytes, int shift, uint4 x) {
  const uint32_t inputs[4] = {x.x, x.y, x.z, x.w}, mask = ((1 << kBits) - 1) * kEachByte << shift;
  int sum = 0;
  UNROLL for (int i = 0; i < 4; ++i) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(bytes.at[i] & mask), "r"(inputs[i]));
  }
  return sum >> shift;
}

/** `x_sum` is the sum of the inputs' codes. Whatever of `run` goes unused is never computed. */
template <class Format>
SHARED int runDot(const Run& run, const uint8_t*, int, int, uint4 x, int) {
  return dotSigned(run.codes, x);
}

template <>
SHARED int runDot<Q3_K>(const Run&, const uint8_t* block, int slice, int part, uint4 x, int x_sum) {
  const int low = dotField<2>(loadWords<2>(block + 32 + 16 * slice), 2 * part, x);
  const int high = dotField<1>(loadWords<2>(block + slice % 2 * 16), slice / 2 * 4 + part, x);
  return low + 4 * (high - x_sum);
}

template <>
SHARED int runDot<Q4_K>(const Run&, const uint8_t* block, int slice, int part, uint4 x, int) {
  return dotField<4>(loadWords<16>(block + 16 + 16 * slice), 4 * part, x);
}

template <>
SHARED int runDot<Q5_K>(const Run&, const uint8_t* block, int slice, int part, uint4 x, int) {
  const int low = dotField<4>(loadWords<16>(block + 48 + 16 * slice), 4 * part, x);
  return low + 16 * dotField<1>(loadWords<16>(block + 16 + slice % 2 * 16), (slice & 6) + part, x);
}

}  // namespace moraine
