// The steps that the x86 decoders are written in. A quad is four lanes, so four runs.
#pragma once

#include "codes.h"

namespace moraine::cpu::MORAINE_SET {

/** The bytes of a step, as seen by the vector whose first lane has run `first`. */
struct Lanes {
  const uint8_t* step;
  int first;

  /** Each lane has `value(run)`. */
  template <class Value>
  SHARED Bits of(Value value) const {
    return eachLane<Bits>([&](int lane) { return value(first + lane); });
  }

  /** Each quad has the 16 bytes at `offset(quad)`. */
  template <class Offset>
  SHARED Bits quads(Offset offset) const {
    return loadQuads(step, [&](int quad) { return offset(first / 4 + quad); });
  }

  SHARED Bits quads(int offset, int stride) const {
    return quads([&](int quad) { return offset + stride * quad; });
  }

  /** Each lane has byte `index(run)` of the 16 at `offset`. */
  template <class Index>
  SHARED Bits bytes(int offset, Index index) const {
    return pickInQuads(quads(offset, 0), of([&](int run) { return 0x80808000 | index(run); }));
  }

  /** Each lane has its own 16 bits of a list. */
  SHARED Bits shorts(int offset) const { return widen(load<Halves>(step + offset + 2 * first)); }

  SHARED Bits word(int offset) const { return Bits{} + load<uint32_t>(step + offset); }

  SHARED Floats half(int offset) const {
    return fromHalves(Halves{} + load<uint16_t>(step + offset));
  }

  /** Each lane has the half at `offset` in its own block. */
  template <class Format>
  SHARED Floats halves(int offset) const {
    constexpr int kRuns = Format::kWeights / 16, kBlocks = kLanes / kRuns;
    const uint8_t* base = step + first / kRuns * Format::kBytes + offset;
#if MORAINE_LANES == 16
    // The halves fall on different words of their lines, so the lines can be laid over each other.
    constexpr int kStride = Format::kBytes / 2;
    __m512i overlay = load<__m512i>(base);
    UNROLL for (int line = 1; line <= (kBlocks - 1) * kStride / 32; ++line) {
      uint32_t mask = 0;
      UNROLL for (int block = 0; block < kBlocks; ++block) {
        if (block * kStride / 32 == line) mask |= 1u << block * kStride % 32;
      }
      overlay = _mm512_mask_loadu_epi16(overlay, mask, base + 64 * line);
    }
    const auto words = eachLane<Halves>([](int lane) { return lane / kRuns * kStride % 32; });
    const __m512i picked =
        _mm512_permutexvar_epi16(_mm512_castsi256_si512(__m256i(words)), overlay);
    return _mm512_cvtph_ps(_mm512_castsi512_si256(picked));
#else
    uint64_t packed = 0;
    UNROLL for (int block = 0; block < kBlocks; ++block) {
      packed |= uint64_t{load<uint16_t>(base + block * Format::kBytes)} << 16 * block;
    }
    const __m256 blocks = _mm256_castps128_ps256(_mm_cvtph_ps(_mm_cvtsi64_si128(packed)));
    const Bits indices = eachLane<Bits>([](int lane) { return lane / kRuns; });
    return _mm256_permutevar8x32_ps(blocks, Raw(indices));
#endif
  }

  /** Each lane has the first byte of its own block, for blocks of two runs in 17 bytes. */
  template <class Format>
  SHARED Bits leadingBytes() const {
    static_assert(Format::kWeights == 32 && Format::kBytes == 17);
    const uint8_t* base = step + first / 2 * Format::kBytes;
    // Byte 17k is byte k of the kth 16 bytes, and a quad has two blocks.
    const auto from = [&](int block) {
      return loadQuads(base, [&](int quad) { return 32 * quad + 16 * block; });
    };
    const Bits places = eachLane<Bits>([](int lane) { return 0x80808000 | lane / 2; });
    const Bits is_odd = eachLane<Bits>([](int lane) { return lane / 2 % 2 ? ~0u : 0u; });
    return (pickInQuads(from(0), places) & ~is_odd) | (pickInQuads(from(1), places) & is_odd);
  }
};

template <class Word>
SHARED Codes eachWord(Word word) {
  return {{word(0), word(1), word(2), word(3)}};
}

/** A quad's first two runs get its 16 bytes of a, and the other two those of b. */
SHARED Codes shareByPairs(Bits a, Bits b) {
  const Floats x = Floats(a), y = Floats(b);
  return {{Bits(WIDE(shuffle_ps)(x, y, 0x00)), Bits(WIDE(shuffle_ps)(x, y, 0x55)),
           Bits(WIDE(shuffle_ps)(x, y, 0xaa)), Bits(WIDE(shuffle_ps)(x, y, 0xff))}};
}

/** All four runs of a quad get its 16 bytes. */
SHARED Codes shareByQuads(Bits a) { return shareByPairs(a, a); }

/** A quad's even runs get its 16 bytes of a, and the odd ones those of b. */
SHARED Codes shareInTurn(Bits a, Bits b) {
  const Floats low = WIDE(unpacklo_ps)(Floats(a), Floats(b));
  const Floats high = WIDE(unpackhi_ps)(Floats(a), Floats(b));
  return {{Bits(WIDE(permute_ps)(low, 0x44)), Bits(WIDE(permute_ps)(low, 0xee)),
           Bits(WIDE(permute_ps)(high, 0x44)), Bits(WIDE(permute_ps)(high, 0xee))}};
}

/** The field of kBits bits in every byte, at each lane's own shift. */
template <int kBits>
SHARED Codes field(const Codes& bytes, Bits shifts) {
  return eachWord([&](int i) { return bytes.at[i] >> shifts & ((1 << kBits) - 1) * kEachByte; });
}

template <int kShift>
SHARED Codes stack(const Codes& low, const Codes& high) {
  return eachWord([&](int i) { return low.at[i] | high.at[i] << kShift; });
}

SHARED Codes lookUp(const Codes& nibbles, Words table) {
  const Bits entries = eachLane<Bits>([&](int lane) { return table.at[lane % 4]; });
  return eachWord([&](int i) { return pickInQuads(entries, nibbles.at[i]); });
}

/** Swaps byte j of word i with byte i of word j, in every run. */
SHARED Codes transposeBytes(const Codes& codes) {
  return eachWord([&](int i) {
    Bits word{};
    UNROLL for (int j = 0; j < 4; ++j) {
      const Bits index = eachLane<Bits>(
          [&](int lane) { return (0x80808080 & ~(0xffu << 8 * j)) | (lane % 4 * 4 + i) << 8 * j; });
      word |= pickInQuads(codes.at[j], index);
    }
    return word;
  });
}

using Bytes = uint8_t __attribute__((vector_size(4 * kLanes)));

/** Code i comes from `set` if bit i of its lane is set, else from `clear`. */
SHARED Codes selectByBits(Bits bits, const Codes& set, const Codes& clear) {
  return eachWord([&](int i) {
    const Bits byte = eachLane<Bits>([&](int lane) { return (lane % 4 * 4 + i / 2) * kEachByte; });
    const Bytes bit = Bytes(Bits{} + (0x08040201u << i % 2 * 4));
    const auto chosen = (Bytes(pickInQuads(bits, byte)) & bit) == bit;
    return Bits(chosen ? Bytes(set.at[i]) : Bytes(clear.at[i]));
  });
}

}  // namespace moraine::cpu::MORAINE_SET
