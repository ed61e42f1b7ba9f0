// Rewrites a stored matrix in the order of packing.h, while the model loads.
// Grid: a warp for each tile.

#include "mma.cuh"
#include "packing.h"

namespace moraine {

/** Which of the 16 non-linear levels a code is. */
SHARED uint32_t levelOf(int8_t code) {
  const Words levels = nonLinearLevels();
  uint32_t below = 0;
  UNROLL for (int i = 0; i < 16; ++i) below += int8_t(levels.at[i / 4] >> i % 4 * 8) < code;
  return below;
}

/** Writes a lane's share of a tile, into zeros. */
template <class Format>
class TileWriter {
  using P = Packing<Format>;

 public:
  SHARED explicit TileWriter(uint8_t* tile) : tile_(tile) {}

  /** Run n of a row, whose first block in this tile is `blocks`. */
  SHARED void addRun(const uint8_t* blocks, int side, int n) const {
    const unsigned part = Format::partOfRun(n), slice = part / Format::kParts;
    const uint8_t* block = blocks + slice / Format::kSlices * Format::kBytes;
    const Run run = Format::decode(block, slice % Format::kSlices, part % Format::kParts);
    uint32_t codes = 0;
    UNROLL for (int i = 0; i < 4; ++i) codes = i == mmaPlace() ? run.codes.at[i] : codes;
    UNROLL for (int i = 0; i < 4; ++i) addCode(2 * n + side, i, codes >> 8 * i);
    if (mmaPlace() > 0) return;

    uint8_t* scales = tile_ + P::kScalesAt + (2 * mmaGroup() + side) * P::kScaleBytes;
    const int i = n / P::kScaleRuns;
    if constexpr (P::kHasSteps) {
      UNROLL for (int k = 0; k <= Format::kHasMin; ++k) {
        const uint32_t half = load16(block + P::kBlockScaleAt + 2 * k);
        const float step = (k ? run.min : run.scale) / floatFromHalf(half);
        scales[k * P::kScales + i] = 128 + (fabsf(step) <= 128 ? static_cast<int>(rintf(step)) : 0);
        reinterpret_cast<uint16_t*>(tile_ + P::kBlocksAt)[16 * k + 2 * mmaGroup() + side] = half;
      }
    } else {
      reinterpret_cast<__half*>(scales)[i] = __float2half_rn(kSign * run.scale);
    }
  }

 private:
  /** Q2_0's codes run from -1 to 2, so only their negatives fit two bits. */
  static constexpr int kSign = kIsOneOf<Format, Q2_0> ? -1 : 1;

  SHARED uint32_t& word(int i) const {
    return reinterpret_cast<uint32_t*>(tile_ + i / 4 * 512 + 16 * laneId())[i % 4];
  }

  SHARED void addCode(int field, int i, int8_t code) const {
    if constexpr (P::kLevels) {
      word(field / 2) |= levelOf(code) << (field % 2 * 16 + 4 * i);
    } else {
      const int centred = kSign * code - (Format::kHasMin << (P::kBits - 1)), at = field * P::kBits;
      const uint32_t bits = (static_cast<uint32_t>(centred) << (16 - P::kBits) & 0xffff) >> at % 8;
      word(at / 8) |= bits >> 8 << 8 * i;
      if (bits & 0xff) word(at / 8 + 1) |= (bits & 0xff) << 8 * i;
    }
  }

  uint8_t* const tile_;
};

/** Rows past the matrix's last repeat it. */
KERNEL(pack, ConvertArgs, 32) {
  __shared__ uint4 tile[Packing<Q8_0>::kBytes / 16];
  const Matrix& matrix = a.matrix;
  const int tiles = matrix.columns / kStripColumns, first_row = blockIdx.x / tiles * kStripRows;
  const int chunks = packedBytes(matrix.format) / 16;
  awaitInputs();
  for (int i = laneId(); i < chunks; i += 32) tile[i] = {};
  __syncwarp();
  withPackedFormat(matrix.format, [&]<class Format>(Format) {
    const TileWriter<Format> writer(reinterpret_cast<uint8_t*>(tile));
    const int offset = blockIdx.x % tiles * (kStripColumns / Format::kWeights * Format::kBytes);
#pragma unroll 1
    for (int field = 0; field < 32; ++field) {
      const int row = min(first_row + field % 2 * 8 + mmaGroup(), matrix.rows - 1);
      writer.addRun(rowOf(matrix.data, row, matrix.row_bytes) + offset, field % 2, field / 2);
    }
  });
  __syncwarp();
  uint4* out = rowOf(reinterpret_cast<uint4*>(a.out), blockIdx.x, chunks);
  for (int i = laneId(); i < chunks; i += 32) out[i] = tile[i];
}

}  // namespace moraine
