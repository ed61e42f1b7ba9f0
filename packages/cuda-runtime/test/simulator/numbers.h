// Values as the bits of a register, and the 16-bit floats that C++20 lacks.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace moraine::simulator {

template <class T>
T from_bits(uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else if constexpr (std::is_same_v<T, bool>) {
    return bits & 1;
  } else {
    return static_cast<T>(bits);
  }
}

template <class T>
uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return value;
  }
}

inline float from_half(uint16_t half) {
  const uint32_t magnitude = (half & 0x7fffu) << 13;
  const float value = (half & 0x7c00) == 0x7c00 ? from_bits<float>(magnitude | 0x7f800000)
                                                : from_bits<float>(magnitude) * 0x1p112f;
  return half & 0x8000 ? -value : value;
}

/** Drops the low `count` bits, to nearest and on a tie to even. */
inline uint32_t round_away(uint32_t bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

inline uint16_t to_half(float value) {
  const float magnitude = std::fabs(value);
  const uint32_t sign = to_bits(value) >> 16 & 0x8000;
  if (std::isnan(value)) return 0x7fff;
  if (magnitude >= 65520.0f) return sign | 0x7c00;
  if (magnitude < 0x1p-14f) return sign | static_cast<uint32_t>(std::rint(magnitude * 0x1p24f));
  return sign | round_away(to_bits(magnitude * 0x1p-112f), 13);
}

inline float from_bf16(uint16_t bf16) { return from_bits<float>(uint32_t{bf16} << 16); }

inline uint16_t to_bf16(float value) {
  return std::isnan(value) ? 0x7fff : round_away(to_bits(value), 16);
}

inline uint32_t pair_of(uint16_t low, uint16_t high) { return low | uint32_t{high} << 16; }

}  // namespace moraine::simulator
