// DeltaNetArgs. A decode window is one kernel, a block to a head. Prefill is three: the steps
// before and after the recurrence run over all tokens at once. The recurrence itself goes token by
// token, so its result cannot depend on where a chunk ends.

#include "threads.cuh"

namespace moraine {

constexpr int kMaxWidth = 128;

SHARED int channelsOf(const DeltaNetArgs& op) { return (2 * op.key_heads + op.heads) * op.width; }

/** Which head-wide unit of the channels holds a value head's q (0), k (1) or v (2). */
SHARED int unitOf(const DeltaNetArgs& op, int head, int role) {
  return role * op.key_heads + (role < 2 ? head % op.key_heads : head);
}

/** One warp convolves one unit of one token, and scales q and k to unit length. */
SHARED void convolve(float* out, const DeltaNetArgs& op, int position, int token, int unit) {
  const int i = 4 * laneId(), channel = unit * op.width + i;
  float4 sum{};
  if (i < op.width) {
    for (int first = 0; first < op.taps; first += 4) {
      // Four taps with no branch between them, so that their loads are in flight together.
      UNROLL for (int j = 0; j < 4; ++j) {
        const int tap = min(first + j, op.taps - 1), back = token + 1 + tap - op.taps;
        const float* row = rowAt(op.qkv, op.history, channelsOf(op), position, back);
        const float4 u = load4((row ? row : op.qkv) + channel);
        const float* w = op.conv + channel * op.taps + tap;
        const float4 weights{w[0], w[op.taps], w[2 * op.taps], w[3 * op.taps]};
        sum = fma4(u * weights, row && first + j < op.taps ? 1.0f : 0.0f, sum);
      }
    }
  }
  float4 value{silu(sum.x), silu(sum.y), silu(sum.z), silu(sum.w)};
  if (unit < 2 * op.key_heads) value = value * rsqrtf(laneSum(dot4(value, value)) + op.epsilon);
  if (i < op.width) store4(out + i, value);
}

struct Rates {
  float decay;
  float beta;
};

SHARED Rates ratesOf(const DeltaNetArgs& op, int token, int head) {
  const int i = token * op.heads + head;
  return {exactExp(op.a[head] * softplus(op.alpha[i] + op.dt_bias[head])), sigmoid(op.beta[i])};
}

/** One warp norms and gates Sᵀq of one token and head. `read` may be where the result goes. */
SHARED void finishHead(const float* read, const DeltaNetArgs& op, int token, int head) {
  const int i = min(4 * laneId(), op.width - 4);
  const bool active = 4 * laneId() < op.width;
  const size_t row = static_cast<size_t>(token) * op.heads + head;
  const float4 z = load4(rowOf(op.z, row, op.width) + i), gain = load4(op.norm + i);
  const float4 o = active ? load4(read + i) * rsqrtf(op.width) : float4{};
  const float inverse = rsqrtf(laneSum(dot4(o, o)) / op.width + op.epsilon);
  float4 gate{sigmoid(z.x), sigmoid(z.y), sigmoid(z.z), sigmoid(z.w)};
  if (op.silu_gate) gate = gate * z;
  if (active) store4(rowOf(op.out, row, op.width) + i, o * inverse * gain * gate);
}

/** A thread's share of a head's state, [value, key]: 16 keys of two values. */
template <int kWidth>
struct StateTile {
  const DeltaNetArgs& op;
  const int head;
  const int thread;  // among the head's width² / 32
  static constexpr int kLanes = kWidth / 16;
  const int value = thread / kLanes * 2;
  float4 entries[2][4];

  SHARED int key(int i) const { return 4 * (thread % kLanes + kLanes * i); }
  SHARED bool leads() const { return thread % kLanes == 0; }
  SHARED float4* stored(int i) const {
    float* row = rowOf(op.state, head * kWidth + value + i / 4, kWidth);
    return reinterpret_cast<float4*>(row + key(i % 4));
  }
  SHARED float* kept(int token) const {
    return rowOf(op.kept, head * kMaxWindow + token, 2 * kWidth + 4);
  }

  /** Loads the state, and applies the updates that the last window left pending. */
  SHARED void load() {
    UNROLL for (int i = 0; i < 8; ++i) entries[i / 4][i % 4] = __ldcs(stored(i));
    for (int token = 0; token < op.step->pending; ++token) {
      const float* k = kept(token);
      update(k, k[2 * kWidth], {k[kWidth + value], k[kWidth + value + 1]});
    }
  }

  SHARED void store() const {
    UNROLL for (int i = 0; i < 8; ++i) __stcs(stored(i), entries[i / 4][i % 4]);
  }

  /** Sᵀx at this thread's two values. */
  SHARED float2 read(const float* x) const {
    float sums[2][2] = {};
    UNROLL for (int i = 0; i < 8; ++i) {
      float& sum = sums[i / 4][i % 2];
      sum = dot4(entries[i / 4][i % 4], load4(x + key(i % 4)), sum);
    }
    return {laneSum(sums[0][0] + sums[0][1], kLanes), laneSum(sums[1][0] + sums[1][1], kLanes)};
  }

  SHARED void update(const float* k, float decay, float2 correction) {
    UNROLL for (int i = 0; i < 4; ++i) {
      const float4 keys = load4(k + key(i));
      entries[0][i] = fma4(keys, correction.x, entries[0][i] * decay);
      entries[1][i] = fma4(keys, correction.y, entries[1][i] * decay);
    }
  }

  /** One step of the recurrence, for this thread's pair `v`. Returns its correction. */
  SHARED float2 advance(const float* k, const float* v, Rates rates) {
    const float2 known = read(k);
    const float2 correction{rates.beta * fmaf(-rates.decay, known.x, v[0]),
                            rates.beta * fmaf(-rates.decay, known.y, v[1])};
    update(k, rates.decay, correction);
    return correction;
  }
};

/** Grid: heads, of width² / 32 threads. The state moves while the projections still run. */
template <int kWidth>
SHARED void window(const DeltaNetArgs& a) {
  __shared__ __align__(16) float mixed[kMaxWindow][3][kMaxWidth], outputs[kMaxWindow][kMaxWidth];
  __shared__ Rates rates[kMaxWindow];
  const int head = blockIdx.x, position = a.step->position, channels = channelsOf(a);
  if (threadIdx.x < 3) {
    const int channel = unitOf(a, head, threadIdx.x) * a.width;
    prefetch(a.conv + channel * a.taps, 4 * a.width * a.taps);
    for (int back = 1; back < a.taps && back <= position; ++back) {
      prefetch(historyRow(a.history, position - back, channels) + channel, 4 * a.width);
    }
  } else if (threadIdx.x < 6) {
    const float* constants = threadIdx.x == 3 ? a.norm : threadIdx.x == 4 ? a.a : a.dt_bias;
    prefetch(constants, 4 * (threadIdx.x == 3 ? a.width : a.heads));
  }
  StateTile<kWidth> state{a, head, static_cast<int>(threadIdx.x)};
  state.load();
  state.store();
  awaitInputs();

  const int spare = blockDim.x - 1 - threadIdx.x;
  if (spare < a.tokens) rates[spare] = ratesOf(a, spare, head);
  for (int i = warpId(); i < 3 * a.tokens; i += warpCount()) {
    const int token = i / 3, role = i % 3, unit = unitOf(a, head, role);
    convolve(mixed[token][role], a, position, token, unit);
    const int channel = unit * a.width + 4 * laneId();
    if (4 * laneId() < a.width && (role == 2 || head < a.key_heads)) {
      store4(historyRow(a.history, position + token, channels) + channel,
             load4(rowOf(a.qkv, token, channels) + channel));
    }
  }
  __syncthreads();

  for (int token = 0; token < a.tokens; ++token) {
    const auto& [q, k, v] = mixed[token];
    const float2 correction = state.advance(k, v + state.value, rates[token]);
    const float2 output = state.read(q);
    float* kept = state.kept(token);
    if (threadIdx.x < a.width) kept[threadIdx.x] = k[threadIdx.x];
    if (threadIdx.x == 0) kept[2 * a.width] = rates[token].decay;
    if (state.leads()) {
      *reinterpret_cast<float2*>(kept + a.width + state.value) = correction;
      *reinterpret_cast<float2*>(outputs[token] + state.value) = output;
    }
  }
  __syncthreads();
  for (int token = warpId(); token < a.tokens; token += warpCount()) {
    finishHead(outputs[token], a, token, head);
  }
}

/** mixed and rates. Grid: tokens; the warps share out the units. */
KERNEL(delta_prepare, DeltaPrefillLaunch, 512) {
  awaitInputs();
  const DeltaNetArgs& op = a.op;
  const int token = blockIdx.x;
  float* mixed = rowOf(a.mixed, token, channelsOf(op));
  for (int unit = warpId(); unit < 2 * op.key_heads + op.heads; unit += warpCount()) {
    convolve(mixed + unit * op.width, op, op.step->position, token, unit);
  }
  for (int head = threadIdx.x; head < op.heads; head += blockDim.x) {
    const Rates rates = ratesOf(op, token, head);
    store4(rowOf(a.rates, token * op.heads + head, 4), {rates.decay, rates.beta, 0.0f, 0.0f});
  }
}

constexpr int kScanTokens = 16;
constexpr int kScanValues = 32;

/** What a block of the scan needs of one token. */
struct alignas(16) ScanInput {
  float q[kMaxWidth];
  float k[kMaxWidth];
  float v[kScanValues];
  Rates rates;
};

/** out = Sᵀq. Grid: (heads, groups of 32 values), of `width` threads: values do not interact. */
template <int kWidth>
SHARED void scan(const DeltaPrefillLaunch& a) {
  __shared__ ScanInput inputs[2][kScanTokens];
  awaitInputs();
  const DeltaNetArgs& op = a.op;
  const int head = blockIdx.x, first_value = blockIdx.y * kScanValues;
  const auto load = [&](int first) {
    const int i = 4 * laneId();
    for (int token = first + warpId(); token < min(first + kScanTokens, op.tokens);
         token += warpCount()) {
      ScanInput& input = inputs[first / kScanTokens % 2][token - first];
      const float* mixed = rowOf(a.mixed, token, channelsOf(op)) + i;
      if (i < op.width) {
        copyAsync(input.q + i, mixed + unitOf(op, head, 0) * op.width);
        copyAsync(input.k + i, mixed + unitOf(op, head, 1) * op.width);
      }
      if (i < kScanValues)
        copyAsync(input.v + i, mixed + unitOf(op, head, 2) * op.width + first_value);
      if (i == 0) copyAsync(&input.rates, rowOf(a.rates, token * op.heads + head, 4));
    }
    closeCopyGroup();
  };
  load(0);
  StateTile<kWidth> state{op, head, static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x)};
  state.load();
  for (int first = 0; first < op.tokens; first += kScanTokens) {
    awaitCopyGroups<0>();
    load(first + kScanTokens);
    const auto step = [&](int i) {
      const ScanInput& input = inputs[first / kScanTokens % 2][i];
      state.advance(input.k, input.v + state.value - first_value, input.rates);
      const float2 output = state.read(input.q);
      float* out = rowOf(op.out, (first + i) * op.heads + head, kWidth) + state.value;
      if (state.leads()) *reinterpret_cast<float2*>(out) = output;
    };
    if (first + kScanTokens <= op.tokens) {
      // With no branch between the steps, one's output is summed while the next begins.
#pragma unroll 8
      for (int i = 0; i < kScanTokens; ++i) step(i);
    } else {
      for (int i = 0; first + i < op.tokens; ++i) step(i);
    }
  }
  state.store();
}

#define MORAINE_DELTA_KERNELS(width)                                                     \
  KERNEL(delta_window_##width, DeltaNetArgs, width* width / 32, 2) { window<width>(a); } \
  KERNEL(delta_scan_##width, DeltaPrefillLaunch, width) { scan<width>(a); }

MORAINE_DELTA_KERNELS(32)
MORAINE_DELTA_KERNELS(64)
MORAINE_DELTA_KERNELS(128)

/** Norms and gates `out` in place. Grid: tokens; the warps share out the heads. */
KERNEL(delta_finish, DeltaPrefillLaunch, 512) {
  awaitInputs();
  const DeltaNetArgs& op = a.op;
  for (int head = warpId(); head < op.heads; head += warpCount()) {
    finishHead(rowOf(op.out, blockIdx.x * op.heads + head, op.width), op, blockIdx.x, head);
  }
}

}  // namespace moraine
