// The first and the last step of ExpertsArgs: choosing a token's experts, and summing their
// outputs. The GPU's two ends of the hand-off to the CPU are here too.

#include "threads.cuh"

namespace moraine {

constexpr int kRouteThreads = 32 * kMaxWindow;
static_assert(kMaxRoutes <= kRouteThreads);

/**
 * Lists the experts that may win, and counts them. The used-th largest of the lanes' maxima bounds
 * the winners from below, so they are few. A lane takes up to kOwn logits.
 */
template <int kOwn>
SHARED int listFinalists(uint16_t* finalists, const float* logits, int experts, int used) {
  const int lane = laneId(), owned = (experts + 31 - lane) / 32;
  float own[kOwn], best = -INFINITY;
  UNROLL for (int i = 0; i < kOwn; ++i) {
    own[i] = i < owned ? logits[32 * i + lane] : -INFINITY;
    best = fmaxf(best, own[i]);
  }
  int better = 0;
  UNROLL for (int other = 0; other < 32; ++other) {
    better += __shfl_sync(kAllLanes, best, other) > best;
  }
  const float least =
      valueOfKey(__reduce_min_sync(kAllLanes, better < used ? orderedKey(best) : ~0u));

  uint32_t staying = 0;
  UNROLL for (int i = 0; i < kOwn; ++i) staying |= own[i] < least ? 0 : 1u << i;
  staying &= (uint64_t{1} << owned) - 1;
  int count = 0;
  for (uint32_t lanes; (lanes = __ballot_sync(kAllLanes, staying != 0)); staying &= staying - 1) {
    const int i = __popc(~staying & (staying - 1));  // the lowest bit
    if (staying) finalists[count + __popc(lanes & ((1u << lane) - 1))] = 32 * i + lane;
    count += __popc(lanes);
  }
  __syncwarp();
  return count;
}

/** One warp finds a token's routes and shares; lane k < used returns the expert of route k. */
SHARED int chooseExperts(const ExpertsArgs& op, int token) {
  __shared__ uint16_t all_finalists[kMaxWindow][kMaxExperts];
  __shared__ int all_winners[kMaxWindow][kMaxUsed];
  uint16_t* finalists = all_finalists[warpId()];
  int* winners = all_winners[warpId()];
  const int experts = op.bank.experts, lane = laneId();
  const float* logits = rowOf(op.logits, token, experts);
  const int count = experts <= kMaxExperts / 2
                        ? listFinalists<kMaxExperts / 64>(finalists, logits, experts, op.used)
                        : listFinalists<kMaxExperts / 32>(finalists, logits, experts, op.used);

  // In the order of the logits, with the lower index ahead on a tie.
  const auto standing = [&](int i) -> uint64_t {
    return i < count ? uint64_t{orderedKey(logits[finalists[i]])} << 32 | ~uint32_t{finalists[i]}
                     : 0;
  };
#pragma unroll 1
  for (int first = 0; first < count; first += 32) {
    const uint64_t own = standing(first + lane);
    int rank = 0;
#pragma unroll 1
    for (int others = 0; others < count; others += 16) {
      const uint64_t other = others == first ? own : standing(others + lane);
      UNROLL for (int i = 0; i < 16; ++i) rank += __shfl_sync(kAllLanes, other, i) > own;
    }
    if (own != 0 && rank < op.used) winners[rank] = ~static_cast<uint32_t>(own);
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

/** Lists the CPU's routes with those of one expert together, and posts them. Uses up `experts`. */
SHARED void handToCpu(const ExpertsWindowLaunch& a, int* experts, int expert, bool on_cpu) {
  const int route = threadIdx.x, routes = a.op.tokens * a.op.used;
  if (route < routes && !on_cpu) experts[route] = kMaxExperts;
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

/** The spare slots as a layer finds them. */
struct SpareCount {
  int taken;
  int left;
};

/**
 * Splits the absent experts between the link and the CPU. An expert's first route leads, and the
 * others follow it. `source` is the expert's place in pinned RAM, if it has one.
 */
SHARED void planMisses(const ExpertsWindowLaunch& a, int* experts, bool absent,
                       const uint8_t* source, SpareCount spares) {
  __shared__ bool fetchable[kMaxRoutes], left_to_cpu[kMaxRoutes];
  const CacheView& cache = a.op.cache;
  const int route = threadIdx.x, routes = a.op.tokens * a.op.used;
  const bool active = route < routes;
  const int expert = experts[active ? route : 0];
  int leader = route, next = -1;
  for (int other = absent && a.op.tokens > 1 ? routes - 1 : -1; other >= 0; --other) {
    if (experts[other] != expert) continue;
    if (other > route) next = other;
    leader = other;
  }
  const bool missed = absent && leader == route;
  if (active) fetchable[route] = missed && source;
  const int misses = __syncthreads_count(missed);

  uint8_t* keep = nullptr;
  if (missed && source) {
    int rank = 0;
    for (int other = 0; other < route; ++other) rank += fetchable[other];
    if (rank < spares.left && rank < cache.fetch_counts[misses]) {
      keep = reinterpret_cast<uint8_t*>(cache.spares->slots[spares.taken + rank]);
      cache.fetched[1 + spares.taken + rank] = a.op.bank.first_block + expert;
    }
  }
  if (active) left_to_cpu[route] = missed && !keep;
  const int fetches = __syncthreads_count(keep != nullptr);
  if (route == 0 && cache.spares) cache.fetched[0] = cache.spares->taken = spares.taken + fetches;

  const bool on_cpu = active && left_to_cpu[leader];
  if (absent) a.plan->jobs[route] = {keep ? source : nullptr, keep, next, on_cpu};
  if (misses > fetches) handToCpu(a, experts, expert, on_cpu);
}

/** Routes a window and decides where each expert runs. One block, a thread to a route. */
KERNEL(route_window, ExpertsWindowLaunch, kRouteThreads) {
  __shared__ int experts[kMaxRoutes];
  __shared__ uint64_t entries[kMaxExperts];
  const ExpertsArgs& op = a.op;
  const CacheView& cache = op.cache;
  const int route = threadIdx.x;
  SpareCount spares{};
  if (cache.spares) spares = {cache.spares->taken, cache.spares->offered - cache.spares->taken};
  for (int i = route; i < op.bank.experts; i += kRouteThreads) {
    entries[i] = cache.device_table[op.bank.first_block + i];
  }
  awaitInputs();

  if (warpId() < op.tokens) {
    const int expert = chooseExperts(op, warpId());
    if (laneId() < op.used) experts[warpId() * op.used + laneId()] = expert;
  }
  __syncthreads();

  const bool active = route < op.tokens * op.used;
  const uint64_t entry = entries[experts[active ? route : 0]];
  const bool absent = active && (entry == 0 || entry & kInHostMemory);
  const auto* source = reinterpret_cast<const uint8_t*>(entry & ~kInHostMemory);
  if (active && !absent) a.plan->jobs[route] = {source, nullptr, -1, false};
  if (route == 0 && cache.spares) cache.fetched[0] = spares.taken;
  if (__syncthreads_count(absent) > 0) planMisses(a, experts, absent, source, spares);
}

/** One thread waits for the CPU's answer. After one time-out no later layer waits again. */
SHARED void awaitAnswer(RoutePlan* plan, const HandOff& hand_off) {
  if (plan->given_up) return;
  Mailbox* mailbox = hand_off.mailbox;
  const uint32_t ticket = plan->ticket;
  const uint64_t start = nanoseconds();
  while (*const_cast<volatile uint32_t*>(&mailbox->served) != ticket) {
    if (nanoseconds() - start > hand_off.wait_milliseconds * uint64_t{1'000'000}) {
      mailbox->timed_out = plan->given_up = 1;
      return;
    }
  }
}

/** Brings what the CPU computed of a prefill chunk. Grid: its routes. */
KERNEL(take_answers, AnswersArgs, 256) {
  awaitInputs();
  const auto* answer = reinterpret_cast<const float4*>(rowOf(a.answers, blockIdx.x, a.width));
  uint16_t* output = rowOf(a.outputs, __ldcv(&a.misses[blockIdx.x].route), a.width);
#pragma unroll 4
  for (int i = threadIdx.x; i < a.width / 4; i += blockDim.x) {
    storeBf16(output + 4 * i, __ldcv(answer + i));
  }
}

SHARED float sharedShare(const SharedExpert& shared, int token) {
  return shared.logits ? sigmoid(shared.logits[token]) : 1.0f;
}

/** Grid: (groups of entries, tokens). A thread sums an entry in routing order. */
KERNEL(combine_window, ExpertsWindowLaunch, 256) {
  const ExpertsArgs& op = a.op;
  const Residual& residual = op.residual;
  const int width = op.bank.down.matrix.rows, token = blockIdx.y, first = token * op.used;
  const int i = min(static_cast<int>(threadInGrid()), width - 1), lane = laneId();
  releaseEarly();
  // Lane k looks up route k, and stream k.
  const bool is_route = lane < op.used, has_shared = op.shared.gate.rows > 0;
  const float share = is_route ? op.shares[first + lane] : 0.0f;
  const float gain = gainOf(residual, token * residual.streams + min(lane, residual.streams - 1));
  const float shared_share = has_shared ? sharedShare(op.shared, token) : 0.0f;
  const uint32_t on_cpu = __ballot_sync(kAllLanes, is_route && a.plan->jobs[first + lane].on_cpu);
  const uint32_t on_gpu = ((1u << op.used) - 1) & ~on_cpu;

  // What the CPU computed crosses the link while the GPU's own experts finish.
  float outputs[kMaxUsed] = {};
  if (on_cpu) {
    if (threadIdx.x == 0) awaitAnswer(a.plan, a.hand_off);
    __syncthreads();
    const float* answers = a.hand_off.outputs + first * width + i;
    UNROLL for (int k = 0; k < kMaxUsed; ++k) {
      if (on_cpu >> k & 1) outputs[k] = __ldcv(answers + k * width);
    }
  }
  const float* computed = a.outputs + first * width + i;
  awaitInputs();

  UNROLL for (int k = 0; k < kMaxUsed; ++k) {
    if (on_gpu >> k & 1) outputs[k] = computed[k * width];
  }
  const float shared = has_shared ? a.outputs[(op.tokens * op.used + token) * width + i] : 0.0f;
  float y = 0.0f;
  UNROLL for (int k = 0; k < kMaxUsed; ++k) {
    y = fmaf(__shfl_sync(kAllLanes, share, k), outputs[k], y);
  }
  y = fmaf(shared_share, shared, y);
#pragma unroll 1
  for (int c = 0; c < residual.streams; ++c) {
    const float added = __shfl_sync(kAllLanes, gain, c) * y;
    float* stream = residual.data + (token * residual.streams + c) * width;
    if (threadInGrid() < width) addAlone(stream + i, added);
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
