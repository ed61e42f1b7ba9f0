// Writes and reads the vectors of a key or value cache, in any of its formats.
#pragma once

#include "matrix.h"

namespace moraine::cpu::MORAINE_SET {

/** To the nearest, and to even on a tie. */
inline uint16_t halfFromFloat(float value) {
#ifdef WIDE
  return _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
#else
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const float size = fabsf(value);
  if (!(size < 65520.0f)) return sign | (size == size ? 0x7c00 : 0x7e00);
  if (size < 0x1p-14f) return sign | lrintf(size * 0x1p24f);
  const uint32_t bits = std::bit_cast<uint32_t>(size);
  return sign | (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
#endif
}

inline void writeVector(const VectorCache& cache, uint8_t* to, const float* x, int width) {
  if (cache.format == kKvF32) {
    memcpy(to, x, width * sizeof(float));
  } else if (cache.format == kKvF16) {
    for (int i = 0; i < width; ++i) store(to + 2 * i, halfFromFloat(x[i]));
  } else {
    forPieces(width, kGroup, [&](Range range) {
      float group[kGroup] = {};
      int8_t codes[kGroup];
      std::copy_n(x + range.begin, range.size(), group);
      store(to + width + range.begin / kGroup * 2, halfFromFloat(roundGroup(group, codes)));
      memcpy(to + range.begin, codes, range.size());
    });
  }
}

SHARED void readVector(const VectorCache& cache, const uint8_t* from, float* __restrict out,
                       int width) {
  int i = 0;
  if (cache.format == kKvF32) {
    memcpy(out, from, width * sizeof(float));
  } else if (cache.format == kKvF16) {
    for (; i + kLanes <= width; i += kLanes) store(out + i, fromHalves(load<Halves>(from + 2 * i)));
    for (; i < width; ++i) out[i] = loadHalf(from + 2 * i);
  } else {
    const auto* codes = reinterpret_cast<const int8_t*>(from);
    const auto scaleAt = [&](int at) { return from + width + at / kGroup * 2; };
    for (; i + kLanes <= width; i += kLanes) {
      const Floats scale = fromHalves(Halves{} + load<uint16_t>(scaleAt(i)));
      store(out + i, toFloats(loadSignedBytes(codes + i)) * scale);
    }
    for (; i < width; ++i) out[i] = codes[i] * loadHalf(scaleAt(i));
  }
}

/** A few vectors of a cache as floats, padded with zeros, where they stay in L1 for many queries.
 */
class VectorTile {
 public:
  static constexpr int kVectors = 32;

  static int strideOf(int width) { return roundUp(width, kRunningSums); }

  VectorTile(Scratch& scratch, int width)
      : width_(width), stride_(strideOf(width)), rows_(scratch.take<float>(kVectors, stride_)) {
    if (stride_ > width) std::fill_n(rows_, kVectors * stride_, 0.0f);
  }

  /** Reads the vectors at `locate(i)` of the range, and prefetches the next tile's, short of `end`.
   */
  template <class Locate>
  void read(const VectorCache& cache, Range range, int end, Locate locate) {
    for (int i = range.begin; i < range.end; ++i) {
      readVector(cache, locate(i), rowOf(rows_, i - range.begin, stride_), width_);
      if (i + kVectors >= end) continue;
      const uint8_t* next = locate(i + kVectors);
      for (int at = 0; at < cache.head_bytes; at += kLine) __builtin_prefetch(next + at, 0, 2);
    }
    count_ = range.size();
  }

  /**
   * For each use, whose input is a padded query, writes that query's dot products with the vectors.
   */
  void score(Uses queries) const {
    const int row_bytes = stride_ * sizeof(float);
    multiply({reinterpret_cast<const uint8_t*>(rows_), kF32, count_, stride_, row_bytes},
             {0, count_}, queries);
  }

  template <int kOuts>
  void addTo(std::array<float*, kOuts> outs, std::array<const float*, kOuts> weights,
             int count) const {
    addWeightedRows<kOuts>(outs, weights, rows_, count, stride_, width_);
  }

 private:
  static constexpr int kF32 = 0;

  int width_;
  int stride_;
  float* rows_;
  int count_ = 0;
};

}  // namespace moraine::cpu::MORAINE_SET
