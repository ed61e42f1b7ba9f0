// Reading and writing the vectors of a VectorCache, in F16 or in 8 bits.
#pragma once

#include "threads.cuh"

namespace moraine {

/** One warp stores `width` values, a multiple of 32. */
SHARED void storeVector(uint8_t* vector, int format, const float* values, int width) {
  for (int i = laneId(); i < width; i += 32) {
    if (format == kKvF16) {
      reinterpret_cast<__half*>(vector)[i] = __float2half_rn(values[i]);
    } else {
      const uint32_t magnitude = __float_as_uint(fabsf(values[i]));
      const float largest = floatFromBits(__reduce_max_sync(kAllLanes, magnitude));
      vector[i] = roundTo8(values[i], groupInverse(largest));
      auto* scales = reinterpret_cast<__half*>(vector + width);
      if (laneId() == 0) scales[i / kGroup] = __float2half_rn(groupScale(largest));
    }
  }
}

/** Entries i to i + 7, as halves. */
template <KvFormat kFormat>
SHARED uint4 loadEight(const uint8_t* vector, int width, int i) {
  if constexpr (kFormat == kKvF16) {
    return *reinterpret_cast<const uint4*>(vector + 2 * i);
  } else {
    const uint2 codes = *reinterpret_cast<const uint2*>(vector + i);
    const __half2 scale = __half2half2(reinterpret_cast<const __half*>(vector + width)[i / kGroup]);
    const auto pair = [&](uint32_t four, uint32_t nibbles) {
      // Each byte goes into the mantissa of the half 1024.
      const uint32_t biased = pickBytes(four ^ 0x80808080, 0x64, nibbles);
      const __half2 values =
          (*reinterpret_cast<const __half2*>(&biased) - __float2half2_rn(1152.0f)) * scale;
      return *reinterpret_cast<const uint32_t*>(&values);
    };
    return {pair(codes.x, 0x4140), pair(codes.x, 0x4342), pair(codes.y, 0x4140),
            pair(codes.y, 0x4342)};
  }
}

/** How many blocks a position chooses among, or 0 if it attends to everything. */
SHARED int competingBlocks(const Indexer& indexer, int position) {
  const int blocks = indexer.ratio ? (position + 1) / indexer.ratio : 0;
  return blocks > indexer.budget ? blocks : 0;
}

}  // namespace moraine
