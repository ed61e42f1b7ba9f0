// A window's projection by a matrix that is stored as in the file, row by row.
// The matrix's warps take its passes in turn: a pass is a row for each team. A warp has up to two
// passes under way to shared memory. Only some start while the previous kernel still runs, because
// that kernel cannot end until they have arrived.
#pragma once

#include "project_work.cuh"
#include "row_dot.cuh"

namespace moraine {

/** A warp's passes over a matrix. With room for only one, every second batch of loads is empty. */
class Passes {
 public:
  SHARED Passes(const Matrix& matrix, const RowTiling& tiling, int block, int pass_rows,
                uint8_t* shared)
      : matrix_(matrix),
        pass_bytes_(tiling.pass_bytes),
        stride_(tiling.warps * tiling.blocks * pass_rows),
        first_((warpId() * tiling.blocks + block) * pass_rows) {
    if (warpId() >= tiling.warps) first_ = matrix.rows;
    const int room = loadedBytes(pass_bytes_);
    current_ = shared + warpId() * room;
    upcoming_ = current_ + (tiling.depth - 1) * tiling.warps * room;
  }

  /** Starts those of the first two passes that are `early`, or those that are not. */
  SHARED void start(const RowTiling& tiling, bool early) {
    if ((warpId() < tiling.early) == early) load(current_, first_);
    if ((warpId() + tiling.warps < tiling.early) == early) loadUpcoming();
  }

  SHARED bool remain() const { return first_ < matrix_.rows; }
  SHARED int firstRow() const { return first_; }

  /** Waits for the pass, and gives one of its rows: past the matrix's end, the last one. */
  SHARED const uint8_t* await(int row) {
    loader_.await();
    const int skew = skewOf(rowOf(matrix_, first_));
    return current_ + skew + min(row, matrix_.rows - 1 - first_) * matrix_.row_bytes;
  }

  SHARED void advance() {
    loader_.vacate();
    uint8_t* const vacant = current_;
    current_ = upcoming_;
    upcoming_ = vacant;
    first_ += stride_;
    if (!remain()) return;
    if (current_ == vacant) {
      loader_.await();
      load(current_, first_);
    }
    loadUpcoming();
  }

 private:
  SHARED void load(uint8_t* shared, int first) {
    const int bytes = min(pass_bytes_, min(matrix_.rows - first, 32) * matrix_.row_bytes);
    if (first < matrix_.rows) loader_.load(shared, rowOf(matrix_, first), bytes);
    loader_.close();
  }

  SHARED void loadUpcoming() {
    load(upcoming_, upcoming_ == current_ ? matrix_.rows : first_ + stride_);
  }

  const Matrix matrix_;
  const int pass_bytes_;
  const int stride_;
  int first_;
  uint8_t* current_;
  uint8_t* upcoming_;
  Loader<2> loader_;
};

template <int kTokens>
SHARED void projectRows(const ProjectWork& work, const Activations& x) {
  const Matrix& matrix = work.matrix;
  const Team team{work.tiling.lanes};
  Passes passes(matrix, work.tiling, work.block, team.rows,
                dynamicShared() + stagedBytes(matrix, matrix.columns, kTokens));
  passes.start(work.tiling, true);

  // The members of a team share out the targets.
  const auto store = [&](const float (&results)[kTokens], int row) {
#pragma unroll 1
    for (int target = team.member; target < work.targets(); target += team.lanes) {
      UNROLL for (int t = 0; t < kTokens; ++t) {
        if (t < work.tokens && row < matrix.rows) work.store(t, target, row, results[t]);
      }
    }
  };
  withFormat(matrix.format, [&]<class Format>(Format) {
    const StagedInput<Format, kTokens> input(matrix.columns);
    awaitInputs();
    work.prepare();
    input.stageRows(x, [&](int t) { return work.first_token + min(t, work.tokens - 1); });
    passes.start(work.tiling, false);
    __syncthreads();
    for (; passes.remain(); passes.advance()) {
      float dots[kTokens];
      rowDot(dots, passes.await(team.row), team, input);
      store(dots, passes.firstRow() + team.row);
    }
  });
}

}  // namespace moraine
