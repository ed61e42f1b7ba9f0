// The first and the last step of ExpertsArgs: choosing a token's experts, and summing their
// outputs. In a decode window these are also the GPU's two ends of the hand-off to the CPU.

#include "threads.cuh"

namespace moraine {

constexpr int kMaxExperts = 1024;
constexpr int kRouteThreads = 32 * kMaxWindow;
constexpr uint64_t kWaitLimitNanoseconds = 20'000'000'000;
static_assert(kMaxRoutes <= kRouteThreads);

/**
 * One warp finds a token's routes and shares; lane k < used returns the expert of route k. The
 * used-th largest of the lanes' maxima bounds the winners from below, so few are left to rank.
 */
SHARED int chooseExperts(const ExpertsArgs& op, int token) {
  __shared__ uint16_t all_finalists[kMaxWindow][kMaxExperts];
  __shared__ int all_winners[kMaxWindow][kMaxUsed];
  uint16_t* finalists = all_finalists[warpId()];
  int* winners = all_winners[warpId()];
  const int experts = op.bank.experts, lane = laneId();
  const float* logits = rowOf(op.logits, token, experts);

  uint32_t keys[kMaxExperts / 32], best = 0;
  UNROLL for (int i = 0; i < kMaxExperts / 32; ++i) {
    keys[i] = 32 * i + lane < experts ? orderedKey(logits[32 * i + lane]) : 0;
    best = max(best, keys[i]);
  }
  int better = 0;
  UNROLL for (int other = 0; other < 32; ++other) {
    better += __shfl_sync(kAllLanes, best, other) > best;
  }
  const uint32_t bound = __reduce_min_sync(kAllLanes, better < op.used ? best : ~0u);

  int count = 0;
  UNROLL for (int i = 0; i < kMaxExperts / 32; ++i) {
    if (32 * i >= experts) break;
    const bool stays = keys[i] >= bound && 32 * i + lane < experts;
    const uint32_t staying = __ballot_sync(kAllLanes, stays);
    if (stays) finalists[count + __popc(staying & ((1u << lane) - 1))] = 32 * i + lane;
    count += __popc(staying);
  }
  __syncwarp();
  for (int i = lane; i < count; i += 32) {
    const uint32_t key = orderedKey(logits[finalists[i]]);
    int rank = 0;
#pragma unroll 4
    for (int j = 0; j < count; ++j) {
      const uint32_t other = orderedKey(logits[finalists[j]]);
      rank += other > key || (other == key && j < i);
    }
    if (rank < op.used) winners[rank] = finalists[i];
  }
  __syncwarp();

  const int expert = winners[min(lane, op.used - 1)];
  const float weight = lane < op.used ? exactExp(logits[expert] - logits[winners[0]]) : 0.0f;
  const float total = laneSum(weight);
  if (lane < op.used) {
    op.routes[token * op.used + lane] = expert;
    op.shares[token * op.used + lane] = weight / total;
  }
  return expert;
}

/** Grid: groups of kMaxWindow tokens, a warp to a token. */
KERNEL(route_prefill, ExpertsArgs, kRouteThreads) {
  awaitInputs();
  const int token = blockIdx.x * kMaxWindow + warpId();
  if (token < a.tokens) chooseExperts(a, token);
}

/** Posts the window's inputs, and a request whose misses are already written. */
SHARED void postRequest(const ExpertsWindowLaunch& a, int count) {
  const ExpertsArgs& op = a.op;
  Mailbox* mailbox = a.hand_off.mailbox;
#pragma unroll 4
  for (int i = 4 * threadIdx.x; i < op.tokens * op.bank.gate.matrix.columns; i += 4 * blockDim.x) {
    store4(a.hand_off.inputs + i, load4(op.x + i));
  }
  if (threadIdx.x == 0) {
    mailbox->bank = op.bank.index;
    mailbox->used = op.used;
    mailbox->count = count;
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    const uint32_t ticket = ++a.plan->ticket;
    __threadfence_system();
    *const_cast<volatile uint32_t*>(&mailbox->posted) = ticket;
  }
}

/** Routes a window and decides where each expert runs. One block, a thread to a route. */
KERNEL(route_window, ExpertsWindowLaunch, kRouteThreads) {
  __shared__ int experts[kMaxRoutes];
  __shared__ bool fetchable[kMaxRoutes], left_to_cpu[kMaxRoutes];
  const ExpertsArgs& op = a.op;
  const CacheView& cache = op.cache;
  const int route = threadIdx.x, routes = op.tokens * op.used;
  const int taken = cache.spares ? cache.spares->taken : 0;
  const int spares_left = cache.spares ? cache.spares->offered - taken : 0;
  if (route == 0) prefetch(cache.device_table + op.bank.first_block, 8 * op.bank.experts);
  awaitInputs();

  if (warpId() < op.tokens) {
    const int expert = chooseExperts(op, warpId());
    if (laneId() < op.used) experts[warpId() * op.used + laneId()] = expert;
  }
  __syncthreads();

  const bool active = route < routes;
  const int expert = experts[active ? route : 0], block = op.bank.first_block + expert;
  const uint64_t entry = cache.device_table[block];
  int leader = route, next = -1;
  for (int other = routes - 1; other >= 0; --other) {
    if (experts[other] != expert) continue;
    if (other > route) next = other;
    leader = other;
  }
  const bool leads = active && leader == route;
  const bool missed = leads && (entry == 0 || entry & kInHostMemory);
  if (active) fetchable[route] = missed && entry != 0;
  const int misses = __syncthreads_count(missed);

  uint8_t* keep = nullptr;
  if (missed && entry != 0) {
    int rank = 0;
    for (int other = 0; other < route; ++other) rank += fetchable[other];
    if (rank < spares_left && rank < cache.fetch_counts[misses]) {
      keep = reinterpret_cast<uint8_t*>(cache.spares->slots[taken + rank]);
      cache.fetched[1 + taken + rank] = block;
    }
  }
  if (active) left_to_cpu[route] = missed && !keep;
  const int fetches = __syncthreads_count(keep != nullptr);
  if (route == 0 && cache.spares) cache.fetched[0] = cache.spares->taken = taken + fetches;

  const bool on_cpu = active && left_to_cpu[leader];
  const auto* source = reinterpret_cast<const uint8_t*>(entry & ~kInHostMemory);
  if (active) a.plan->jobs[route] = {leads && !on_cpu ? source : nullptr, keep, next, on_cpu};
  if (route == 0) a.plan->waiting = misses > fetches;
  if (misses == fetches) return;

  if (active && !on_cpu) experts[route] = kMaxExperts;
  const int count = __syncthreads_count(on_cpu);
  if (on_cpu) {
    int place = 0;
    for (int other = 0; other < routes; ++other) {
      place += experts[other] < expert || (experts[other] == expert && other < route);
    }
    a.hand_off.mailbox->misses[place] = {expert, route};
  }
  postRequest(a, count);
}

/** One thread waits for the CPU's answer. After one time-out no later layer waits again. */
SHARED void awaitAnswer(RoutePlan* plan, Mailbox* mailbox) {
  if (!plan->waiting || plan->given_up) return;
  const uint32_t ticket = plan->ticket;
  const uint64_t start = nanoseconds();
  while (*const_cast<volatile uint32_t*>(&mailbox->served) != ticket) {
    if (nanoseconds() - start > kWaitLimitNanoseconds) {
      mailbox->timed_out = plan->given_up = 1;
      return;
    }
  }
}

SHARED float sharedShare(const SharedExpert& shared, int token) {
  return shared.logits ? sigmoid(shared.logits[token]) : 1.0f;
}

/** Grid: (groups of entries, tokens). A thread sums an entry in routing order. */
KERNEL(combine_window, ExpertsWindowLaunch, 256) {
  const ExpertsArgs& op = a.op;
  const int width = op.bank.down.matrix.rows, token = blockIdx.y;
  const int i = min(static_cast<int>(threadInGrid()), width - 1);
  if (threadIdx.x == 0) awaitAnswer(a.plan, a.hand_off.mailbox);
  __syncthreads();

  // What the CPU computed crosses the link while the GPU's own experts finish.
  float outputs[kMaxUsed], shares[kMaxUsed];
  uint32_t on_gpu = 0;
  UNROLL for (int k = 0; k < kMaxUsed; ++k) {
    const int route = token * op.used + min(k, op.used - 1);
    shares[k] = op.shares[route];
    on_gpu |= (k < op.used && !a.plan->jobs[route].on_cpu) << k;
  }
  UNROLL for (int k = 0; k < kMaxUsed; ++k) {
    const float* output = rowOf(a.hand_off.outputs, token * op.used + k, width) + i;
    outputs[k] = k < op.used && !(on_gpu >> k & 1) ? __ldcv(output) : 0.0f;
  }
  const bool has_shared = op.shared.gate.rows > 0;
  const float shared_share = has_shared ? sharedShare(op.shared, token) : 0.0f;
  awaitInputs();

  UNROLL for (int k = 0; k < kMaxUsed; ++k) {
    if (on_gpu >> k & 1) outputs[k] = rowOf(a.outputs, token * op.used + k, width)[i];
  }
  const float shared = has_shared ? rowOf(a.outputs, op.tokens * op.used + token, width)[i] : 0.0f;
  float y = 0.0f;
  UNROLL for (int k = 0; k < kMaxUsed; ++k) {
    if (k < op.used) y = fmaf(shares[k], outputs[k], y);
  }
  if (threadInGrid() < width) {
    addToResidual(op.residual, width, token, i, fmaf(shared_share, shared, y));
  }
}

/** Grid: tokens. */
KERNEL(combine_prefill, ExpertsPrefillLaunch, 256) {
  awaitInputs();
  const ExpertsArgs& op = a.op;
  const int width = op.bank.down.matrix.rows, token = blockIdx.x;
  for (int i = 4 * threadIdx.x; i < width; i += 4 * blockDim.x) {
    float4 y{};
#pragma unroll 5
    for (int route = token * op.used; route < (token + 1) * op.used; ++route) {
      y = fma4(loadBf16(rowOf(a.outputs, route, width) + i), op.shares[route], y);
    }
    if (a.shared)
      y = fma4(load4(rowOf(a.shared, token, width) + i), sharedShare(op.shared, token), y);
    addToResidual(op.residual, width, token, i, y);
  }
}

}  // namespace moraine
