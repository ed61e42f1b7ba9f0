// The decoders of the formats below 4 bits, in which every 4 or 8 weights are an entry of a
// codebook. A slice is 32 weights. The codebooks are ggml's data, by way of @moraine/gguf.
#pragma once

#include "runs.h"

namespace moraine {

// Lanes read different entries, which a GPU's constant memory would serve one by one.
#ifdef __CUDACC__
#define CODEBOOK [[maybe_unused]] static __device__ const
#else
#define CODEBOOK inline constexpr
#endif
#include "codebooks.h"  // in the build folder's generated/
#undef CODEBOOK

SHARED uint32_t load32(const uint8_t* p) { return load16(p) | load16(p + 2) << 16; }

SHARED Words joinEntries(uint64_t first, uint64_t second) {
  return {{static_cast<uint32_t>(first), static_cast<uint32_t>(first >> 32),
           static_cast<uint32_t>(second), static_cast<uint32_t>(second >> 32)}};
}

/** Negates byte i if bit i is set. No magnitude is zero, so nothing carries into the next byte. */
SHARED Words withSigns(Words magnitudes, uint32_t signs) {
  const Words ones = spreadBits(signs);
  UNROLL for (int i = 0; i < 4; ++i) {
    magnitudes.at[i] = (magnitudes.at[i] ^ ones.at[i] * 255) + ones.at[i];
  }
  return magnitudes;
}

/**
 * Two bytes of signs from the low seven bits of each argument. The eighth sign makes the number of
 * minus signs even. `Word` is an integer, or a vector of them.
 */
template <class Word>
SHARED Word evenSigns(Word first, Word second) {
  const Word signs = (first & 127) | (second & 127) << 8;
  Word parity = signs ^ signs << 4;
  parity ^= parity << 2;
  parity ^= parity << 1;
  return signs | (parity & 0x8080);
}

/** A run under d times `unit` times an odd number. */
SHARED Run oddRun(Words codes, float d, float unit, uint32_t step) {
  return {codes, d * unit * static_cast<float>(2 * step + 1), 0.0f};
}

/** The XXS formats give each slice a word: four times seven signs, then a step. */
SHARED Run xxsRun(Words magnitudes, const uint8_t* block, uint32_t word, int part, float unit) {
  const uint32_t signs = evenSigns(word >> 14 * part, word >> (14 * part + 7));
  return oddRun(withSigns(magnitudes, signs), loadHalf(block), unit, word >> 28);
}

/** An IQ1 weight is -1, 0 or 1, moved up or down by an eighth; so codes count eighths. */
SHARED uint32_t eighths(uint32_t levels, bool down) {
  const uint32_t lifted = (levels << 3 & 0xf8f8f8f8) ^ 0x80808080;
  return (down ? lifted - kEachByte : lifted + kEachByte) ^ 0x80808080;
}

/** A slice has 16 extra bits: the top three of its four indices, a step, and the shift's sign. */
struct IQ1_S : BlockFormat<256, 50, 2> {
  static SHARED Run decode(const uint8_t* block, int slice, int part) {
    const uint32_t low = load16(block + 2 + 4 * slice + 2 * part);
    const uint32_t extra = load16(block + 34 + 2 * slice), high = extra >> 6 * part;
    Words codes = joinEntries(kIq1Grid[(low & 255) | (high << 8 & 0x700)],
                              kIq1Grid[low >> 8 | (high << 5 & 0x700)]);
    UNROLL for (uint32_t& word : codes.at) word = eighths(word, extra & 0x8000);
    return oddRun(codes, loadHalf(block), 0.125f, extra >> 12 & 7);
  }
};

struct IQ1_M : BlockFormat<256, 56, 2> {
  /** The half d, whose nibbles top the four words of steps. */
  static SHARED uint32_t scaleBits(const uint8_t* block) {
    const Words tail = loadWords<8>(block + 40);
    const uint32_t nibbles = (tail.at[2] >> 12 & 0x000f000f) | (tail.at[3] >> 4 & 0x0f000f00);
    return (nibbles | nibbles >> 12) & 0xffff;
  }

  static SHARED Run decode(const uint8_t* block, int slice, int part) {
    const uint32_t low = load32(block + 4 * slice) >> 16 * part;
    const uint32_t extra = load16(block + 32 + 2 * slice) >> 8 * part;
    Words codes = joinEntries(kIq1Grid[(low & 255) | (extra << 8 & 0x700)],
                              kIq1Grid[(low >> 8 & 255) | (extra << 4 & 0x700)]);
    UNROLL for (int i = 0; i < 4; ++i) codes.at[i] = eighths(codes.at[i], extra >> i / 2 * 4 & 8);
    const uint32_t step = load16(block + 48 + slice / 2 * 2) >> 3 * (slice % 2 * 2 + part) & 7;
    return oddRun(codes, floatFromHalf(scaleBits(block)), 0.125f, step);
  }
};

struct IQ2_XXS : BlockFormat<256, 66, 2> {
  static SHARED Run decode(const uint8_t* block, int slice, int part) {
    const uint32_t pair = load16(block + 2 + 8 * slice + 2 * part);
    return xxsRun(joinEntries(kIq2XxsGrid[pair & 255], kIq2XxsGrid[pair >> 8]), block,
                  load32(block + 6 + 8 * slice), part, 0.125f);
  }
};

struct IQ2_XS : BlockFormat<256, 74, 2> {
  static SHARED Run decode(const uint8_t* block, int slice, int part) {
    const uint32_t first = load16(block + 2 + 8 * slice + 4 * part);
    const uint32_t second = load16(block + 4 + 8 * slice + 4 * part);
    const Words magnitudes = joinEntries(kIq2XsGrid[first & 511], kIq2XsGrid[second & 511]);
    return oddRun(withSigns(magnitudes, evenSigns(first >> 9, second >> 9)), loadHalf(block),
                  0.125f, block[66 + slice] >> 4 * part & 15);
  }
};

struct IQ2_S : BlockFormat<256, 82, 2> {
  static SHARED Run decode(const uint8_t* block, int slice, int part) {
    const uint32_t low = load16(block + 2 + 4 * slice + 2 * part);
    const uint32_t high = block[66 + slice] >> 4 * part;
    const Words magnitudes = joinEntries(kIq2SGrid[(low & 255) | (high << 8 & 0x300)],
                                         kIq2SGrid[low >> 8 | (high << 6 & 0x300)]);
    return oddRun(withSigns(magnitudes, load16(block + 34 + 4 * slice + 2 * part)), loadHalf(block),
                  0.125f, block[74 + slice] >> 4 * part & 15);
  }
};

struct IQ3_XXS : BlockFormat<256, 98, 2> {
  static SHARED Run decode(const uint8_t* block, int slice, int part) {
    const uint32_t indices = load32(block + 2 + 8 * slice + 4 * part);
    Words magnitudes;
    UNROLL for (int i = 0; i < 4; ++i) magnitudes.at[i] = kIq3XxsGrid[indices >> 8 * i & 255];
    return xxsRun(magnitudes, block, load32(block + 66 + 4 * slice), part, 0.25f);
  }
};

struct IQ3_S : BlockFormat<256, 110, 2> {
  static SHARED Run decode(const uint8_t* block, int slice, int part) {
    const uint32_t low = load32(block + 2 + 8 * slice + 4 * part);
    const uint32_t high = block[66 + slice] >> 4 * part;
    Words magnitudes;
    UNROLL for (int i = 0; i < 4; ++i) {
      magnitudes.at[i] = kIq3SGrid[(low >> 8 * i & 255) | (high << (8 - i) & 256)];
    }
    return oddRun(withSigns(magnitudes, load16(block + 74 + 4 * slice + 2 * part)), loadHalf(block),
                  1.0f, block[106 + slice / 2] >> slice % 2 * 4 & 15);
  }
};

}  // namespace moraine
