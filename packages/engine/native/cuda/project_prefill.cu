// ProjectArgs and ProjectAddArgs for a prompt, with matrices in block formats.
// Grid: (the token tiles of a band, the row tiles of all matrices, bands). A band's inputs stay in
// the L2 of a small card.

#include "block_product.cuh"

namespace moraine {

using Results = TileResults<false>;

/** Where a block's tile starts. */
struct Corner {
  int matrix = 0;
  int row = kTileSide * blockIdx.y;
  int token = kTileSide * (blockIdx.z * gridDim.x + blockIdx.x);

  SHARED explicit Corner(const ProjectArgs& op) {
    while (row >= op.matrices[matrix].rows) {
      row -= kTileSide * ceilDiv(op.matrices[matrix++].rows, kTileSide);
    }
  }
};

SHARED void store(const Results& results, const ProjectArgs& op, Corner corner, int tokens) {
  const int rows = op.matrices[corner.matrix].rows;
  results.forEachToken(tokens, [&](int t, const float* sums) {
    float* out = rowOf(op.outs[corner.matrix], corner.token + t, rows) + corner.row;
    UNROLL for (int first = 0; first < kTileSide; first += 4 * kTokenLanes) {
      const int i = first + laneId() % kTokenLanes * 4,
                left = t < tokens ? rows - corner.row - i : 0;
      if (left > 0 && rows % 4 == 0) {
        store4(out + i, load4(sums + i));
      } else {
        for (int k = i; k < i + min(4, left); ++k) out[k] = sums[k];
      }
    }
  });
}

SHARED void add(const Results& results, const Residual& residual, int rows, Corner corner,
                int tokens) {
  const int streams = residual.streams, own = corner.token + results.laneToken(tokens);
  float gains[kMaxStreams];
  UNROLL for (int c = 0; c < kMaxStreams; ++c) {
    gains[c] = c < streams ? gainOf(residual, own * streams + c) : 0.0f;
  }
  results.forEachToken(tokens, [&](int t, const float* sums) {
    UNROLL for (int c = 0; c < kMaxStreams && c < streams; ++c) {
      float* stream = rowOf(residual.data, (corner.token + t) * streams + c, rows) + corner.row;
      const float gain = results.lookedUp(gains[c], t);
      UNROLL for (int first = 0; first < kTileSide; first += kTokenLanes) {
        const int i = first + laneId() % kTokenLanes;
        if (t < tokens && corner.row + i < rows) addAlone(stream + i, gain * sums[i]);
      }
    }
  });
}

template <bool kPacked>
SHARED void project(const ProjectPrefillLaunch& a) {
  awaitInputs();
  const Corner corner(a.op);
  const Matrix& matrix = a.op.matrices[corner.matrix];
  const int tokens = min(kTileSide, a.op.tokens - corner.token);
  if (tokens <= 0) return;
  const TileWork work{
      matrix, corner.row + kWarpRows * warpId(), {tokens, [&](int t) { return corner.token + t; }}};
  Results results;
  if constexpr (kPacked) {
    withPackedFormat(matrix.format,
                     [&]<class Format>(Format) { results.addPacked<Format>(work, a.x); });
  } else {
    withFormat(matrix.format, [&]<class Format>(Format) {
      if constexpr (!Format::kIsFloat) results.addStored<Format>(work, a.x);
    });
  }
  if (a.residual.streams > 0) return add(results, a.residual, matrix.rows, corner, tokens);
  store(results, a.op, corner, tokens);
}

KERNEL(project_stored, ProjectPrefillLaunch, kBlockThreads, 2) { project<false>(a); }
KERNEL(project_packed, ProjectPrefillLaunch, kBlockThreads, 2) { project<true>(a); }

}  // namespace moraine
