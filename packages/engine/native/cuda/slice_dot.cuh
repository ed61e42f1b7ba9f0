// A slice's integer dot products with rounded inputs. The decoders serve every format; the hot ones
// are tuned here to take fewer logic instructions, which bound a decode window. What a method
// computes from the weights alone, the compiler shares among the tokens.
//
// dot(part, x, sum) adds to `sum` the product with codes that are kOffset too large. If kIsCrossed,
// x has a run's 4 × 4 codes transposed.
#pragma once

#include "../common/formats.h"

namespace moraine {

/** Whether each pair of parts makes up a group, under one scale and with no minimum. */
template <class Format>
constexpr bool kScalesGroups = !kScalesRuns<Format> && !Format::kHasMin;

SHARED int dotSigned(const Words& codes, uint4 x, int sum) {
  const uint32_t inputs[4] = {x.x, x.y, x.z, x.w};
  UNROLL for (int i = 0; i < 4; ++i) sum = __dp4a(int(codes.at[i]), int(inputs[i]), sum);
  return sum;
}

/** With the field of kBits bits at `shift`. One token moves the sum rather than the four words. */
template <int kBits, int kTokens>
SHARED int dotField(const Words& bytes, int shift, uint4 x, int sum) {
  if (kTokens > 1) return dotSigned(field<kBits>(bytes, shift), x, sum);
  const uint32_t inputs[4] = {x.x, x.y, x.z, x.w}, mask = ((1 << kBits) - 1) * kEachByte << shift;
  int moved = 0;
  UNROLL for (int i = 0; i < 4; ++i) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(moved) : "r"(bytes.at[i] & mask), "r"(inputs[i]));
  }
  return sum + (moved >> shift);
}

/** A block in shared memory. Those read through `words` start on a word or half-way through one. */
struct StoredBlock {
  const uint8_t* start;
  unsigned skew;  // in bytes

  SHARED const uint32_t* words() const { return reinterpret_cast<const uint32_t*>(start - skew); }

  /** The block's word i, shifted right by fewer than 16 bits. */
  SHARED uint32_t word(int i, int shift = 0) const {
    return __funnelshift_r(words()[i], words()[i + 1], 8 * skew + shift);
  }

  SHARED float half(int i) const { return floatFromHalf(words()[i] >> 8 * skew); }
};

template <int kCodeOffset = 0, bool kCrossed = false>
struct SliceForm {
  static constexpr int kOffset = kCodeOffset;
  static constexpr bool kIsCrossed = kCrossed;
};

/** Whatever of a decoded run goes unused is never computed. */
template <class Format>
struct DecodedSlice : SliceForm<> {
  const uint8_t* block;
  int slice;
  Run runs[Format::kParts];

  SHARED DecodedSlice(StoredBlock stored, int slice) : block(stored.start), slice(slice) {
    UNROLL for (int i = 0; i < Format::kParts; ++i) runs[i] = Format::decode(block, slice, i);
  }
  SHARED float scale(int part) const { return runs[part].scale; }
  SHARED float min(int part) const { return runs[part].min; }
  SHARED int dot(int part, uint4 x, int sum) const { return dotSigned(runs[part].codes, x, sum); }
};

template <class Format, int kTokens>
struct Slice : DecodedSlice<Format> {
  using DecodedSlice<Format>::DecodedSlice;
};

template <>
struct Slice<Q4_K, 1> : DecodedSlice<Q4_K> {
  using DecodedSlice::DecodedSlice;

  SHARED int dot(int part, uint4 x, int sum) const {
    return dotField<4, 1>(loadWords<16>(block + 16 + 16 * slice), 4 * part, x, sum);
  }
};

/** For several tokens it is cheaper to join the fifth bits to the nibbles. */
template <>
struct Slice<Q5_K, 1> : DecodedSlice<Q5_K> {
  using DecodedSlice::DecodedSlice;

  SHARED int dot(int part, uint4 x, int sum) const {
    const Words nibbles = loadWords<16>(block + 48 + 16 * slice);
    const Words fifths = loadWords<16>(block + 16 + slice % 2 * 16);
    return dotField<4, 1>(nibbles, 4 * part, x, sum) +
           16 * dotField<1, 1>(fifths, (slice & 6) + part, x, 0);
  }
};

/** With crossed inputs, the codes at one shift of every byte meet one word. */
template <int kTokens>
struct Slice<Q2_0, kTokens> : SliceForm<1, true> {
  StoredBlock block;

  SHARED Slice(StoredBlock block, int) : block(block) {}
  SHARED float scale(int) const { return block.half(0); }

  SHARED int dot(int part, uint4 x, int sum) const {
    const uint32_t bits =
        pickBytes(block.words()[part], block.words()[part + 1], block.skew ? 0x7654 : 0x5432);
    constexpr uint32_t kEven = 0x03030303, kOdd = kEven << 2;
    if (kTokens > 1) {
      return dotSigned({{bits & kEven, bits >> 2 & kEven, bits >> 4 & kEven, bits >> 6 & kEven}}, x,
                       sum);
    }
    // The odd codes are not moved, so they count four times.
    const auto pair = [&](uint32_t mask, uint32_t low, uint32_t high, int start) {
      return __dp4a(int(bits >> 4 & mask), int(high), __dp4a(int(bits & mask), int(low), start));
    };
    return pair(kEven, x.x, x.z, sum) + (pair(kOdd, x.y, x.w, 0) >> 2);
  }
};

template <int kTokens>
struct Slice<Q3_K, kTokens> : SliceForm<4> {
  Words nibbles[2];  // the codes of parts 0 and 2, then of 1 and 3
  uint32_t scales;   // a byte for each part
  float d;

  SHARED Slice(StoredBlock block, int slice) {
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

  SHARED int dot(int part, uint4 x, int sum) const {
    return dotField<4, kTokens>(nibbles[part % 2], part / 2 * 4, x, sum);
  }
};

template <int kTokens>
struct Slice<Q6_K, kTokens> : SliceForm<32> {
  Words codes[4];
  float scales[4];

  SHARED Slice(StoredBlock block, int slice) {
    const int half = slice / 2, side = slice % 2;
    UNROLL for (int part = 0; part < 4; ++part) {
      UNROLL for (int i = 0; i < 4; ++i) {
        const uint32_t low = block.word(16 * half + 4 * side + part % 2 * 8 + i) >> part / 2 * 4;
        const uint32_t pairs = block.word(32 + 4 * slice + i);
        const uint32_t high = part < 3 ? pairs << (4 - 2 * part) : pairs >> 2;
        codes[part].at[i] = (low & 0x0f0f0f0f) | (high & 0x30303030);
      }
      scales[part] =
          block.half(52) * static_cast<int8_t>(block.start[192 + 8 * half + side + 2 * part]);
    }
  }

  SHARED float scale(int part) const { return scales[part]; }
  SHARED int dot(int part, uint4 x, int sum) const { return dotSigned(codes[part], x, sum); }
};

}  // namespace moraine
