// Matrices times the inputs of a decode window: outs[m][t, r] = row r of matrix m · x[t].
// Grid: (a block for each multiprocessor, tiles of kTokens tokens). The matrices share out the
// blocks, and a matrix's warps take its passes in turn: a pass is a row for each team. A warp has
// up to two passes under way to shared memory. Only some start while the previous kernel still
// runs, because that kernel cannot end until they have arrived.

#include "row_dot.cuh"

namespace moraine {

constexpr int kThreads = 32 * kMaxLoadingWarps;

/** A warp's passes over a matrix. With room for only one, every second batch of loads is empty. */
class Passes {
 public:
  SHARED Passes(const Matrix& matrix, const RowTiling& tiling, int pass_rows, uint8_t* shared)
      : matrix_(matrix),
        pass_bytes_(tiling.pass_bytes),
        stride_(tiling.warps * tiling.blocks * pass_rows),
        first_((warpId() * tiling.blocks + blockIdx.x - tiling.first_block) * pass_rows) {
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
    __syncwarp();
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

/** Where a block's results go: to its matrix's out, or onto the residual. */
template <int kTokens>
class Results {
 public:
  SHARED Results(const ProjectLaunch& a, int m, int first_token, int tokens)
      : residual_(a.residual),
        first_token_(first_token),
        tokens_(tokens),
        rows_(a.op.matrices[m].rows),
        out_(adds() ? rowOf(residual_.data, first_token * residual_.streams, rows_)
                    : rowOf(a.op.outs[m], first_token, rows_)) {}

  /** The block's last threads, which have the least to stage, fetch the gains. */
  SHARED void prepare() const {
    const int i = kThreads - 1 - threadIdx.x, streams = residual_.streams;
    if (i < tokens_ * streams) gains()[i] = gainOf(residual_, first_token_ * streams + i);
  }

  /** The members of a team share out the streams. */
  SHARED void store(const float (&results)[kTokens], int row, const Team& team) const {
    if (row >= rows_) return;
#pragma unroll 1
    for (int c = team.member; c < max(residual_.streams, 1); c += team.lanes) {
      UNROLL for (int t = 0; t < kTokens; ++t) {
        if (t >= tokens_) break;
        const int stream = t * residual_.streams + c;
        if (adds()) {
          addAlone(out_ + stream * rows_ + row, gains()[stream] * results[t]);
        } else {
          out_[t * rows_ + row] = results[t];
        }
      }
    }
  }

 private:
  SHARED bool adds() const { return residual_.streams > 0; }

  static SHARED float* gains() {
    __shared__ float values[kTokens * kMaxStreams];
    return values;
  }

  const Residual& residual_;
  const int first_token_;
  const int tokens_;
  const int rows_;
  float* const out_;
};

template <int kTokens>
SHARED void project(const ProjectLaunch& a) {
  int m = 0;
  while (m + 1 < a.op.count && blockIdx.x >= a.tilings[m + 1].first_block) ++m;
  const Matrix matrix = a.op.matrices[m];
  const RowTiling& tiling = a.tilings[m];
  const int first_token = blockIdx.y * kTokens, tokens = min(kTokens, a.op.tokens - first_token);
  const Team team{tiling.lanes};
  Passes passes(matrix, tiling, team.rows,
                dynamicShared() + stagedBytes(matrix, matrix.columns, kTokens));
  passes.start(tiling, true);
  const Results<kTokens> results(a, m, first_token, tokens);

  withFormat(matrix.format, [&]<class Format>(Format) {
    const StagedInput<Format, kTokens> input(matrix.columns);
    awaitInputs();
    results.prepare();
    input.stageRows(a.x, [&](int t) { return first_token + min(t, tokens - 1); });
    passes.start(tiling, false);
    __syncthreads();
    for (; passes.remain(); passes.advance()) {
      float dots[kTokens];
      rowDot(dots, passes.await(team.row), team, input);
      results.store(dots, passes.firstRow() + team.row, team);
    }
  });
}

KERNEL(project_1, ProjectLaunch, kThreads, 2) { project<1>(a); }
KERNEL(project_2, ProjectLaunch, kThreads, 2) { project<2>(a); }
KERNEL(project_4, ProjectLaunch, kThreads, 2) { project<4>(a); }

}  // namespace moraine
