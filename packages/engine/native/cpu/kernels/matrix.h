// Products of a matrix with activations, by the rules of exact.h. kernels.h describes the first
// two.
#pragma once

#include "rows.h"

namespace moraine::cpu::MORAINE_SET {

void prepare(const Matrix& matrix, const float* x, uint8_t* input);
void multiply(const Matrix& matrix, Range rows, Uses uses, Order order = Order::kWide);

/** Rounds a group of floats to 8 bits, and gives their scale. */
SHARED float roundGroup(const float* x, int8_t* codes) {
  // Magnitudes are compared as integers, among which a NaN is the largest.
  Ints largest{};
  UNROLL for (int i = 0; i < kGroup; i += kLanes) {
    const Ints bits = Ints(magnitude(load(x + i)));
    largest = bits > largest ? bits : largest;
  }
  const float peak = floatFromBits(largestLane(largest)), inverse = groupInverse(peak);
#if MORAINE_LANES == 8
  const auto words = [&](int i) { return Raw(nearest(load(x + 8 * i) * inverse)); };
  const Raw packed = _mm256_packs_epi16(_mm256_packs_epi32(words(0), words(1)),
                                        _mm256_packs_epi32(words(2), words(3)));
  store(codes, _mm256_permutevar8x32_epi32(packed, Raw(Ints{0, 4, 1, 5, 2, 6, 3, 7})));
#else
  using Narrow = int8_t __attribute__((vector_size(kLanes)));
  UNROLL for (int i = 0; i < kGroup; i += kLanes) {
    store(codes + i, __builtin_convertvector(nearest(load(x + i) * inverse), Narrow));
  }
#endif
  return groupScale(peak);
}

/** How many rows to hand a thread at once: enough to pay for that, yet several pieces each. */
inline int rowsPerPiece(const Team& team, const Matrix& matrix, int total_rows, int tokens) {
  constexpr int kLeastWeights = 1 << 16, kMostBytes = 1 << 17, kWholeLine = kLine / sizeof(float);
  const int least = kLeastWeights / tokens / matrix.columns;
  const int most = std::min(kMostBytes / matrix.row_bytes, total_rows / (4 * team.threads()));
  return roundUp(std::max({1, least, most}), kWholeLine);
}

/** outs[i] = matrices[i] · x, on all threads. */
void project(Team& team, const float* x, int tokens, std::span<const Matrix> matrices,
             std::span<float* const> outs);

}  // namespace moraine::cpu::MORAINE_SET
