// A lane's share of a tile of packing.h, in registers.
#pragma once

#include "mma.cuh"
#include "packing.h"

namespace moraine {

/**
 * A weight is kUnit * (scale * code + min). A code fills the top of its byte, which takes no more
 * than a mask. `side` is 0 for row g and 1 for row g + 8.
 */
template <class Format>
class PackedTile {
  using P = Packing<Format>;

 public:
  static constexpr float kUnit = P::kLevels ? 1.0f : 1.0f / (256 >> P::kBits);
  /** Codes are the sum of so many terms. Tensor cores add the two halves of a lookup for free. */
  static constexpr int kTerms = P::kLevels ? 2 : 1;

  SHARED explicit PackedTile(const uint8_t* tile) : PackedTile(tile, tile + P::kScalesAt) {}

  /** `tail` is what follows the codes. */
  SHARED PackedTile(const uint8_t* tile, const uint8_t* tail) {
    UNROLL for (int i = 0; i < P::kBits; ++i) {
      codes_[i] = loadWords<16>(tile + 512 * i + 16 * laneId());
    }
    UNROLL for (int i = 0; i < P::kScaleBytes / 8; ++i) {
      scales_[i] = loadWords<16>(tail + 2 * P::kScaleBytes * mmaGroup() + 16 * i);
    }
    UNROLL for (int i = 0; i < P::kHasSteps + Format::kHasMin; ++i) {
      blocks_[i] =
          reinterpret_cast<const uint32_t*>(tail + P::kBlocksAt - P::kScalesAt)[8 * i + mmaGroup()];
    }
  }

  /** The `a` of a product with 32 columns. */
  SHARED uint4 codes(int group, int term = 0) const {
    const int f = 4 * group;
    return {field(f, term), field(f + 1, term), field(f + 2, term), field(f + 3, term)};
  }

  /** Four codes of a run, with the terms added. */
  SHARED uint32_t wholeCodes(int side, int run) const {
    const int f = 2 * run + side;
    return kTerms == 2 ? __vadd4(field(f, 0), field(f, 1)) : field(f, 0);
  }

  /**
   * Four codes times their run's step, negated, for a format in which that fits a byte. The word is
   * multiplied as one number, whose bytes are kept apart by adding 128 to each.
   */
  SHARED uint32_t foldedCodes(int side, int run) const {
    constexpr uint32_t kTops = 128 * kEachByte, kShift = 8 - P::kBits;
    const uint32_t codes = ((field(2 * run + side, 0) ^ kTops) >> kShift) - (kTops >> kShift);
    const uint32_t step = pickBytes(scaleWord(side, run), 0, 0x4440 + run % 4);
    return (codes * (128 - step) + kTops) ^ kTops;
  }

  SHARED float blockScale(int side) const { return floatFromHalf(blocks_[0] >> 16 * side); }

  /** Of run `first + more`. `first` is a constant, and with `more` stays among four scales. */
  SHARED float scale(int side, int first, unsigned more = 0) const {
    const int i = first / P::kScaleRuns;
    more /= P::kScaleRuns;
    if constexpr (P::kHasSteps) return stepped(blockScale(side), side, i, more);
    const uint32_t low = scaleWord(side, i / 4 * 8), high = scaleWord(side, i / 4 * 8 + 4);
    return floatFromHalf(pickBytes(low, high, 0x10 + (i % 4 + more) * 0x22));
  }

  /** The file's codes start at zero, and these half of their range lower. */
  SHARED float min(int side, int first, unsigned more = 0) const {
    const float block = floatFromHalf(blocks_[1] >> 16 * side) * (1 / kUnit);
    const float stored =
        stepped(block, side, P::kScales + first / P::kScaleRuns, more / P::kScaleRuns);
    return fmaf(128.0f, scale(side, first, more), stored);
  }

 private:
  SHARED uint32_t codeWord(int i) const { return codes_[i / 4].at[i % 4]; }

  SHARED uint32_t scaleWord(int side, int byte) const {
    const int i = (side * P::kScaleBytes + byte) / 4;
    return scales_[i / 4].at[i % 4];
  }

  /** A byte in the mantissa of 2^15 converts and scales with one fmaf, and exactly. */
  SHARED float stepped(float block, int side, int byte, unsigned more) const {
    const uint32_t bits =
        pickBytes(scaleWord(side, byte), 0x47000000, 0x7404 + (byte % 4 + more) * 16);
    return fmaf(block, floatFromBits(bits), block * -(0x1p15f + 128));
  }

  SHARED uint32_t field(int f, int term) const {
    if constexpr (P::kLevels) {
      // Where a nibble's top bit is set, pickBytes gives the sign of its pick: -1 among the lower
      // levels, and 0 among the upper ones. Those make up for the -1. Adding threadIdx.z, which
      // is 0, keeps a table in its register; a constant would be put there anew for each use.
      const Words levels = nonLinearLevels();
      const uint32_t nibbles = codeWord(f / 2) >> f % 2 * 16 ^ term * 0x8888;
      return pickBytes(levels.at[2 * term] + term * kEachByte + threadIdx.z,
                       levels.at[2 * term + 1] + term * kEachByte, nibbles);
    } else {
      const int word = f * P::kBits / 8, skipped = f * P::kBits % 8;
      const uint32_t wanted = (0xff00 >> P::kBits & 0xff) * kEachByte;
      const uint32_t own = (0xff << skipped & 0xff) * kEachByte, first = codeWord(word) << skipped;
      if (skipped + P::kBits <= 8) return first & wanted;
      return (first & own) | (codeWord(word + 1) >> (8 - skipped) & wanted & ~own);
    }
  }

  Words codes_[P::kBits];
  Words scales_[P::kScaleBytes / 8];
  uint32_t blocks_[2];
};

}  // namespace moraine
