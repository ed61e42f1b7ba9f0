// The decoders of codebook_formats.h again, for x86: each lane gathers its own run's entries.
#pragma once

#include <array>

#include "unpack.h"

namespace moraine::cpu::MORAINE_SET {

SHARED Bits gather(const uint32_t* table, Bits indices) {
#if MORAINE_LANES == 16
  return Bits(_mm512_i32gather_epi32(Raw(indices), table, 4));
#else
  return Bits(_mm256_i32gather_epi32(reinterpret_cast<const int*>(table), Raw(indices), 4));
#endif
}

/**
 * Entries of eight values have only three levels, which two bits at `shift` tell apart. Those bits
 * of the first four values go in the low nibbles of a word and the others' in the high ones, which
 * halves the gathers.
 */
template <size_t kEntries>
constexpr std::array<uint32_t, kEntries> packLevels(const uint64_t (&grid)[kEntries], int shift) {
  std::array<uint32_t, kEntries> packed{};
  for (size_t i = 0; i < kEntries; ++i) {
    const uint64_t levels = grid[i] >> shift & 0x0303030303030303;
    packed[i] = static_cast<uint32_t>(levels | levels >> 28);
  }
  return packed;
}

SHARED Codes splitLevels(Bits first, Bits second) {
  return eachWord([&](int i) { return (i < 2 ? first : second) >> i % 2 * 4 & 15 * kEachByte; });
}

/** The IQ2 magnitudes are 8, 25 and 43. Codes are their signed values plus 43. */
template <const auto& kGrid>
SHARED Codes iq2Codes(Bits first, Bits second, Bits signs) {
  static constexpr auto kLevels = packLevels(kGrid, 4);
  const Codes levels = splitLevels(gather(kLevels.data(), first), gather(kLevels.data(), second));
  return selectByBits(signs, lookUp(levels, {{0x001223}}), lookUp(levels, {{0x564433}}));
}

template <int kBias, class Index>
SHARED Codes iq3Codes(const uint32_t* grid, Bits signs, Index index) {
  const Codes magnitudes = eachWord([&](int i) { return gather(grid, index(i)); });
  return selectByBits(signs, eachWord([&](int i) { return kBias * kEachByte - magnitudes.at[i]; }),
                      eachWord([&](int i) { return kBias * kEachByte + magnitudes.at[i]; }));
}

SHARED Floats oddScale(Floats d, float unit, Bits step) {
  return d * unit * toFloats(2 * step + 1);
}

/** Nibble `index(run)` of the 16 bytes that end at `end`, counted from the last `bytes` of them. */
template <class Index>
SHARED Bits nibbleBefore(const Lanes& lanes, int end, int bytes, Index index) {
  const Bits pairs = lanes.bytes(end - 16, [&](int run) { return 16 - bytes + index(run) / 2; });
  return pairs >> lanes.of([&](int run) { return index(run) % 2 * 4; }) & 15;
}

/** One for each run, in the eight bytes at `offset`. */
SHARED Bits runNibbles(const Lanes& lanes, int offset) {
  return nibbleBefore(lanes, offset + 8, 8, [](int run) { return run; });
}

/** Each lane has word `index(run)` of its quad. */
template <class Index>
SHARED Bits pickWords(const Lanes& lanes, Bits words, Index index) {
  const Bits bytes = lanes.of([&](int run) { return 0x03020100 + 4 * index(run) * kEachByte; });
  return pickInQuads(words, bytes);
}

SHARED Bits xxsSigns(const Lanes& lanes, Bits word) {
  const Bits own = word >> lanes.of([](int run) { return run % 2 * 14; });
  return evenSigns(own, own >> 7);
}

/** Levels 0, 1 and 3 stand for 0, 1 and -1. The top bit of `down` becomes bit 3 of each. */
SHARED Bits iq1Entry(Bits low, Bits high, Bits down) {
  static constexpr auto kLevels = packLevels(kIq1Grid, 0);
  return gather(kLevels.data(), low | (high & 7) << 8) | (Bits(Ints(down) >> 31) & 0x88888888);
}

/** Codes are eighths plus 9. */
SHARED Codes iq1Codes(Bits first, Bits second) {
  return lookUp(splitLevels(first, second), {{0x0200120a, 0, 0x00001008, 0}});
}

MORAINE_UNPACKER(IQ1_S, {9, 18}) {
  const Bits own_pair = lanes.of([](int run) { return 0x80800100 + run / 2 * 0x0202; });
  const Bits low = lanes.shorts(2), extra = pickInQuads(lanes.quads(34, 0), own_pair);
  const Bits high = extra >> lanes.of([](int run) { return run % 2 * 6; });
  return {
      iq1Codes(iq1Entry(low & 255, high, extra << 16), iq1Entry(low >> 8, high >> 3, extra << 16)),
      oddScale(lanes.half(0), 0.125f, extra >> 12 & 7)};
}

MORAINE_UNPACKER(IQ1_M, {9, 18}) {
  const Bits low = lanes.shorts(0), extra = lanes.bytes(32, [](int run) { return run; });
  const Codes codes = iq1Codes(iq1Entry(low & 255, extra, extra << 28),
                               iq1Entry(low >> 8, extra >> 4, extra << 24));
  const Bits words = pickWords(lanes, lanes.quads(40, 0), [](int run) { return 2 + run / 8; });
  const Bits step = words >> lanes.of([](int run) { return run / 4 % 2 * 16 + run % 4 * 3; }) & 7;
  const Floats d = fromHalves(Halves{} + static_cast<uint16_t>(IQ1_M::scaleBits(lanes.step)));
  return {codes, oddScale(d, 0.125f, step)};
}

MORAINE_UNPACKER(IQ2_XXS, {43, 86}) {
  const Bits slices = lanes.quads(2, 16);
  const Bits pair = pickWords(lanes, slices, [](int run) { return run & 2; }) >>
                    lanes.of([](int run) { return run % 2 * 16; });
  const Bits word = pickWords(lanes, slices, [](int run) { return (run & 2) + 1; });
  return {iq2Codes<kIq2XxsGrid>(pair & 255, pair >> 8 & 255, xxsSigns(lanes, word)),
          oddScale(lanes.half(0), 0.125f, word >> 28)};
}

MORAINE_UNPACKER(IQ2_XS, {43, 86}) {
  const Bits pair = lanes.quads(2, 16);
  return {iq2Codes<kIq2XsGrid>(pair & 511, pair >> 16 & 511, evenSigns(pair >> 9, pair >> 25)),
          oddScale(lanes.half(0), 0.125f, runNibbles(lanes, 66))};
}

MORAINE_UNPACKER(IQ2_S, {43, 86}) {
  const Bits low = lanes.shorts(2), high = runNibbles(lanes, 66);
  const Bits first = (low & 255) | (high << 8 & 0x300), second = low >> 8 | (high << 6 & 0x300);
  return {iq2Codes<kIq2SGrid>(first, second, lanes.shorts(34)),
          oddScale(lanes.half(0), 0.125f, runNibbles(lanes, 74))};
}

MORAINE_UNPACKER(IQ3_XXS, {62, 124}) {
  const Bits indices = lanes.quads(2, 16);
  const Bits word = pickWords(lanes, lanes.quads([](int quad) { return 66 + quad / 2 * 16; }),
                              [](int run) { return run / 2 % 4; });
  const auto index = [&](int i) { return indices >> 8 * i & 255; };
  return {iq3Codes<62>(kIq3XxsGrid, xxsSigns(lanes, word), index),
          oddScale(lanes.half(0), 0.25f, word >> 28)};
}

MORAINE_UNPACKER(IQ3_S, {15, 30}) {
  const Bits low = lanes.quads(2, 16), high = runNibbles(lanes, 66);
  const Bits step = nibbleBefore(lanes, 110, 4, [](int run) { return run / 2; });
  const auto index = [&](int i) { return (low >> 8 * i & 255) | (high << (8 - i) & 256); };
  return {iq3Codes<15>(kIq3SGrid, lanes.shorts(74), index), oddScale(lanes.half(0), 1.0f, step)};
}

}  // namespace moraine::cpu::MORAINE_SET
