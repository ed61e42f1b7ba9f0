// A block's part of a window's projection: its matrix, its tokens, and where its results go.
#pragma once

#include "tile_loader.cuh"

namespace moraine {

constexpr int kProjectThreads = 32 * kMaxLoadingWarps;

class ProjectWork {
 public:
  SHARED ProjectWork(const ProjectLaunch& a, int m)
      : matrix(a.op.matrices[m]),
        tiling(a.tilings[m]),
        block((blockIdx.x - tiling.first_block) % tiling.blocks),
        first_token((blockIdx.x - tiling.first_block) / tiling.blocks * tiling.tokens),
        tokens(min(tiling.tokens, a.op.tokens - first_token)),
        residual_(a.residual),
        out_(adds() ? rowOf(residual_.data, first_token * residual_.streams, matrix.rows)
                    : rowOf(a.op.outs[m], first_token, matrix.rows)) {}

  /** The block's last threads, which have the least to stage, fetch the gains. */
  SHARED void prepare() const {
    const int i = kProjectThreads - 1 - threadIdx.x, streams = residual_.streams;
    if (i < tokens * streams) gains()[i] = gainOf(residual_, first_token * streams + i);
  }

  /** A result goes to its matrix's out, or to each stream of the residual. */
  SHARED int targets() const { return max(residual_.streams, 1); }

  SHARED void store(int token, int target, int row, float result) const {
    const int stream = token * residual_.streams + target;
    if (adds()) return addAlone(out_ + stream * matrix.rows + row, gains()[stream] * result);
    out_[token * matrix.rows + row] = result;
  }

  const Matrix matrix;
  const RowTiling& tiling;
  const int block;  // among those that share the matrix and the tokens
  const int first_token;
  const int tokens;

 private:
  SHARED bool adds() const { return residual_.streams > 0; }

  static SHARED float* gains() {
    __shared__ float values[kMaxWindow * kMaxStreams];
    return values;
  }

  const Residual& residual_;
  float* const out_;
};

}  // namespace moraine
