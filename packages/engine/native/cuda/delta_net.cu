// DeltaNetArgs. A decode window is one kernel, a block to a head. Prefill is three: the steps
// before and after the recurrence run over all tokens at once. The recurrence itself goes token by
// token, so its result cannot depend on where a chunk ends.

#include "delta_state.cuh"
#include "rounding.cuh"

namespace moraine {

constexpr int kMaxWidth = 128;

SHARED int channelsOf(const DeltaNetArgs& op) { return (2 * op.key_heads + op.heads) * op.width; }

/** Which head-wide units of the channels hold a value head's q (role 0), k (1) and v (2). */
struct Units {
  int key_heads;
  int key_head;
  int head;

  SHARED Units(const DeltaNetArgs& op, int value_head)
      : key_heads(op.key_heads), key_head(keyHeadOf(op, value_head)), head(value_head) {}

  SHARED int of(int role) const { return role * key_heads + (role < 2 ? key_head : head); }
};

/** Whether this is the first value head of its key head. */
SHARED bool leadsKeyHead(const DeltaNetArgs& op, const Units& units) {
  return units.head * (op.grouped ? op.key_heads : op.heads) == units.key_head * op.heads;
}

/**
 * One warp convolves one unit of one token, and scales q and k to unit length. product(tap) is the
 * tap's input times its weights, for this lane's four channels.
 */
template <class Product>
SHARED void convolve(float* out, const DeltaNetArgs& op, int unit, Product product) {
  const bool active = 4 * laneId() < op.width;
  float4 sum{};
#pragma unroll 1
  for (int first = 0; active && first < op.taps; first += 4) {
    // Four taps with no branch between them, so that their loads are in flight together.
    UNROLL for (int tap = first; tap < first + 4; ++tap) {
      sum = fma4(product(min(tap, op.taps - 1)), tap < op.taps ? 1.0f : 0.0f, sum);
    }
  }
  float4 value = sum * quickSigmoid(sum);
  if (unit < 2 * op.key_heads) value = value * rsqrtf(laneSum(dot4(value, value)) + op.epsilon);
  if (active) store4(out + 4 * laneId(), value);
}

SHARED Rates ratesOf(const DeltaNetArgs& op, int token, int head) {
  const RatePlaces at = ratePlaces(op, token, head);
  return {exactExp(op.a[head] * softplus(*at.alpha + op.dt_bias[head])), sigmoid(*at.beta)};
}

/** What a head's normed output is multiplied by, at four entries. */
SHARED float4 gateOf(const DeltaNetArgs& op, int token, int head, int i) {
  const float4 z = load4(rowOf(op.z, static_cast<size_t>(token) * op.heads + head, op.width) + i);
  const float4 gate = quickSigmoid(z);
  return (op.silu_gate ? gate * z : gate) * load4(op.norm + i);
}

/** One warp norms and gates Sᵀq of one token and head. Lane l gets the four entries from 4l. */
template <class Gate>
SHARED float4 finishHead(const float* read, int width, float epsilon, Gate gate) {
  const int i = min(4 * laneId(), width - 4);
  const float4 factors = gate(i),
               o = 4 * laneId() < width ? load4(read + i) * rsqrtf(width) : float4{};
  return o * rsqrtf(laneSum(dot4(o, o)) / width + epsilon) * factors;
}

/** What the convolution of a head's q, k and v needs from before the window, in shared memory. */
template <int kWidth>
struct Convolution {
  const DeltaNetArgs& op;
  const Units& units;
  const float* qkv;  // of the sequence's tokens

  SHARED float* weights(int tap, int role) const {
    return dynamicShared<float>() + (3 * tap + role) * kWidth;
  }
  /** The input `back` positions before the window. */
  SHARED float* earlier(int back, int role) const { return weights(op.taps + back - 1, role); }

  SHARED void load(const Place& place) const {
    for (int i = threadIdx.x; i < 3 * kWidth; i += blockDim.x) {
      const int channel = units.of(i / kWidth) * kWidth + i % kWidth;
#pragma unroll 1
      for (int tap = 0; tap < op.taps; ++tap) {
        copyAsyncFloat(weights(tap, 0) + i, op.conv + channel * op.taps + tap);
        if (tap > place.position) {
          earlier(tap, 0)[i] = 0.0f;
        } else if (tap > 0) {
          copyAsyncFloat(earlier(tap, 0) + i,
                         historyRow(op.history, place, channelsOf(op), tap) + channel);
        }
      }
    }
    closeCopyGroup();
  }

  SHARED void apply(float* out, int token, int role) const {
    const int unit = units.of(role), i = 4 * laneId();
    convolve(out, op, unit, [&](int tap) {
      const int t = token + 1 + tap - op.taps;
      const float* u = t < 0 ? earlier(-t, role) : qkv + t * channelsOf(op) + unit * kWidth;
      return load4(u + i) * load4(weights(tap, role) + i);
    });
  }
};

/** Grid: (heads, sequences), of width² / 32 threads. The state moves while the projections still
 * run. */
template <int kWidth>
SHARED void window(const DeltaNetArgs& a, const Activations& out) {
  constexpr int kWarps = kWidth * kWidth / 32 / 32;
  __shared__ __align__(16) float mixed[kMaxWindow][4][kWidth];  // q, k, v, the gate
  __shared__ __align__(16) float outputs[kMaxWindow][kWidth];
  __shared__ Rates rates[kMaxWindow];
  const int head = blockIdx.x, i = 4 * laneId();
  const int tokens = gridDim.y > 1 ? 1 : a.tokens, first = blockIdx.y;
  const Place place = a.places[first];
  const Units units(a, head);
  const Convolution<kWidth> convolution{a, units, rowOf(a.qkv, first, channelsOf(a))};
  convolution.load(place);
  if (threadIdx.x < 3) {
    const float* constants = threadIdx.x == 0 ? a.norm : threadIdx.x == 1 ? a.a : a.dt_bias;
    prefetch(constants, 4 * (threadIdx.x == 0 ? kWidth : a.heads));
  }
  StateTile<kWidth, 2> state(a, place, head, threadIdx.x);
  state.load();
  state.store();
  awaitCopyGroups<0>();
  awaitInputs();

#pragma unroll 1
  for (int task = warpId(); task < 4 * tokens; task += kWarps) {
    const int token = task / 4, role = task % 4;
    if (role < 3) {
      convolution.apply(mixed[token][role], token, role);
    } else if (i < kWidth) {
      const float4 gate = gateOf(a, first + token, head, i);
      const Rates own = ratesOf(a, first + token, head);
      store4(mixed[token][role] + i, gate);
      if (i == 0) rates[token] = own;
    }
  }
  __syncthreads();

#pragma unroll 1
  for (int token = 0; token < tokens; ++token) {
    const auto& [q, k, v, gate] = mixed[token];
    const float correction = state.advance(k, v[state.value], rates[token]);
    const float output = state.read(q);
    if (state.leads()) {
      state.kept(token)[kWidth + state.value] = correction;
      outputs[token][state.value] = output;
    }
  }
  __syncthreads();

  // The same tasks again: the gate's warp finishes the head, and the others leave their records.
#pragma unroll 1
  for (int task = warpId(); task < 4 * tokens; task += kWarps) {
    const int token = task / 4, role = task % 4;
    if (role == 3) {
      const float4 result = finishHead(outputs[token], kWidth, a.epsilon, [&](int entry) {
        return load4(mixed[token][role] + entry);
      });
      storeActivation(out, first + token, head * kWidth + i, result, i < kWidth);
    } else if (i < kWidth) {
      const int channel = units.of(role) * kWidth + i;
      if (role == 2 || leadsKeyHead(a, units)) {
        store4(historyRow(a.history, place, channelsOf(a), -token) + channel,
               load4(convolution.qkv + token * channelsOf(a) + channel));
      }
      if (role == 1) store4(state.kept(token) + i, load4(mixed[token][role] + i));
      if (role == 0 && i == 0) state.kept(token)[2 * kWidth] = rates[token].decay;
    }
  }
}

/** mixed and rates. Grid: (groups of tokens, units); the warps share out the tokens. */
KERNEL(delta_prepare, DeltaPrefillLaunch, 256) {
  const DeltaNetArgs& op = a.op;
  const int unit = blockIdx.y, first = blockIdx.x * kPreparedTokens;
  const int end = min(first + kPreparedTokens, op.tokens), i = 4 * laneId();
  float* weights = dynamicShared<float>();  // [taps, width]
  for (int j = threadIdx.x; j < op.taps * op.width; j += blockDim.x) {
    weights[j % op.taps * op.width + j / op.taps] = op.conv[unit * op.width * op.taps + j];
  }
  __syncthreads();
  awaitInputs();
#pragma unroll 2
  for (int token = first + warpId(); token < end; token += warpCount()) {
    convolve(rowOf(a.mixed, token, channelsOf(op)) + unit * op.width, op, unit, [&](int tap) {
      const float* row =
          earlierRow(op.qkv, op.history, channelsOf(op), op.places, token, op.taps - 1 - tap);
      return load4((row ? row : op.qkv) + unit * op.width + i) *
             load4(weights + tap * op.width + i) * (row ? 1.0f : 0.0f);
    });
  }
  if (const int token = first + threadIdx.x; token < end && unit < op.heads) {
    const Rates rates = ratesOf(op, token, unit);
    store4(rowOf(a.rates, token * op.heads + unit, 4), {rates.decay, rates.beta, 0.0f, 0.0f});
  }
}

/** Few enough that five blocks fit on a multiprocessor with 100 KB. */
constexpr int kScanTokens = 8;
constexpr int kScanValues = 32;

/** What a block of the scan needs of one token. */
struct alignas(16) ScanInput {
  float q[kMaxWidth];
  float k[kMaxWidth];
  float v[kScanValues];
  Rates rates;
};

/** out = Sᵀq. Grid: (heads, groups of 32 values), since values do not interact. */
template <int kWidth, int kValues>
SHARED void scan(const DeltaPrefillLaunch& a) {
  __shared__ ScanInput inputs[2][kScanTokens];
  awaitInputs();
  const DeltaNetArgs& op = a.op;
  const int head = blockIdx.x, first_value = blockIdx.y * kScanValues;
  const Units units(op, head);
  const auto load = [&](int first) {
    const int i = 4 * laneId();
    for (int token = first + warpId(); token < min(first + kScanTokens, op.tokens);
         token += warpCount()) {
      ScanInput& input = inputs[first / kScanTokens % 2][token - first];
      const float* mixed = rowOf(a.mixed, token, channelsOf(op)) + i;
      if (i < op.width) {
        copyAsync(input.q + i, mixed + units.of(0) * op.width);
        copyAsync(input.k + i, mixed + units.of(1) * op.width);
      }
      if (i < kScanValues) copyAsync(input.v + i, mixed + units.of(2) * op.width + first_value);
      if (i == 0) copyAsync(&input.rates, rowOf(a.rates, token * op.heads + head, 4));
    }
    closeCopyGroup();
  };
  load(0);
  StateTile<kWidth, kValues> state(op, *op.places, head, blockIdx.y * blockDim.x + threadIdx.x);
  state.load();
  const int stride = op.heads * kWidth;
  float* out = op.out + head * kWidth + state.value;
  for (int first = 0; first < op.tokens; first += kScanTokens) {
    awaitCopyGroups<0>();
    load(first + kScanTokens);
    const auto step = [&](int i) {
      const ScanInput& input = inputs[first / kScanTokens % 2][i];
      state.advance(input.k, input.v[state.value - first_value], input.rates);
      const float output = state.read(input.q);
      if (state.leads()) *out = output;
      out += stride;
    };
    if (first + kScanTokens <= op.tokens) {
      // With no branch between the steps, one's output is summed while the next begins.
#pragma unroll 4
      for (int i = 0; i < kScanTokens; ++i) step(i);
    } else {
      for (int i = 0; first + i < op.tokens; ++i) step(i);
    }
  }
  state.store();
}

KERNEL(delta_window_32, DeltaWindowLaunch, 32, 2) { window<32>(a.op, a.out); }
KERNEL(delta_window_64, DeltaWindowLaunch, 128, 2) { window<64>(a.op, a.out); }
KERNEL(delta_window_128, DeltaWindowLaunch, 512, 2) { window<128>(a.op, a.out); }
KERNEL(delta_scan_32, DeltaPrefillLaunch, 32) { scan<32, 2>(a); }
KERNEL(delta_scan_64, DeltaPrefillLaunch, 32) { scan<64, 4>(a); }
KERNEL(delta_scan_128, DeltaPrefillLaunch, 64) { scan<128, 4>(a); }

/** Norms and gates `out` in place. Grid: tokens; the warps share out the heads. */
KERNEL(delta_finish, DeltaPrefillLaunch, 512) {
  awaitInputs();
  const DeltaNetArgs& op = a.op;
  for (int head = warpId(); head < op.heads; head += warpCount()) {
    float* out = rowOf(op.out, blockIdx.x * op.heads + head, op.width);
    const float4 result = finishHead(out, op.width, op.epsilon,
                                     [&](int i) { return gateOf(op, blockIdx.x, head, i); });
    if (4 * laneId() < op.width) store4(out + 4 * laneId(), result);
  }
}

}  // namespace moraine
