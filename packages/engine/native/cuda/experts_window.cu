// The experts of a decode window, bit for bit as the CPU computes them (exact.h).
// Grid: (tiles of rows, routes). A block copies its tile to shared memory, from a
// slot or straight from pinned RAM; a fetched tile goes on from there to its spare slot. So hits,
// fetches and the shared expert all run in the same two launches.

#include "row_dot.cuh"

namespace moraine {

constexpr int kThreads = 128;
constexpr int kMaxTileRows = 64;

/** A block's rows of one matrix, in shared memory. */
struct Tile {
  Matrix matrix;
  uint8_t* shared;
  uint8_t* keep;
  int first;
  int rows;

  SHARED int bytes() const { return (rows * matrix.row_bytes + 15) & ~15; }
  SHARED int offset() const { return first * matrix.row_bytes; }

  SHARED void load(const ExpertLoader& loader) const {
    loader.load(shared, matrix.data + offset(), bytes());
  }

  SHARED void keepIfFetched() const {
    if (!keep) return;
    for (int i = 16 * threadIdx.x; i < bytes(); i += 16 * kThreads) {
      __stcs(reinterpret_cast<uint4*>(keep + offset() + i),
             *reinterpret_cast<const uint4*>(shared + i));
    }
  }

  /** results[r] = row r · input, by a team of `threads` threads. */
  SHARED void multiply(float* results, const StagedInput& input, int threads) const {
    const int lanes = exactLanes(matrix.format), thread = threadIdx.x % threads;
    for (int pass = 0; pass < rows; pass += threads / lanes) {
      const int row = pass + thread / lanes;
      float result[1];
      rowDot(result, matrix.format, shared + min(row, rows - 1) * matrix.row_bytes, lanes, input);
      if (row < rows && thread % lanes == 0) results[row] = result[0];
    }
  }
};

/** The expert of a block's route. */
struct Work {
  const ExpertsWindowLaunch& a;
  const int routes = a.op.tokens * a.op.used;
  const bool is_shared = blockIdx.y >= routes;
  const RouteJob job = is_shared ? RouteJob{} : a.plan->jobs[blockIdx.y];
  const ExpertTiling tiling = is_shared ? a.shared : a.routed;

  SHARED bool idle() const { return !is_shared && !job.source; }
  SHARED int next(int route) const { return is_shared ? -1 : a.plan->jobs[route].next; }
  SHARED int token(int route) const { return is_shared ? route - routes : route / a.op.used; }

  SHARED Tile tile(const ExpertPart& part, const Matrix& of_shared, int rows,
                   uint8_t* shared) const {
    Matrix matrix = is_shared ? of_shared : part.matrix;
    if (!is_shared) matrix.data = job.source + part.offset;
    const int first = blockIdx.x * rows;
    uint8_t* keep = job.keep ? job.keep + part.offset : nullptr;
    return {matrix, shared, keep, first, min(rows, matrix.rows - first)};
  }
};

/** hidden[route] = silu(gate · x) * (up · x). Half of the block takes each matrix. */
KERNEL(experts_up, ExpertsWindowLaunch, kThreads, 8) {
  __shared__ float results[2][kMaxTileRows];
  const ExpertLoader loader;
  awaitInputs();
  const Work work{a};
  const int rows = work.tiling.up_rows;
  const Tile gate = work.tile(a.op.bank.gate, a.op.shared.gate, rows, dynamicShared());
  if (work.idle() || gate.rows <= 0) return;
  const Tile up = work.tile(a.op.bank.up, a.op.shared.up, rows, gate.shared + gate.bytes());
  gate.load(loader);
  up.load(loader);
  loader.close();

  const int half = threadIdx.x / (kThreads / 2), width = gate.matrix.columns;
  const Tile mine = half ? up : gate;
  const StagedInput input{up.shared + up.bytes(), width, isFloatFormat(gate.matrix.format)};
  for (int route = blockIdx.y; route >= 0; route = work.next(route)) {
    const float* x = rowOf(a.op.x, work.token(route), width);
    input.stage<1>(1, [&](int, int column) { return load4(x + column); });
    loader.await();
    mine.multiply(results[half], input, kThreads / 2);
    __syncthreads();
    if (threadIdx.x < gate.rows) {
      rowOf(a.hidden, route, a.hidden_stride)[gate.first + threadIdx.x] =
          silu(results[0][threadIdx.x]) * results[1][threadIdx.x];
    }
  }
  gate.keepIfFetched();
  up.keepIfFetched();
}

/** outputs[route] = down · hidden[route]. The plan is two kernels old, so tiles load early. */
KERNEL(experts_down, ExpertsWindowLaunch, kThreads, 8) {
  const Work work{a};
  const Tile down =
      work.tile(a.op.bank.down, a.op.shared.down, work.tiling.down_rows, dynamicShared());
  const bool idle = work.idle() || down.rows <= 0;
  const ExpertLoader loader;
  if (!idle) down.load(loader);
  loader.close();
  awaitInputs();
  if (idle) return;

  const Matrix& matrix = down.matrix;
  const StagedInput input{down.shared + down.bytes(), matrix.columns, isFloatFormat(matrix.format)};
  for (int route = blockIdx.y; route >= 0; route = work.next(route)) {
    const float* hidden = rowOf(a.hidden, route, a.hidden_stride);
    input.stage<1>(1, [&](int, int column) { return load4(hidden + column); });
    loader.await();
    down.multiply(rowOf(a.outputs, route, matrix.rows) + down.first, input, kThreads);
    __syncthreads();
  }
  down.keepIfFetched();
}

}  // namespace moraine
