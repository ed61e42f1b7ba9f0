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

/** activated = silu(down · N / C), and the gains. Grid: tokens. */
KERNEL(hyper_activate, HyperPrefillLaunch, 128) {
  awaitInputs();
  const HyperMixArgs& op = a.op;
  const auto mean = [&](const float* sums, int rows, int r) {
    float total = 0.0f;
    for (int c = 0; c < op.streams; ++c) total += rowOf(sums, c * op.tokens + blockIdx.x, rows)[r];
    return total / op.streams;
  };
  const int rank = op.down.rows;
  for (int r = 2 * threadIdx.x; r < rank; r += 2 * blockDim.x) {
    *reinterpret_cast<uint32_t*>(rowOf(a.activated, blockIdx.x, rank) + r) =
        packBf16(silu(mean(a.low, rank, r)), silu(mean(a.low, rank, r + 1)));
  }
  if (const int c = threadIdx.x; c < op.inject.rows) {
    rowOf(op.gains, blockIdx.x, op.streams)[c] = 2.0f * sigmoid(mean(a.injected, op.streams, c));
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
