// The experts of a decode window; routed ones bit for bit as the CPU computes them (exact.h).
// Grid: the blocks of the shared expert, then those of the routes. Fetched rows go on from shared
// memory to their spare slot. So hits, fetches and the shared expert all run in the same two
// launches.

#include "expert_rows.cuh"

namespace moraine {

/**
 * A block's route, and its number among that route's blocks. The routes take turns, so that on a
 * card with room for few blocks the link works all the while.
 */
struct Work {
  const ExpertsWindowLaunch& a;
  bool is_shared;
  int route;
  int number;

  SHARED Work(const ExpertsWindowLaunch& launch, unsigned shared_blocks)
      : a(launch), is_shared(blockIdx.x < a.op.tokens * shared_blocks) {
    const unsigned block = blockIdx.x - (is_shared ? 0 : a.op.tokens * shared_blocks);
    const unsigned routes = a.op.tokens * (is_shared ? 1 : a.op.used);
    route = block % routes + (is_shared ? a.op.tokens * a.op.used : 0);
    number = block / routes;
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

  SHARED int hiddenRow(int of_route) const { return is_shared ? token(of_route) : of_route; }
};

/**
 * hidden[route] = silu(gate · x) * (up · x).
 * x is two kernels old, so it is staged during the routing, and the shared expert does not wait.
 */
KERNEL(experts_up, ExpertsWindowLaunch, kMostThreads, 4) {
  const Work work(a, a.shared.up.blocks);
  HiddenRows rows(work.expert(), work.number);
  rows.stage(a.x, work.token(work.route));
  if (!work.is_shared) awaitPreviousKernel();
  releaseNextKernel();

  const RouteJob job = work.job();
  if (!work.is_shared && !job.source) return;
  rows.load(job.source);
  rows.await(job.keep);
  for (int route = work.route;;) {
    rows.activate(work.hiddenRow(route));
    if ((route = work.after(route, job)) < 0) return;
    rows.stage(a.x, work.token(route));
  }
}

/** outputs[route] = down · hidden[route]. The plan is two kernels old, so rows load early. */
KERNEL(experts_down, ExpertsWindowLaunch, kMostThreads, 4) {
  const Work work(a, a.shared.down.blocks);
  const RouteJob job = work.job();
  if (!work.is_shared && !job.source) {
    // Some block has to wait, or this kernel could end before the previous one.
    if (blockIdx.x == 0) awaitInputs();
    return;
  }
  const TiledPart& down = work.expert().down;
  Rows rows(down, warpId(), work.number * warpCount() + warpId());
  rows.load(job.source);
  awaitInputs();

  for (int route = work.route; route >= 0;) {
    stage(down, work.expert().hidden, work.hiddenRow(route));
    __syncthreads();
    if (route == work.route) rows.await(job.keep);
    float* output = rowOf(a.outputs, route, down.matrix.rows);
    rows.multiply([&](int row, float result) { output[row] = result; });
    if ((route = work.after(route, job)) >= 0) __syncthreads();
  }
}

}  // namespace moraine
