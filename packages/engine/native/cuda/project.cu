// Matrices times the inputs of a decode window: outs[m][t, r] = row r of matrix m · x[t].
// Grid: (the blocks of all matrices, groups of eight tokens). A tile of 16 rows takes one warp, or
// in a small matrix several, which share out its columns.

#include "warp_product.cuh"

#ifndef WARM
#define WARM 1
#endif
namespace moraine {

template <int kPairs>
SHARED void project(const ProjectLaunch& a) {
  int m = 0;
  while (m + 1 < a.op.count && blockIdx.x >= a.tilings[m + 1].first_block) ++m;
  const Matrix& matrix = a.op.matrices[m];
  const RowTiling& tiling = a.tilings[m];
  const unsigned shift = tiling.part_bits, parts = 1 << shift, tiles = kProjectWarps >> shift;
  const int first_row = 16 * tiles * (blockIdx.x - tiling.first_block), rows = matrix.rows;
  const int first_token = blockIdx.y * kMaxWindow;
  const int tokens = min(kMaxWindow, a.op.tokens - first_token);

  float4 sums{};
  withFormat(matrix.format, [&]<class Format>(Format) {
    const Strip<Format> strip(matrix, first_row + 16 * (warpId() >> shift), warpId() % parts,
                              parts);
    if constexpr (Format::kIsFloat) {
      FloatProduct<Format, kPairs == 1 ? 4 : 5> product(strip);
      const auto inputOf = [&](int t) { return rowOf(a.x.values, first_token + t, a.x.width); };
      const float* x = inputOf(min(mmaGroup(), tokens - 1));
      awaitInputs();
#pragma unroll 1
      for (int t = 0; WARM && t < tokens; ++t) warmUp(inputOf(t) + strip.begin, 4 * strip.columns);
      sums = product.multiply([&](unsigned column) { return load4(x + column); });
    } else {
      BlockProduct<Format> product(strip, tiling.rooms);
      awaitInputs();
#pragma unroll 1
      for (int token = first_token; WARM && token < first_token + 2 * kPairs; ++token) {
        warmUp(roundedCodes(a.x, token) + strip.begin, strip.columns);
        warmUp(roundedScales(a.x, token) + strip.begin / 16, strip.columns / 2);
      }
      sums =
          product.template multiply<kPairs>({nullptr, roundedCodes(a.x, first_token), a.x.width});
    }
  });

  __shared__ __align__(16) float room[kPairs * 32 * kProjectWarps];
  const Residual& residual = a.residual;
  joinWarps(sums, room, parts, tiles, tokens, [&](int t, int r, float total) {
    const int token = first_token + t, row = first_row + r;
    if (row >= rows) return;
    if (residual.streams == 0) rowOf(a.op.outs[m], token, rows)[row] = total;
#pragma unroll 1
    for (int c = token * residual.streams; c < (token + 1) * residual.streams; ++c) {
      addAlone(rowOf(residual.data, c, rows) + row, gainOf(residual, c) * total);
    }
  });
}

KERNEL(project_2, ProjectLaunch, 32 * kProjectWarps, 3) { project<1>(a); }
KERNEL(project_4, ProjectLaunch, 32 * kProjectWarps, 2) { project<2>(a); }
KERNEL(project_8, ProjectLaunch, 32 * kProjectWarps, 2) { project<4>(a); }

}  // namespace moraine
