// Runs of 16 codes, one run for each lane, and their integer dot products.
//
// A row is read in steps of 16 runs, one for each running sum. On x86, vector i holds word i of
// every lane's run, so the four vectors' products add up lane by lane, with no shuffle.
#pragma once

#include <algorithm>

#include "../../common/runs.h"
#include "simd.h"

namespace moraine::cpu::MORAINE_SET {

struct Codes {
  Bits at[4];
};

/** Codes are either signed bytes, or unsigned ones that exceed their value by `bias`. */
struct CodeRange {
  int bias;
  int largest;
};
constexpr CodeRange kSignedCodes{0, 0};

#ifdef WIDE

/** Quad q is the 16 bytes at `offset(q)`. Offsets are constants, so one branch remains. */
template <class Offset>
SHARED Bits loadQuads(const uint8_t* base, Offset offset) {
  const auto one = [&](int q) { return load<__m128i>(base + offset(q)); };
  const auto two = [&](int q) {
    if (offset(q + 1) == offset(q) + 16) return load<__m256i>(base + offset(q));
    if (offset(q + 1) == offset(q)) return _mm256_broadcastsi128_si256(one(q));
    return _mm256_set_m128i(one(q + 1), one(q));
  };
#if MORAINE_LANES == 8
  return Bits(two(0));
#else
  if (offset(1) == offset(0) + 16 && offset(3) == offset(2) + 16) {
    if (offset(2) == offset(0) + 32) return load<Bits>(base + offset(0));
    if (offset(2) == offset(0)) return Bits(_mm512_broadcast_i64x4(two(0)));
    return Bits(_mm512_inserti64x4(_mm512_castsi256_si512(two(0)), two(2), 1));
  }

  // Quads that are whole words of the first or the last 64 bytes take one shuffle of those two.
  const int low = offset(0), high = offset(3) - 48;
  const auto wordIn = [&](int q, int window) {
    const int at = offset(q) - window;
    return at >= 0 && at <= 48 && at % 4 == 0 ? at / 4 : -32;
  };
  const auto word = [&](int q) { return std::max(wordIn(q, low), 16 + wordIn(q, high)); };
  if (high >= low && word(1) >= 0 && word(2) >= 0) {
    const Bits words = eachLane<Bits>([&](int lane) { return word(lane / 4) + lane % 4; });
    return Bits(
        _mm512_permutex2var_epi32(load<Raw>(base + low), Raw(words), load<Raw>(base + high)));
  }

  __m512i all = _mm512_broadcast_i32x4(one(0));
  if (offset(1) != offset(0)) all = _mm512_inserti32x4(all, one(1), 1);
  if (offset(2) != offset(0)) all = _mm512_inserti32x4(all, one(2), 2);
  if (offset(3) != offset(0)) all = _mm512_inserti32x4(all, one(3), 3);
  return Bits(all);
#endif
}

/** Each byte of `indices` picks a byte from the same quad of `table`, or zero if its top bit is
 * set. */
SHARED Bits pickInQuads(Bits table, Bits indices) {
  return Bits(WIDE(shuffle_epi8)(Raw(table), Raw(indices)));
}

/** Lane i's run is the 16 bytes at `offset(i)`. */
template <class Offset>
SHARED Codes loadCodes(const uint8_t* base, Offset offset) {
  Raw runs[4];
#if MORAINE_LANES == 16
  UNROLL for (int i = 0; i < 4; ++i) {
    runs[i] = Raw(loadQuads(base, [&](int q) { return offset(4 * i + q); }));
  }
  const auto evens = [](Raw a, Raw b, int odd) {
    const Bits indices = eachLane<Bits>([&](int i) { return 2 * i + odd; });
    return _mm512_permutex2var_epi32(a, Raw(indices), b);
  };
#else
  UNROLL for (int i = 0; i < 4; ++i) {
    runs[i] = Raw(loadQuads(base, [&](int q) { return offset(4 * q + i); }));
  }
  const auto evens = [](Raw a, Raw b, int odd) {
    return Raw(odd ? _mm256_shuffle_ps(Floats(a), Floats(b), 0xdd)
                   : _mm256_shuffle_ps(Floats(a), Floats(b), 0x88));
  };
#endif
  Codes codes;
  UNROLL for (int i = 0; i < 4; ++i) {
    const Raw first = evens(runs[0], runs[1], i % 2), second = evens(runs[2], runs[3], i % 2);
    codes.at[i] = Bits(evens(first, second, i / 2));
  }
  return codes;
}

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

/** What `dotCodes` takes the codes to exceed their values by. */
constexpr int biasOf(CodeRange range) { return range.largest ? range.bias : 128; }

template <CodeRange kRange>
SHARED Ints dotCodes(const Codes& weights, const Codes& inputs, Ints sum) {
  UNROLL for (int i = 0; i < 4; ++i) {
    const Bits codes = kRange.largest ? weights.at[i] : weights.at[i] ^ 0x80808080;
    sum = Ints(WIDE(dpbusd_epi32)(Raw(sum), Raw(codes), Raw(inputs.at[i])));
  }
  return sum;
}

#else

constexpr int biasOf(CodeRange range) { return range.bias; }

/** Sums of two products, in 16 bits. The instruction wants its first factor unsigned. */
template <bool kSigned>
SHARED Raw multiplyPairs(Raw weights, Raw inputs) {
  if constexpr (!kSigned) return WIDE(maddubs_epi16)(weights, inputs);
#if MORAINE_LANES == 16
  inputs = _mm512_mask_sub_epi8(inputs, _mm512_movepi8_mask(weights), Raw{}, inputs);
#else
  inputs = _mm256_sign_epi8(inputs, weights);
#endif
  return WIDE(maddubs_epi16)(WIDE(abs_epi8)(weights), inputs);
}

template <CodeRange kRange>
SHARED Ints dotCodes(const Codes& weights, const Codes& inputs, Ints sum) {
  constexpr bool kSigned = kRange.largest == 0;
  // As many vectors as cannot overflow are added in 16 bits, before widening.
  constexpr int kTogether = kSigned || kRange.largest > 64 ? 1 : kRange.largest > 32 ? 2 : 4;
  static_assert(kRange.largest <= 128);
  UNROLL for (int first = 0; first < 4; first += kTogether) {
    Raw pairs = multiplyPairs<kSigned>(Raw(weights.at[first]), Raw(inputs.at[first]));
    UNROLL for (int i = first + 1; i < first + kTogether; ++i) {
      pairs = WIDE(add_epi16)(pairs, multiplyPairs<kSigned>(Raw(weights.at[i]), Raw(inputs.at[i])));
    }
    sum += Ints(WIDE(madd_epi16)(pairs, WIDE(set1_epi16)(1)));
  }
  return sum;
}

#endif

#else

// Elsewhere vector i is lane i's run, and the compiler does what it can.

template <class Offset>
SHARED Codes loadCodes(const uint8_t* base, Offset offset) {
  Codes codes;
  UNROLL for (int i = 0; i < 4; ++i) codes.at[i] = load<Bits>(base + offset(i));
  return codes;
}

constexpr int biasOf(CodeRange range) { return range.bias; }

template <CodeRange>
__attribute__((noinline)) Ints dotCodes(const Codes& weights, const Codes& inputs, Ints sum) {
  const auto* a = reinterpret_cast<const int8_t*>(&weights);
  const auto* b = reinterpret_cast<const int8_t*>(&inputs);
  int dots[4];
  for (int lane = 0; lane < 4; ++lane) {
    int dot = 0;
    _Pragma("GCC unroll 1") for (int i = 0; i < 16; ++i) dot += a[16 * lane + i] * b[16 * lane + i];
    dots[lane] = dot;
  }
  return sum + load<Ints>(dots);
}

#endif

/** A vector's worth of what a decoder gives. */
struct Runs {
  Codes codes;
  Floats scale;
  Floats min = {};
};

/** Where run n of a step lies. */
template <class Format>
struct RunPlace {
  static constexpr int kPerBlock = Format::kWeights / 16;
  int block, slice, part;

  SHARED explicit RunPlace(unsigned n)
      : block(n / kPerBlock), slice(n % kPerBlock / Format::kParts), part(n % Format::kParts) {}

  /** The index in the step of its first weight. */
  SHARED int start() const { return block * Format::kWeights + Format::start(slice, part); }
};

/**
 * Decodes runs `first` to `first + kLanes` of a step. This one serves any format, through the
 * shared decoder; unpack.h has quicker ones.
 */
template <class Format>
struct Unpacker {
  static constexpr CodeRange kRange = kSignedCodes;

  __attribute__((noinline)) static Runs unpack(const uint8_t* step, unsigned first) {
    Words codes[kLanes];
    float scales[kLanes], mins[kLanes];
    UNROLL for (unsigned lane = 0; lane < kLanes; ++lane) {
      const RunPlace<Format> place(first / kLanes * kLanes + lane);
      const Run run = Format::decode(step + place.block * Format::kBytes, place.slice, place.part);
      codes[lane] = run.codes, scales[lane] = run.scale, mins[lane] = run.min;
    }
    return {loadCodes(reinterpret_cast<const uint8_t*>(codes), [](int i) { return 16 * i; }),
            load(scales), load(mins)};
  }
};

}  // namespace moraine::cpu::MORAINE_SET
