// The steps of HyperMixArgs around its two matrix products, for prefill.

#include "threads.cuh"

namespace moraine {

/** normed = N. Grid: a block for each token and stream. */
KERNEL(hyper_norm, HyperPrefillLaunch, 256) {
  awaitInputs();
  const HyperMixArgs& op = a.op;
  const float* stream = rowOf(op.residual, blockIdx.x, op.width);
  const float* norm = rowOf(op.norm, blockIdx.x % op.streams, op.width);
  const float inverse = inverseRms(stream, op.width, op.epsilon);
  for (int i = 4 * threadIdx.x; i < op.width; i += 4 * blockDim.x) {
    storeBf16(rowOf(a.normed, blockIdx.x, op.width) + i,
              load4(stream + i) * load4(norm + i) * inverse);
  }
}

/** activated = silu(low / C), and the gains from their sums, in place. Grid: tokens. */
KERNEL(hyper_activate, HyperPrefillLaunch, 128) {
  awaitInputs();
  const HyperMixArgs& op = a.op;
  const int rank = op.down.rows;
  for (int i = 4 * threadIdx.x; i < rank; i += 4 * blockDim.x) {
    const float4 v = load4(rowOf(a.low, blockIdx.x, rank) + i) * (1.0f / op.streams);
    storeBf16(rowOf(a.activated, blockIdx.x, rank) + i,
              {silu(v.x), silu(v.y), silu(v.z), silu(v.w)});
  }
  if (threadIdx.x < op.inject.rows) {
    float& gain = rowOf(op.gains, blockIdx.x, op.streams)[threadIdx.x];
    gain = 2.0f * sigmoid(gain / op.streams);
  }
}

/** out = the mean over streams of sigmoid(gates) * normed. Grid: tokens. */
KERNEL(hyper_blend, HyperPrefillLaunch, 256) {
  awaitInputs();
  const HyperMixArgs& op = a.op;
  const auto gate = [](float g, float n) { return __fdividef(n, 1.0f + __expf(-g)); };
  for (int i = 4 * threadIdx.x; i < op.width; i += 4 * blockDim.x) {
    float4 sum{};
#pragma unroll 4
    for (int c = 0; c < op.streams; ++c) {
      const int stream = blockIdx.x * op.streams + c;
      const float4 g = load4(rowOf(a.gates, stream, op.width) + i);
      const float4 n = loadBf16(rowOf(a.normed, stream, op.width) + i);
      sum = fma4({gate(g.x, n.x), gate(g.y, n.y), gate(g.z, n.z), gate(g.w, n.w)},
                 1.0f / op.streams, sum);
    }
    store4(rowOf(op.out, blockIdx.x, op.width) + i, sum);
  }
}

}  // namespace moraine
