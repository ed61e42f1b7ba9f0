// The tensor cores' 16 × 8 × 16 product. Lane l has group g = l / 4 and place p = l % 4, and holds:
//   a[0], a[2]: row g, two depths each        a[1], a[3]: row g + 8, the same depths
//   b0, b1: column g, the depths of a[0] and a[2]
//   c[0], c[1]: row g, columns 2p and 2p + 1  c[2], c[3]: row g + 8
// Any four depths will do for a place, as long as `a` and `b` agree on them.
#pragma once

#include "threads.cuh"

namespace moraine {

SHARED int mmaGroup() { return laneId() / 4; }
SHARED int mmaPlace() { return laneId() % 4; }

#define MORAINE_MMA(name, type)                                                \
  SHARED void name(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {         \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));           \
  }

MORAINE_MMA(mmaBf16, "bf16")
MORAINE_MMA(mmaF16, "f16")

/** The same in signed bytes, four to a register: 32 depths, or 16 with half of the registers. */
SHARED int4 mmaBytes(uint4 a, uint32_t b0, uint32_t b1, int4 c) {
  int4 d;
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
      : "=r"(d.x), "=r"(d.y), "=r"(d.z), "=r"(d.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1), "r"(c.x), "r"(c.y), "r"(c.z),
        "r"(c.w));
  return d;
}

SHARED int4 mmaBytes(uint2 a, uint32_t b, int4 c) {
  int4 d;
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32"
      " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %8, %9, %10};"
      : "=r"(d.x), "=r"(d.y), "=r"(d.z), "=r"(d.w)
      : "r"(a.x), "r"(a.y), "r"(b), "r"(c.x), "r"(c.y), "r"(c.z), "r"(c.w));
  return d;
}

/** 32 depths in F16: a place brings eight of row g, of row g + 8 and of its column. */
SHARED void mmaEights(float (&c)[4], uint4 upper, uint4 lower, uint4 column) {
  mmaF16(c, {upper.x, lower.x, upper.y, lower.y}, column.x, column.y);
  mmaF16(c, {upper.z, lower.z, upper.w, lower.w}, column.z, column.w);
}

/** To shared memory, in one store. The compiler would make four of it after `held`. */
SHARED void storeChunk(uint4* target, Words words) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(sharedAddress(target)),
               "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3]));
}

/** Four 8 × 8 pieces from shared memory; lanes 8i to 8i + 7 give the rows of piece i. */
SHARED uint4 loadPieces(const void* row) {
  uint4 pieces;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pieces.x), "=r"(pieces.y), "=r"(pieces.z), "=r"(pieces.w)
               : "r"(sharedAddress(row)));
  return pieces;
}

SHARED uint2 loadTwoPieces(const void* row) {
  uint2 pieces;
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(pieces.x), "=r"(pieces.y)
               : "r"(sharedAddress(row)));
  return pieces;
}

SHARED uint4 loadTransposedPieces(const void* row) {
  uint4 pieces;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pieces.x), "=r"(pieces.y), "=r"(pieces.z), "=r"(pieces.w)
               : "r"(sharedAddress(row)));
  return pieces;
}

/**
 * Rows of 16-byte chunks in shared memory, for `loadPieces`. Eight rows' chunks must lie in
 * different banks, so a row is either shuffled or padded.
 */
template <int kRows, int kChunks>
struct Panel {
  static constexpr bool kShuffles = kChunks % 8 == 0;
  uint4 chunks[kRows][kShuffles ? kChunks : kChunks | 1];

  SHARED uint4* at(unsigned row, unsigned chunk) {
    return &chunks[row][kShuffles ? chunk ^ row % 8 : chunk];
  }

  /** Two chunks of 16 rows, as `a`. */
  SHARED uint4 left(unsigned row, unsigned chunk) {
    return loadPieces(at(row + laneId() % 16u, chunk + laneId() / 16u));
  }

  /** Four chunks of 8 rows, as `b`. */
  SHARED uint4 right(unsigned row, unsigned chunk) {
    return loadPieces(at(row + laneId() % 8u, chunk + laneId() / 8u));
  }
};

}  // namespace moraine
