// A slice's integer dot products with rounded inputs. The decoders serve every format; the hot ones
// are tuned here to take fewer logic instructions, which bound a decode window. What a method
// computes from the weights alone, the compiler shares among the tokens.
#pragma once

#include "../common/formats.h"

namespace moraine {

SHARED int dotSigned(const Words& codes, uint4 x, int sum = 0) {
  const uint32_t inputs[4] = {x.x, x.y, x.z, x.w};
  UNROLL for (int i = 0; i < 4; ++i) sum = __dp4a(int(codes.at[i]), int(inputs[i]), sum);
  return sum;
}

/** `sum` plus the dot product of the field of kBits bits at `shift`, which is masked, not moved. */
template <int kBits>
SHARED int dotField(const Words& bytes, int shift, uint4 x, int sum = 0) {
  const uint32_t inputs[4] = {x.x, x.y, x.z, x.w}, mask = ((1 << kBits) - 1) * kEachByte << shift;
  sum *= 1 << shift;
  UNROLL for (int i = 0; i < 4; ++i) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(bytes.at[i] & mask), "r"(inputs[i]));
  }
  return sum >> shift;
}

/** Whatever of a decoded run goes unused is never computed. */
template <class Format>
struct DecodedSlice {
  const uint8_t* block;
  int slice;

  SHARED DecodedSlice(const uint8_t* block, int slice) : block(block), slice(slice) {}
  SHARED Run run(int part) const { return Format::decode(block, slice, part); }
  SHARED float scale(int part) const { return run(part).scale; }
  SHARED float min(int part) const { return run(part).min; }
  /** The last argument is the sum of the inputs' codes. */
  SHARED int dot(int part, uint4 x, int) const { return dotSigned(run(part).codes, x); }
};

template <class Format, int kTokens>
struct Slice : DecodedSlice<Format> {
  using DecodedSlice<Format>::DecodedSlice;
};

template <int kTokens>
struct Slice<Q4_K, kTokens> : DecodedSlice<Q4_K> {
  using DecodedSlice::DecodedSlice;

  SHARED int dot(int part, uint4 x, int) const {
    return dotField<4>(loadWords<16>(block + 16 + 16 * slice), 4 * part, x);
  }
};

/** For several tokens it is cheaper to join the fifth bits to the nibbles. */
template <>
struct Slice<Q5_K, 1> : DecodedSlice<Q5_K> {
  using DecodedSlice::DecodedSlice;

  SHARED int dot(int part, uint4 x, int) const {
    const int low = dotField<4>(loadWords<16>(block + 48 + 16 * slice), 4 * part, x);
    return low +
           16 * dotField<1>(loadWords<16>(block + 16 + slice % 2 * 16), (slice & 6) + part, x);
  }
};

/** A block that starts on a word or half-way through one. */
struct SkewedBlock {
  int skew;  // in bits
  const uint32_t* words;

  SHARED explicit SkewedBlock(const uint8_t* block)
      : skew(reinterpret_cast<uintptr_t>(block) % 4 * 8),
        words(reinterpret_cast<const uint32_t*>(block - skew / 8)) {}

  /** The block's word i, shifted right by fewer than 16 bits. */
  SHARED uint32_t word(int i, int shift = 0) const {
    return __funnelshift_r(words[i], words[i + 1], skew + shift);
  }

  SHARED float half(int i) const { return floatFromHalf(words[i] >> skew); }
};

/** With crossed inputs, the codes at one shift of every byte meet one word. */
template <int kTokens>
struct Slice<Q2_0, kTokens> {
  SkewedBlock block;

  SHARED Slice(const uint8_t* block, int) : block(block) {}
  SHARED float scale(int) const { return block.half(0); }

  SHARED int dot(int part, uint4 x, int x_sum) const {
    const uint32_t bits =
        pickBytes(block.words[part], block.words[part + 1], block.skew ? 0x7654 : 0x5432);
    // The odd codes are not moved, so they count four times.
    const auto pair = [&](uint32_t mask, uint32_t low, uint32_t high) {
      return __dp4a(int(bits >> 4 & mask), int(high), __dp4a(int(bits & mask), int(low), 0));
    };
    return pair(0x03030303, x.x, x.z) + (pair(0x0c0c0c0c, x.y, x.w) >> 2) - x_sum;
  }
};

template <int kTokens>
struct Slice<Q3_K, kTokens> {
  Words nibbles[2];  // the codes of parts 0 and 2, then of 1 and 3
  uint32_t scales;   // a byte for each part
  float d;

  SHARED Slice(const uint8_t* start, int slice) {
    const SkewedBlock block(start);
    const int side = slice % 2, shift = slice / 2 * 4;
    UNROLL for (int i = 0; i < 4; ++i) {
      const uint32_t low = block.word(8 + 4 * slice + i), high = block.word(4 * side + i, shift);
      // The products move the third bits of two parts to bits 2 and 6.
      nibbles[0].at[i] = (low & 0x33333333) | ((high & 0x05050505) * 20 & ~0x33333333);
      nibbles[1].at[i] = (low >> 2 & 0x33333333) | ((high & 0x0a0a0a0a) * 10 & ~0x33333333);
    }
    const uint32_t low = pickBytes(block.word(24), block.word(25), 0x6420 + 0x1111 * side) >> shift;
    const uint32_t high = pickBytes(block.word(26), 0, 0x2020 + 0x1111 * side) >> shift;
    scales = (low & 0x0f0f0f0f) | (high << 4 & 0x00003030) | (high << 2 & 0x30300000);
    d = block.half(27);
  }

  /** A byte in the mantissa of 2^23 converts with an addition. */
  SHARED float scale(int part) const {
    return d * (floatFromBits(pickBytes(scales, 0x4b000000, 0x7440 + part)) - (0x1p23f + 32));
  }

  SHARED int dot(int part, uint4 x, int x_sum) const {
    return dotField<4>(nibbles[part % 2], part / 2 * 4, x, -4 * x_sum);
  }
};

}  // namespace moraine
