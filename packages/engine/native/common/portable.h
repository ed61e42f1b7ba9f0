// The few primitives that differ between nvcc and the host compiler. Both give the same bits.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define SHARED __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#else
#define SHARED inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif

namespace moraine {

/** Sixteen bytes, as four little-endian words. */
struct Words {
  uint32_t at[4];
};

#ifdef __CUDACC__

SHARED float floatFromBits(uint32_t bits) { return __uint_as_float(bits); }
SHARED uint32_t bitsOf(float value) { return __float_as_uint(value); }
SHARED float floatFromHalf(uint32_t bits) { return __half2float(__ushort_as_half(bits)); }
SHARED uint32_t load16(const uint8_t* p) { return *reinterpret_cast<const uint16_t*>(p); }
SHARED uint32_t pickBytes(uint32_t low, uint32_t high, uint32_t nibbles) {
  uint32_t picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(nibbles));
  return picked;
}

/** Unlike fmaxf, it keeps a NaN. */
SHARED float maxOrNan(float a, float b) {
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
  return larger;
}

/** At an alignment below 4 this reads the whole words that the bytes lie in. */
template <int kAlignment>
SHARED Words loadWords(const uint8_t* p) {
  if constexpr (kAlignment == 16) {
    const uint4 all = *reinterpret_cast<const uint4*>(p);
    return {{all.x, all.y, all.z, all.w}};
  } else if constexpr (kAlignment == 8) {
    const uint2 low = reinterpret_cast<const uint2*>(p)[0];
    const uint2 high = reinterpret_cast<const uint2*>(p)[1];
    return {{low.x, low.y, high.x, high.y}};
  } else if constexpr (kAlignment == 4) {
    const uint32_t* w = reinterpret_cast<const uint32_t*>(p);
    return {{w[0], w[1], w[2], w[3]}};
  } else {
    const uint32_t skew = reinterpret_cast<uintptr_t>(p) & (4 - kAlignment);
    const uint32_t* w = reinterpret_cast<const uint32_t*>(p - skew);
    Words words;
    UNROLL for (int i = 0; i < 4; ++i) {
      words.at[i] = __funnelshift_r(w[i], i < 3 || skew ? w[i + 1] : 0, 8 * skew);
    }
    return words;
  }
}

#else

SHARED float floatFromBits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

SHARED uint32_t bitsOf(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

/** The half in the low 16 bits. */
SHARED float floatFromHalf(uint32_t bits) {
  const uint32_t magnitude = (bits & 0x7fff) << 13;
  const float value = (bits & 0x7c00) == 0x7c00 ? floatFromBits(magnitude | 0x7f800000)
                                                : floatFromBits(magnitude) * 0x1p112f;
  return bits & 0x8000 ? -value : value;
}

SHARED uint32_t load16(const uint8_t* p) { return p[0] | p[1] << 8; }

/** Byte i of the result is the byte of high:low that nibble i numbers, from 0 to 7. */
SHARED uint32_t pickBytes(uint32_t low, uint32_t high, uint32_t nibbles) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t picked = 0;
  UNROLL for (int i = 0; i < 4; ++i) {
    picked |= static_cast<uint32_t>(bytes >> 8 * (nibbles >> 4 * i & 7) & 0xff) << 8 * i;
  }
  return picked;
}

/** Unlike fmaxf, it keeps a NaN. */
SHARED float maxOrNan(float a, float b) { return a > b || a != a ? a : b; }

template <int kAlignment>
SHARED Words loadWords(const uint8_t* p) {
  Words words;
  memcpy(&words, p, sizeof words);
  return words;
}

#endif

SHARED float loadHalf(const uint8_t* p) { return floatFromHalf(load16(p)); }

}  // namespace moraine
