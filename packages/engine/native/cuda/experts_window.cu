// The experts of a decode window; routed ones bit for bit as the CPU computes them (exact.h).
// Grid: the blocks of each token's shared expert, then those of each route. A warp copies its
// rows to shared memory, from a slot or straight from pinned RAM; fetched rows go on from there to
// their spare slot. So hits, fetches and the shared expert all run in the same two launches.

#include "row_dot.cuh"

namespace moraine {

constexpr int kWarps = 4;
constexpr int kThreads = 32 * kWarps;
constexpr int kMaxUpRows = 16;

/** A block's route, and its number among that route's blocks. */
struct Work {
  const ExpertsWindowLaunch& a;
  bool is_shared;
  int route;
  int number;

  SHARED Work(const ExpertsWindowLaunch& launch, unsigned shared_blocks, unsigned routed_blocks)
      : a(launch), is_shared(blockIdx.x < a.op.tokens * shared_blocks) {
    const unsigned block = blockIdx.x - (is_shared ? 0 : a.op.tokens * shared_blocks);
    const unsigned blocks = is_shared ? shared_blocks : routed_blocks;
    route = block / blocks + (is_shared ? a.op.tokens * a.op.used : 0);
    number = block % blocks;
  }

  SHARED const TiledExpert& expert() const { return is_shared ? a.shared : a.routed; }

  SHARED RouteJob job() const { return is_shared ? RouteJob{} : a.plan->jobs[route]; }

  /** The next route that shares a fetched expert, or -1. */
  SHARED int after(int last, const RouteJob& job) const {
    return job.keep ? a.plan->jobs[last].next : -1;
  }

  SHARED int token(unsigned of_route) const {
    return is_shared ? of_route - a.op.tokens * a.op.used : of_route / a.op.used;
  }
};

SHARED StagedInput inputOf(const TiledPart& part) {
  return {part.matrix, part.matrix.columns, part.input_at};
}

SHARED void stage(const TiledPart& part, const float* x) {
  inputOf(part).stage<1>(1, [&](int, int column) { return load4(x + column); });
}

/** A warp's rows of a part: of the job's expert if it has one, or else of the part's own matrix. */
class Rows {
 public:
  /** From row `first`. `place` counts the block's warps that take this part. */
  SHARED Rows(const TiledPart& part, int place, int first)
      : part_(part),
        room_(part.rows_at + place * loadedBytes(part.warp_rows * rowBytes())),
        offset_(first * rowBytes()),
        count_(min(part.warp_rows, part.matrix.rows - first)) {}

  SHARED void load(const RouteJob& job) {
    const uint8_t* source = (job.source ? job.source + part_.offset : part_.matrix.data) + offset_;
    skew_ = skewOf(source);
    if (count_ > 0) loader_.load(dynamicShared() + room_, source, count_ * rowBytes());
    loader_.close();
  }

  /** Waits for the rows, and sends fetched ones on. Two warps may both write a boundary's piece. */
  SHARED void await(const RouteJob& job) {
    loader_.await();
    if (!job.keep || count_ <= 0) return;
    uint8_t* const line = job.keep + part_.offset + offset_ - skew_;
    Pieces(skew_, count_ * rowBytes()).forEach([&](int i) {
      __stcs(reinterpret_cast<uint4*>(line + i),
             *reinterpret_cast<const uint4*>(dynamicShared() + room_ + i));
    });
  }

  /** results[r] = the warp's row r · the part's input. */
  SHARED void multiply(float* results) const {
    const StagedInput input = inputOf(part_);
    const uint8_t* rows = dynamicShared() + room_ + skew_;
    withFormat(part_.matrix.format, [&]<class Format>(Format) {
      const Team team{max(kExactLanes<Format>, part_.least_lanes)};
#pragma unroll 1
      for (int done = 0; done < count_; done += team.rows) {
        const int row = done + team.row;
        float result[1];
        rowDot<Format, Format::kParts>(result, rows + min(row, count_ - 1) * rowBytes(), team,
                                       input);
        if (row < count_ && team.member == 0) results[row] = result[0];
      }
    });
  }

 private:
  SHARED int rowBytes() const { return part_.matrix.row_bytes; }

  const TiledPart& part_;
  const int room_;
  const int offset_;
  const int count_;
  int skew_ = 0;
  Loader<> loader_;
};

/**
 * hidden[route] = silu(gate · x) * (up · x). Half of the block takes each matrix.
 * x is two kernels old, so it is staged during the routing, and the shared expert does not wait.
 */
KERNEL(experts_up, ExpertsWindowLaunch, kThreads, 8) {
  __shared__ float results[2][kMaxUpRows];
  constexpr int kHalf = kWarps / 2;
  const Work work(a, a.shared.up.blocks, a.routed.up.blocks);
  const auto& [gate, up, down] = work.expert();
  const auto stageFor = [&](int route) {
    const float* x = rowOf(a.op.x, work.token(route), gate.matrix.columns);
#pragma unroll 1
    for (int i = gate.input_at == up.input_at; i < 2; ++i) stage(i ? up : gate, x);
  };
  const int half = warpId() / kHalf, offset = warpId() % kHalf * up.warp_rows;
  const int tile_rows = kHalf * up.warp_rows, first = work.number * tile_rows;
  Rows rows(half ? up : gate, warpId() % kHalf, first + offset);
  stageFor(work.route);
  if (!work.is_shared) awaitPreviousKernel();
  releaseNextKernel();

  const RouteJob job = work.job();
  if (!work.is_shared && !job.source) return;
  rows.load(job);
  __syncthreads();
  rows.await(job);
  for (int route = work.route;;) {
    rows.multiply(results[half] + offset);
    __syncthreads();
    if (threadIdx.x < min(tile_rows, up.matrix.rows - first)) {
      rowOf(a.hidden, route, a.hidden_stride)[first + threadIdx.x] =
          silu(results[0][threadIdx.x]) * results[1][threadIdx.x];
    }
    if ((route = work.after(route, job)) < 0) return;
    stageFor(route);
    __syncthreads();
  }
}

/** outputs[route] = down · hidden[route]. The plan is two kernels old, so rows load early. */
KERNEL(experts_down, ExpertsWindowLaunch, kThreads, 8) {
  const Work work(a, a.shared.down.blocks, a.routed.down.blocks);
  const RouteJob job = work.job();
  if (!work.is_shared && !job.source) {
    // Some block has to wait, or this kernel could end before the previous one.
    if (blockIdx.x == 0) awaitInputs();
    return;
  }
  const TiledPart& down = work.expert().down;
  const int first = (work.number * kWarps + warpId()) * down.warp_rows;
  Rows rows(down, warpId(), first);
  rows.load(job);
  awaitInputs();

  for (int route = work.route; route >= 0;) {
    stage(down, rowOf(a.hidden, route, a.hidden_stride));
    __syncthreads();
    if (route == work.route) rows.await(job);
    rows.multiply(rowOf(a.outputs, route, down.matrix.rows) + first);
    if ((route = work.after(route, job)) >= 0) __syncthreads();
  }
}

}  // namespace moraine
