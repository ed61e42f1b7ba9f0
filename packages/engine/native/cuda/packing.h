// The order in which a GPU keeps dense weights of the common formats. Nothing is rounded: codes and
// scales only move to where a tensor core's lanes want them. The host compiler reads this file too.
//
// A packed matrix is a list of strips of 16 rows, and a strip is a list of tiles of 256 columns.
// Lane l of a warp, with group g and place p as in mma.cuh, has 32 fields of a tile. Field f is the
// four codes from column 16 (f / 2) + 4p of row g, or for an odd f of row g + 8. A tile holds:
//
//   codes    For each of kBits chunks and each lane, four words. Each of a word's four bytes
//            continues a stream of bits, from its top: a code of each field, in two's complement.
//            With kLevels, a word has instead two fields of four nibbles, which number the levels.
//   scales   For each g, those of row g, then those of row g + 8. They are halves, or with
//            kHasSteps bytes that exceed a multiple of the block's scale by 128, and then minima.
//   blocks   With kHasSteps: for each g the two rows' halves; and the same for the minima.
#pragma once

#include "../common/formats.h"

namespace moraine {

constexpr int kStripRows = 16;
constexpr int kStripColumns = 256;

template <class Format, int kCodeBits, int kRunsToScale = 2, int kBlockScaleOffset = 0>
struct PackedAs {
  static constexpr int kBits = kCodeBits;
  static constexpr int kScaleRuns = kRunsToScale;
  static constexpr bool kLevels = kIsOneOf<Format, IQ4_NL, IQ4_XS>;
  static constexpr bool kHasSteps = Format::kWeights == kStripColumns;
  /** Where the file's block keeps its scale. That of its minima follows. */
  static constexpr int kBlockScaleAt = kBlockScaleOffset;

  static constexpr int kScales = 16 / kScaleRuns;  // to a row
  static constexpr int kScaleBytes = kScales * (!kHasSteps || Format::kHasMin ? 2 : 1);
  static constexpr int kScalesAt = 512 * kBits;
  static constexpr int kBlocksAt = kScalesAt + kStripRows * kScaleBytes;
  static constexpr int kBytes = kBlocksAt + kHasSteps * kStripRows * (Format::kHasMin ? 4 : 2);
};

/** Other formats are rare in dense matrices, or would grow. They stay as the file has them. */
template <class Format>
struct Packing {
  static constexpr int kBytes = 0;
};

#define MORAINE_PACKING(Format, ...) \
  template <>                        \
  struct Packing<Format> : PackedAs<Format, __VA_ARGS__> {}
MORAINE_PACKING(Q2_0, 2, 4);
MORAINE_PACKING(Q3_K, 3, 1, 108);
MORAINE_PACKING(Q4_0, 4);
MORAINE_PACKING(Q4_K, 4);
MORAINE_PACKING(IQ4_NL, 4);
MORAINE_PACKING(IQ4_XS, 4);
MORAINE_PACKING(Q5_0, 5);
MORAINE_PACKING(Q5_K, 5);
MORAINE_PACKING(Q6_K, 6, 1, 208);
MORAINE_PACKING(Q8_0, 8);
#undef MORAINE_PACKING

/** As `withFormat`, for a format that is packed. */
template <class Body>
SHARED void withPackedFormat(int id, Body&& body) {
  withFormat(id, [&]<class Format>(Format format) {
    if constexpr (Packing<Format>::kBytes > 0) body(format);
  });
}

/** The bytes of a tile, or 0 for a format that is not packed. */
SHARED int packedBytes(int id) {
  int bytes = 0;
  withFormat(id, [&]<class Format>(Format) { bytes = Packing<Format>::kBytes; });
  return bytes;
}

}  // namespace moraine
