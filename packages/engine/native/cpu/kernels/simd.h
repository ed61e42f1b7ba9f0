// Vectors of the width that this copy of the kernels is compiled for. Arithmetic is the compiler's
// own; this file adds what has no operator. Every function gives the same bits at every width.
#pragma once

#include <bit>
#include <utility>

#ifdef __AVX2__
// GCC 12 takes the deliberately undefined vectors in its own headers for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#include "../../common/exact.h"

// The kernels count on inlining and unrolling to turn their tables of lanes into constants. A
// sanitizer's checks prevent that, and the copies would only take many minutes to compile.
#ifdef __SANITIZE_ADDRESS__
#undef SHARED
#undef UNROLL
#define SHARED inline
#define UNROLL
#define FLATTEN
#else
#define FLATTEN __attribute__((flatten))
#endif

#if defined(__AVX512BW__)
#define MORAINE_LANES 16
#define WIDE(intrinsic) _mm512_##intrinsic
#elif defined(__AVX2__)
#define MORAINE_LANES 8
#define WIDE(intrinsic) _mm256_##intrinsic
#else
#define MORAINE_LANES 4
#endif

namespace moraine::cpu::MORAINE_SET {

constexpr int kLanes = MORAINE_LANES;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
using Raw = long long __attribute__((vector_size(4 * kLanes)));  // what intrinsics take
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
using Quad = float __attribute__((vector_size(16)));

template <class Vector = Floats>
SHARED Vector load(const void* from) {
  Vector vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
SHARED void store(void* to, Vector vector) {
  memcpy(to, &vector, sizeof vector);
}

/** Lane i is `value(i)`. */
template <class Vector, class Value>
SHARED Vector eachLane(Value value) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return Vector{static_cast<std::remove_cvref_t<decltype(Vector{}[0])>>(value(kLane))...};
  }(std::make_integer_sequence<int, kLanes>{});
}

SHARED Floats splat(float value) {
  return eachLane<Floats>([&](int) { return value; });
}

/** `count` may be more than a vector holds. Lanes past it are zero. */
SHARED Floats loadUpTo(const float* from, int count) {
  if (count >= kLanes) return load(from);
#if MORAINE_LANES == 16
  return _mm512_maskz_loadu_ps((1 << count) - 1, from);
#else
  Floats vector{};
  memcpy(&vector, from, count * sizeof(float));
  return vector;
#endif
}

SHARED void storeUpTo(float* to, int count, Floats vector) {
  if (count >= kLanes) return store(to, vector);
#if MORAINE_LANES == 16
  _mm512_mask_storeu_ps(to, (1 << count) - 1, vector);
#else
  memcpy(to, &vector, count * sizeof(float));
#endif
}

SHARED Floats toFloats(Ints ints) { return __builtin_convertvector(ints, Floats); }
SHARED Floats toFloats(Bits bits) { return toFloats(Ints(bits)); }
SHARED Floats magnitude(Floats x) { return Floats(Bits(x) & 0x7fffffff); }

#ifdef WIDE

SHARED Floats fma(Floats a, Floats b, Floats c) { return WIDE(fmadd_ps)(a, b, c); }
/** Both give b if either is not a number. */
SHARED Floats larger(Floats a, Floats b) { return WIDE(max_ps)(a, b); }
SHARED Floats smaller(Floats a, Floats b) { return WIDE(min_ps)(a, b); }
SHARED Ints nearest(Floats x) { return Ints(WIDE(cvtps_epi32)(x)); }

using RawHalves = long long __attribute__((vector_size(2 * kLanes)));
SHARED Floats fromHalves(Halves halves) { return WIDE(cvtph_ps)(RawHalves(halves)); }
SHARED Bits widen(Halves halves) { return Bits(WIDE(cvtepu16_epi32)(RawHalves(halves))); }
SHARED Ints loadSignedBytes(const int8_t* from) {
  __m128i bytes{};
  memcpy(&bytes, from, kLanes);
  return Ints(WIDE(cvtepi8_epi32)(bytes));
}

/** In each quad: two lanes of a, then two of b, which each two bits of kPicks name. */
template <int kPicks>
SHARED Floats shuffleInQuads(Floats a, Floats b) {
  return WIDE(shuffle_ps)(a, b, kPicks);
}

#else

// Without the instruction this is four library calls, which are not worth repeating at every use.
#ifndef FP_FAST_FMAF
__attribute__((noinline))
#endif
inline Floats fma(Floats a, Floats b, Floats c) {
  return eachLane<Floats>([&](int i) { return fmaf(a[i], b[i], c[i]); });
}
SHARED Floats larger(Floats a, Floats b) { return a > b ? a : b; }
SHARED Floats smaller(Floats a, Floats b) { return a < b ? a : b; }
SHARED Ints nearest(Floats x) {
  return eachLane<Ints>([&](int i) { return lrintf(x[i]); });
}
SHARED Floats fromHalves(Halves halves) {
  return eachLane<Floats>([&](int i) { return floatFromHalf(halves[i]); });
}
SHARED Bits widen(Halves halves) { return __builtin_convertvector(halves, Bits); }
SHARED Ints loadSignedBytes(const int8_t* from) { return Ints{from[0], from[1], from[2], from[3]}; }
template <int kPicks>
SHARED Floats shuffleInQuads(Floats a, Floats b) {
  return Floats{a[kPicks & 3], a[kPicks >> 2 & 3], b[kPicks >> 4 & 3], b[kPicks >> 6]};
}

#endif

constexpr int kEvens = 0x88, kOdds = 0xdd;

/** In each quad: a0 + a1, a2 + a3, b0 + b1, b2 + b3. */
SHARED Floats addNeighbours(Floats a, Floats b) {
  return shuffleInQuads<kEvens>(a, b) + shuffleInQuads<kOdds>(a, b);
}

template <int kIndex>
SHARED Quad quadOf(Floats x) {
#if MORAINE_LANES == 16
  return _mm512_extractf32x4_ps(x, kIndex);
#elif MORAINE_LANES == 8
  return _mm256_extractf128_ps(x, kIndex % 2);
#else
  return x;
#endif
}

/** Of floats or of integers. */
template <class Vector>
SHARED auto largestLane(Vector lanes) {
  using IntQuad = int32_t __attribute__((vector_size(16)));
  using Four = std::conditional_t<std::is_same_v<Vector, Floats>, Quad, IntQuad>;
  const auto larger = [](Four a, Four b) { return a > b ? a : b; };
  const Floats x = Floats(lanes);
  Four quad = Four(quadOf<0>(x));
  if constexpr (kLanes > 4) quad = larger(quad, Four(quadOf<1>(x)));
  if constexpr (kLanes > 8) quad = larger(quad, larger(Four(quadOf<2>(x)), Four(quadOf<3>(x))));
  quad = larger(quad, Four{quad[2], quad[3], quad[0], quad[1]});
  return larger(quad, Four{quad[1], quad[0], quad[3], quad[2]})[0];
}

/** Lane j of vector i and lane i of vector j change places. */
SHARED void transpose(Floats* vectors) {
  // Each round parts the even from the odd in pairs of vectors: twice for lanes, then for quads.
  UNROLL for (int span = 1; span < kLanes; span *= 2) {
    UNROLL for (int i = 0; i < kLanes; ++i) {
      if (i & span) continue;
      Floats &even = vectors[i], &odd = vectors[i + span];
      const Floats a = even, b = odd;
      if (span < 4) {
        even = shuffleInQuads<kEvens>(a, b), odd = shuffleInQuads<kOdds>(a, b);
        continue;
      }
#if MORAINE_LANES == 16
      even = _mm512_shuffle_f32x4(a, b, kEvens), odd = _mm512_shuffle_f32x4(a, b, kOdds);
#elif MORAINE_LANES == 8
      even = _mm256_permute2f128_ps(a, b, 0x20), odd = _mm256_permute2f128_ps(a, b, 0x31);
#endif
    }
  }
}

/** The running sums of exact.h. */
constexpr int kPasses = kRunningSums / kLanes;
struct Sums {
  Floats at[kPasses];
};

/** The totals of four sets of sums, each added as a tree of neighbours. */
SHARED Quad join(const Sums& a, const Sums& b, const Sums& c, const Sums& d) {
  Floats fours[kPasses];
  UNROLL for (int i = 0; i < kPasses; ++i) {
    fours[i] = addNeighbours(addNeighbours(a.at[i], b.at[i]), addNeighbours(c.at[i], d.at[i]));
  }
  return (quadOf<0>(fours[0]) + quadOf<1>(fours[4 / kLanes])) +
         (quadOf<2>(fours[8 / kLanes]) + quadOf<3>(fours[12 / kLanes]));
}

SHARED float join(const Sums& sums) { return join(sums, sums, sums, sums)[0]; }

/** exactExp, step for step. */
SHARED Floats exp(Floats x) {
  x = smaller(splat(87.0f), larger(splat(-87.0f), x));
  const Ints power = nearest(x * 1.44269504f);
  const Floats n = toFloats(power);
  const Floats r = fma(n, splat(-1.42860677e-6f), fma(n, splat(-0.693145752f), x));
  Floats series = splat(1.0f / 5040);
  UNROLL for (const float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = fma(series, r, splat(term));
  }
  return series * Floats((power + 127) << 23);
}

using moraine::sigmoid;
using moraine::silu;
SHARED Floats sigmoid(Floats x) { return 1.0f / (1.0f + exp(-x)); }
SHARED Floats silu(Floats x) { return x / (1.0f + exp(-x)); }

}  // namespace moraine::cpu::MORAINE_SET
