// One decoder for each storage format, shared by the CPU and CUDA kernels.
#pragma once

#include "codebook_formats.h"
#include "runs.h"

namespace moraine {

// Floats. A slice is eight weights, and each weight is a part.

template <int kWeightBytes>
struct FloatFormat {
  static constexpr bool kIsFloat = true;
  static constexpr bool kHasMin = false;
  static constexpr int kWeights = 8;
  static constexpr int kBytes = 8 * kWeightBytes;
  static constexpr int kParts = 8;
  static constexpr int kSlices = 1;
};

struct F32 : FloatFormat<4> {
  static SHARED float value(const uint8_t* slice, int part) {
    return floatFromBits(loadWords<16>(slice + part / 4 * 16).at[part % 4]);
  }
};

struct F16 : FloatFormat<2> {
  static SHARED float value(const uint8_t* slice, int part) {
    return floatFromHalf(loadWords<16>(slice).at[part / 2] >> part % 2 * 16);
  }
};

struct BF16 : FloatFormat<2> {
  static SHARED float value(const uint8_t* slice, int part) {
    const uint32_t pair = loadWords<16>(slice).at[part / 2];
    return floatFromBits(part % 2 ? pair & 0xffff0000 : pair << 16);
  }
};

// Small blocks: a half scale, sometimes a half minimum, then the codes.

struct Q2_0 : BlockFormat<64, 18, 4> {
  static SHARED Run decode(const uint8_t* block, int, int part) {
    constexpr uint32_t kLevels = 0x020100ff;  // -1, 0, 1, 2
    const uint32_t bits = loadWords<2>(block + 2).at[part];
    const uint32_t even_codes = bits & 0x33333333, odd_codes = bits >> 2 & 0x33333333;
    Run run{{}, loadHalf(block), 0.0f};
    UNROLL for (int i = 0; i < 2; ++i) {
      const uint32_t even = pickBytes(kLevels, 0, even_codes >> 16 * i);
      const uint32_t odd = pickBytes(kLevels, 0, odd_codes >> 16 * i);
      run.codes.at[2 * i] = pickBytes(even, odd, 0x5140);
      run.codes.at[2 * i + 1] = pickBytes(even, odd, 0x7362);
    }
    return run;
  }
};

struct Q4_0 : BlockFormat<32, 18, 2> {
  static SHARED Run decode(const uint8_t* block, int, int part) {
    return {minus<8>(field<4>(loadWords<2>(block + 2), 4 * part)), loadHalf(block), 0.0f};
  }
};

struct Q4_1 : BlockFormat<32, 20, 2, true> {
  static SHARED Run decode(const uint8_t* block, int, int part) {
    return {field<4>(loadWords<4>(block + 4), 4 * part), loadHalf(block), loadHalf(block + 2)};
  }
};

/** 32 fifth bits, then 32 nibbles. */
template <int kAlignment>
SHARED Words fiveBitCodes(const uint8_t* codes, int part) {
  return stack<4>(field<4>(loadWords<kAlignment>(codes + 4), 4 * part),
                  spreadBits(load16(codes + 2 * part)));
}

struct Q5_0 : BlockFormat<32, 22, 2> {
  static SHARED Run decode(const uint8_t* block, int, int part) {
    return {minus<16>(fiveBitCodes<2>(block + 2, part)), loadHalf(block), 0.0f};
  }
};

struct Q5_1 : BlockFormat<32, 24, 2, true> {
  static SHARED Run decode(const uint8_t* block, int, int part) {
    return {fiveBitCodes<8>(block + 4, part), loadHalf(block), loadHalf(block + 2)};
  }
};

struct Q8_0 : BlockFormat<32, 34, 2> {
  static SHARED Run decode(const uint8_t* block, int, int part) {
    return {loadWords<2>(block + 2 + 16 * part), loadHalf(block), 0.0f};
  }
};

/** -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113. */
SHARED Words nonLinearLevels() { return {{0xbfad9881, 0xf6eaddcf, 0x26190d01, 0x71594535}}; }

struct IQ4_NL : BlockFormat<32, 18, 2> {
  static SHARED Run decode(const uint8_t* block, int, int part) {
    return {lookUpNibbles(loadWords<2>(block + 2), part, nonLinearLevels()), loadHalf(block), 0.0f};
  }
};

/** An exponent byte, then 4-bit floats. Their levels are doubled, and so the scale is halved. */
struct MXFP4 : BlockFormat<32, 17, 2> {
  /** The bits of 2^(exponent - 128). `Word` is an integer, or a vector of them. */
  template <class Word>
  static SHARED Word scaleBits(Word exponent) {
    return exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23;
  }

  static SHARED Run decode(const uint8_t* block, int, int part) {
    // 0, 1, 2, 3, 4, 6, 8, 12, then their negatives.
    const Words levels{{0x03020100, 0x0c080604, 0xfdfeff00, 0xf4f8fafc}};
    return {lookUpNibbles(loadWords<1>(block + 1), part, levels),
            floatFromBits(scaleBits(uint32_t{block[0]})), 0.0f};
  }
};

// Blocks of 256, with small integer scales under the block's own.

struct IQ4_XS : BlockFormat<256, 136, 2> {
  static SHARED Run decode(const uint8_t* block, int slice, int part) {
    const Words head = loadWords<8>(block);  // d, the scales' top bits, their low nibbles
    const int scale = (head.at[1] >> 4 * slice & 15) | (head.at[0] >> (16 + 2 * slice) & 3) << 4;
    return {lookUpNibbles(loadWords<8>(block + 8 + 16 * slice), part, nonLinearLevels()),
            floatFromHalf(head.at[0]) * static_cast<float>(scale - 32), 0.0f};
  }
};

/** Formats in which a byte holds one code from each of kPlanes consecutive groups of 32. */
template <int kBytes, int kPlanes, bool kHasMin>
struct PlanarFormat : BlockFormat<256, kBytes, kPlanes, kHasMin> {
  static SHARED int start(int slice, int part) {
    return 32 * (slice / 2 * kPlanes + part) + slice % 2 * 16;
  }
  static SHARED unsigned partOfRun(unsigned n) {
    return (n / (2 * kPlanes) * 2 + n % 2) * kPlanes + n / 2 % kPlanes;
  }
};

struct Q2_K : PlanarFormat<84, 4, true> {
  static SHARED Run decode(const uint8_t* block, int slice, int part) {
    const int scales = block[start(slice, part) / 16];
    return {field<2>(loadWords<4>(block + 16 + 16 * slice), 2 * part),
            loadHalf(block + 80) * static_cast<float>(scales & 15),
            -loadHalf(block + 82) * static_cast<float>(scales >> 4)};
  }
};

struct Q3_K : PlanarFormat<110, 4, false> {
  static SHARED Run decode(const uint8_t* block, int slice, int part) {
    const int half = slice / 2, side = slice % 2;
    const Words low = field<2>(loadWords<2>(block + 32 + 16 * slice), 2 * part);
    const Words high = field<1>(loadWords<2>(block + 16 * side), 4 * half + part);
    const Words tail = loadWords<2>(block + 94);  // two code bytes, 12 of scales, then d
    const auto pair = [&](int i) { return tail.at[i / 2] >> (i % 2 * 16 + 8 * side + 4 * half); };
    const int scale = (pair(1 + part) & 15) | (pair(5 + part % 2) >> part / 2 * 2 & 3) << 4;
    return {minus<4>(stack<2>(low, high)),
            floatFromHalf(tail.at[3] >> 16) * static_cast<float>(scale - 32), 0.0f};
  }
};

/** Q4_K and Q5_K open with two halves, then a 6-bit scale and minimum for each group of 32. */
SHARED Run affineRun(Words codes, const uint8_t* block, int slice, int part) {
  const Words head = loadWords<16>(block);
  const auto sixBits = [&](uint32_t early, uint32_t late) {
    const uint32_t four =
        slice < 4 ? early & 0x3f3f3f3f : (late & 0x0f0f0f0f) | (early >> 2 & 0x30303030);
    return static_cast<float>(four >> 8 * ((slice & 2) + part) & 0xff);
  };
  return {codes, floatFromHalf(head.at[0]) * sixBits(head.at[1], head.at[3]),
          -floatFromHalf(head.at[0] >> 16) * sixBits(head.at[2], head.at[3] >> 4)};
}

struct Q4_K : PlanarFormat<144, 2, true> {
  static SHARED Run decode(const uint8_t* block, int slice, int part) {
    const Words codes = field<4>(loadWords<16>(block + 16 + 16 * slice), 4 * part);
    return affineRun(codes, block, slice, part);
  }
};

struct Q5_K : PlanarFormat<176, 2, true> {
  static SHARED Run decode(const uint8_t* block, int slice, int part) {
    const Words low = field<4>(loadWords<16>(block + 48 + 16 * slice), 4 * part);
    const Words high = field<1>(loadWords<16>(block + 16 + slice % 2 * 16), (slice & 6) + part);
    return affineRun(stack<4>(low, high), block, slice, part);
  }
};

struct Q6_K : PlanarFormat<210, 4, false> {
  static SHARED Run decode(const uint8_t* block, int slice, int part) {
    const uint8_t* nibbles = block + slice / 2 * 64 + slice % 2 * 16 + part % 2 * 32;
    const Words low = field<4>(loadWords<2>(nibbles), part / 2 * 4);
    const Words high = field<2>(loadWords<2>(block + 128 + 16 * slice), 2 * part);
    const int8_t scale = static_cast<int8_t>(block[192 + start(slice, part) / 16]);
    return {minus<32>(stack<4>(low, high)), loadHalf(block + 208) * scale, 0.0f};
  }
};

/** Every format, with its GGUF type id. */
#define MORAINE_FORMATS(X) \
  X(F32, 0)                \
  X(F16, 1)                \
  X(Q4_0, 2)               \
  X(Q4_1, 3)               \
  X(Q5_0, 6)               \
  X(Q5_1, 7)               \
  X(Q8_0, 8)               \
  X(Q2_K, 10)              \
  X(Q3_K, 11)              \
  X(Q4_K, 12)              \
  X(Q5_K, 13)              \
  X(Q6_K, 14)              \
  X(IQ2_XXS, 16)           \
  X(IQ2_XS, 17)            \
  X(IQ3_XXS, 18)           \
  X(IQ1_S, 19)             \
  X(IQ4_NL, 20)            \
  X(IQ3_S, 21)             \
  X(IQ2_S, 22)             \
  X(IQ4_XS, 23)            \
  X(IQ1_M, 29)             \
  X(BF16, 30)              \
  X(MXFP4, 39)             \
  X(Q2_0, 42)

template <class Format>
inline constexpr int kFormatId = -1;
#define MORAINE_ID(Format, number) \
  template <>                      \
  inline constexpr int kFormatId<Format> = number;
MORAINE_FORMATS(MORAINE_ID)
#undef MORAINE_ID

/** Calls `body` with a value of the format that has this id. */
template <class Body>
SHARED void withFormat(int id, Body&& body) {
  switch (id) {
#define MORAINE_CASE(Format, number) \
  case number:                       \
    body(Format{});                  \
    break;
    MORAINE_FORMATS(MORAINE_CASE)
#undef MORAINE_CASE
  }
}

template <class Format, class... Formats>
constexpr bool kIsOneOf = ((kFormatId<Format> == kFormatId<Formats>) || ...);

/** Whether each run has a scale of its own. Otherwise the two runs of a group share one. */
template <class Format>
constexpr bool kScalesRuns = kIsOneOf<Format, Q2_K, Q3_K, Q6_K, IQ1_M, IQ2_XS, IQ2_S>;

SHARED bool isFloatFormat(int id) {
  return id == kFormatId<F32> || id == kFormatId<F16> || id == kFormatId<BF16>;
}

}  // namespace moraine
