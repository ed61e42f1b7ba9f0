// The decoders of formats.h again, for x86: a run in each lane. Tests hold them to the same bits.
#pragma once

#include "../../common/formats.h"
#include "lanes.h"

namespace moraine::cpu::MORAINE_SET {

#define MORAINE_UNPACKER(Format, ...)                           \
  template <>                                                   \
  struct Unpacker<Format> {                                     \
    static constexpr CodeRange kRange __VA_ARGS__;              \
    static SHARED Runs unpack(const uint8_t* step, int first) { \
      return decode(Lanes{step, first});                        \
    }                                                           \
    static SHARED Runs decode(const Lanes& lanes);              \
  };                                                            \
  SHARED Runs Unpacker<Format>::decode(const Lanes& lanes)

/** A lane is its run's 32 bits as they lie, so word i gets codes i, i + 4, i + 8 and i + 12. */
MORAINE_UNPACKER(Q2_0, {1, 3}) {
  const Bits bits = lanes.quads(2, Q2_0::kBytes);
  return {eachWord([&](int i) { return bits >> 2 * i & 3 * kEachByte; }), lanes.halves<Q2_0>(0)};
}

/** Slices of two runs in the low and high nibbles of 16 bytes, the slices `stride` apart. */
SHARED Codes nibbles(const Lanes& lanes, int offset, int stride) {
  const Codes bytes =
      shareByPairs(lanes.quads(offset, 2 * stride), lanes.quads(offset + stride, 2 * stride));
  return field<4>(bytes, lanes.of([](int run) { return run % 2 * 4; }));
}

/** 32 fifth bits, then 32 nibbles. */
SHARED Codes fiveBits(const Lanes& lanes, int offset, int stride) {
  const Codes low = nibbles(lanes, offset + 4, stride);
  const Codes heads =
      shareByPairs(lanes.quads(offset, 2 * stride), lanes.quads(offset + stride, 2 * stride));
  const Bits bits = heads.at[0] >> lanes.of([](int run) { return run % 2 * 16; });
  return selectByBits(bits, eachWord([&](int i) { return low.at[i] | 16 * kEachByte; }), low);
}

MORAINE_UNPACKER(Q4_0, {8, 15}) { return {nibbles(lanes, 2, Q4_0::kBytes), lanes.halves<Q4_0>(0)}; }

MORAINE_UNPACKER(Q4_1, {0, 15}) {
  return {nibbles(lanes, 4, Q4_1::kBytes), lanes.halves<Q4_1>(0), lanes.halves<Q4_1>(2)};
}

MORAINE_UNPACKER(Q5_0, {16, 31}) {
  return {fiveBits(lanes, 2, Q5_0::kBytes), lanes.halves<Q5_0>(0)};
}

MORAINE_UNPACKER(Q5_1, {0, 31}) {
  return {fiveBits(lanes, 4, Q5_1::kBytes), lanes.halves<Q5_1>(0), lanes.halves<Q5_1>(2)};
}

MORAINE_UNPACKER(Q8_0, = kSignedCodes) {
  const auto offset = [&](int i) { return (lanes.first + i) / 2 * Q8_0::kBytes + 2 + i % 2 * 16; };
  return {loadCodes(lanes.step, offset), lanes.halves<Q8_0>(0)};
}

MORAINE_UNPACKER(IQ4_NL, = kSignedCodes) {
  return {lookUp(nibbles(lanes, 2, IQ4_NL::kBytes), nonLinearLevels()), lanes.halves<IQ4_NL>(0)};
}

/** Codes are the doubled levels plus 12. */
MORAINE_UNPACKER(MXFP4, {12, 24}) {
  const Words levels{{0x0f0e0d0c, 0x18141210, 0x090a0b0c, 0x00040608}};
  return {lookUp(nibbles(lanes, 1, MXFP4::kBytes), levels),
          Floats(MXFP4::scaleBits(lanes.leadingBytes<MXFP4>()))};
}

MORAINE_UNPACKER(IQ4_XS, = kSignedCodes) {
  const Bits low = lanes.word(4) >> lanes.of([](int run) { return run / 2 * 4; }) & 15;
  const Bits high = lanes.word(0) >> lanes.of([](int run) { return 16 + run / 2 * 2; }) & 3;
  return {lookUp(nibbles(lanes, 8, 16), nonLinearLevels()),
          lanes.half(0) * toFloats((low | high << 4) - 32)};
}

/** Slices of four runs in the bit pairs of 16 bytes. */
SHARED Codes bitPairs(const Lanes& lanes, int offset) {
  const Bits shifts = lanes.of([](int run) { return run % 4 * 2; });
  return field<2>(shareByQuads(lanes.quads(offset, 16)), shifts);
}

/** Which 16 of the block's weights a run of such a slice is. */
SHARED int sixteenth(int run) { return RunPlace<Q2_K>(run).start() / 16; }

MORAINE_UNPACKER(Q2_K, {0, 3}) {
  const Bits scales = lanes.bytes(0, [](int run) { return sixteenth(run); });
  return {bitPairs(lanes, 16), lanes.half(80) * toFloats(scales & 15),
          -lanes.half(82) * toFloats(scales >> 4)};
}

MORAINE_UNPACKER(Q3_K, {4, 7}) {
  const Codes high = field<1>(shareByQuads(lanes.quads([](int quad) { return quad % 2 * 16; })),
                              lanes.of([](int run) { return run / 8 * 4 + run % 4; }));
  const Bits nibble = lanes.bytes(94, [](int run) { return 2 + sixteenth(run) % 8; }) >>
                      lanes.of([](int run) { return sixteenth(run) / 8 * 4; });
  const Bits top = lanes.bytes(94, [](int run) { return 10 + sixteenth(run) % 4; }) >>
                   lanes.of([](int run) { return sixteenth(run) / 4 * 2; });
  return {stack<2>(bitPairs(lanes, 32), high),
          lanes.half(108) * toFloats(((nibble & 15) | (top & 3) << 4) - 32)};
}

/** Which 32 of the block's weights a run of Q4_K or Q5_K is in. */
SHARED int eighth(int run) { return RunPlace<Q4_K>(run).start() / 32; }

SHARED Runs affineRuns(const Lanes& lanes, const Codes& codes) {
  const auto bytes = [&](int offset) {
    return lanes.bytes(0, [&](int run) { return offset + eighth(run) % 4; });
  };
  const auto sixBits = [&](Bits early, Bits late) {
    const Bits is_early = lanes.of([](int run) { return eighth(run) < 4 ? ~0u : 0u; });
    return toFloats((early & 63 & is_early) | (((late & 15) | (early >> 2 & 48)) & ~is_early));
  };
  return {codes, lanes.half(0) * sixBits(bytes(4), bytes(12)),
          -lanes.half(2) * sixBits(bytes(8), bytes(12) >> 4)};
}

MORAINE_UNPACKER(Q4_K, {0, 15}) { return affineRuns(lanes, nibbles(lanes, 16, 16)); }

MORAINE_UNPACKER(Q5_K, {0, 31}) {
  const Codes high = field<1>(shareByPairs(lanes.quads(16, 0), lanes.quads(32, 0)),
                              lanes.of([](int run) { return eighth(run); }));
  return affineRuns(lanes, stack<4>(nibbles(lanes, 48, 16), high));
}

MORAINE_UNPACKER(Q6_K, {32, 63}) {
  const auto bytes = [&](int offset) {
    return lanes.quads([&](int quad) { return offset + quad / 2 * 64 + quad % 2 * 16; });
  };
  const Codes low =
      field<4>(shareInTurn(bytes(0), bytes(32)), lanes.of([](int run) { return run % 4 / 2 * 4; }));
  const Bits scales = lanes.bytes(192, [](int run) { return sixteenth(run); });
  return {stack<4>(low, bitPairs(lanes, 128)),
          lanes.half(208) * toFloats(Ints(scales << 24) >> 24)};
}

}  // namespace moraine::cpu::MORAINE_SET
