// What a decoder gives, and the byte-parallel steps that decoders are written in.
#pragma once

#include "portable.h"

namespace moraine {

/** Sixteen consecutive weights: weight i is scale * (signed byte i of codes) + min. */
struct Run {
  Words codes;
  float scale;
  float min;
};

/**
 * The shape of a block format. A block is cut into slices, each a few runs (its parts) whose codes
 * share bytes, so that whoever takes a slice loads those bytes once. A format adds:
 *   static Run decode(const uint8_t* block, int slice, int part);
 * and its own `start` and `partOfRun` if a slice's runs are not neighbours.
 */
template <int kBlockWeights, int kBlockBytes, int kSliceParts, bool kWithMin = false>
struct BlockFormat {
  static constexpr bool kIsFloat = false;
  static constexpr bool kHasMin = kWithMin;
  static constexpr int kWeights = kBlockWeights;
  static constexpr int kBytes = kBlockBytes;
  static constexpr int kParts = kSliceParts;
  static constexpr int kSlices = kWeights / 16 / kParts;

  /** The index in the block of a run's first weight. */
  static SHARED int start(int slice, int part) { return 16 * (slice * kParts + part); }

  /** The inverse: which of a row's parts, counted slice by slice, its nth run of weights is. */
  static SHARED unsigned partOfRun(unsigned n) { return n; }
};

constexpr uint32_t kEachByte = 0x01010101;

/** The field of kBits bits at `shift` in every byte. */
template <int kBits>
SHARED Words field(Words bytes, int shift) {
  UNROLL for (uint32_t& word : bytes.at) word = word >> shift & ((1 << kBits) - 1) * kEachByte;
  return bytes;
}

/** low + (high << kShift) in every byte. */
template <int kShift>
SHARED Words stack(Words low, Words high) {
  UNROLL for (int i = 0; i < 4; ++i) low.at[i] |= high.at[i] << kShift;
  return low;
}

/** Subtracts kOffset from bytes below 128, with no borrow between them. */
template <int kOffset>
SHARED Words minus(Words codes) {
  UNROLL for (uint32_t& word : codes.at) word = (word + (128 - kOffset) * kEachByte) ^ 0x80808080;
  return codes;
}

/** Byte i is bit i. */
SHARED Words spreadBits(uint32_t bits) {
  Words bytes;
  UNROLL for (int i = 0; i < 4; ++i) bytes.at[i] = (bits >> 4 * i & 15) * 0x00204081 & kEachByte;
  return bytes;
}

/** Looks up the low (part 0) or high (part 1) nibble of every byte in a table of 16 bytes. */
SHARED Words lookUpNibbles(Words bytes, int part, Words table) {
  UNROLL for (uint32_t& word : bytes.at) {
    const uint32_t entry = word & 0x77777777;
    const uint32_t side = 0x32103210 | (word & 0x88888888) >> 1;
    uint32_t pairs[2];
    UNROLL for (int i = 0; i < 2; ++i) {
      pairs[i] = pickBytes(pickBytes(table.at[0], table.at[1], entry >> 16 * i),
                           pickBytes(table.at[2], table.at[3], entry >> 16 * i), side >> 16 * i);
    }
    word = pickBytes(pairs[0], pairs[1], part ? 0x7531 : 0x6420);
  }
  return bytes;
}

}  // namespace moraine
