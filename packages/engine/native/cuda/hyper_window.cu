// HyperMixArgs for a decode window, in two kernels. The norm's division is left for the second,
// so that the first need not wait for a sum of squares.

#include "row_dot.cuh"

namespace moraine {

constexpr int kThreads = 256;
constexpr int kDownRows = kThreads / 32;

SHARED int partialsWidth(const HyperMixArgs& op) { return op.down.rows + op.inject.rows; }

/**
 * partials[t, c, r] = (row r of down, then of inject)_c · (residual[t, c] * norm_c).
 * Grid: (row groups + 1, token tiles, streams), a warp to a row. The extra block finds the RMS.
 */
template <int kTokens>
SHARED void hyperDown(const HyperWindowLaunch& a) {
  const HyperMixArgs& op = a.op;
  const int first_token = blockIdx.y * kTokens, tokens = min(kTokens, op.tokens - first_token);
  const auto streamOf = [&](int t) { return (first_token + t) * op.streams + blockIdx.z; };
  if (blockIdx.x == gridDim.x - 1) {
    awaitInputs();
    for (int t = 0; t < tokens; ++t) {
      const float* stream = rowOf(op.residual, streamOf(t), op.width);
      const float inverse = inverseRms(stream, op.width, op.epsilon);
      if (threadIdx.x == 0) a.inverses[streamOf(t)] = inverse;
    }
    return;
  }

  const int down_blocks = ceilDiv(op.down.rows, kDownRows);
  const bool injects = blockIdx.x >= down_blocks;
  const Matrix matrix = injects ? op.inject : op.down;
  const int row = (blockIdx.x - (injects ? down_blocks : 0)) * kDownRows + warpId();
  const int stream_bytes = matrix.row_bytes / op.streams;
  const uint8_t* weights = rowOf(matrix, min(row, matrix.rows - 1)) + blockIdx.z * stream_bytes;
  const float* norm = rowOf(op.norm, blockIdx.z, op.width);
  if (laneId() == 0) prefetch(weights, stream_bytes);
  if (threadIdx.x == 1 && blockIdx.x == 0) prefetch(norm, 4 * op.width);
  awaitInputs();

  const StagedInput input{dynamicShared(), op.width, isFloatFormat(matrix.format)};
  input.stage(tokens, [&](int t, int column) {
    return load4(rowOf(op.residual, streamOf(t), op.width) + column) * load4(norm + column);
  });
  __syncthreads();

  float results[kTokens];
  rowDot(results, matrix.format, weights, 32, input);
  if (row >= matrix.rows || laneId() != 0) return;
  UNROLL for (int t = 0; t < kTokens; ++t) {
    if (t >= tokens) break;
    rowOf(a.partials, streamOf(t), partialsWidth(op))[injects ? op.down.rows + row : row] =
        results[t];
  }
}

/** Entry r of (down, then inject) · N / C. */
SHARED float joinStreams(const HyperWindowLaunch& a, int token, int r) {
  float sum = 0.0f;
#pragma unroll 4
  for (int stream = token * a.op.streams; stream < (token + 1) * a.op.streams; ++stream) {
    sum = fmaf(rowOf(a.partials, stream, partialsWidth(a.op))[r], a.inverses[stream], sum);
  }
  return sum / a.op.streams;
}

/**
 * out[t, i] and the gains. Grid: (groups of entries i, token tiles). A block takes the rows of `up`
 * for its entries in every stream, `up_lanes` threads to a row.
 */
template <int kTokens>
SHARED void hyperUp(const HyperWindowLaunch& a) {
  __shared__ float gated[kTokens][kThreads];
  const HyperMixArgs& op = a.op;
  const int first_token = blockIdx.y * kTokens, tokens = min(kTokens, op.tokens - first_token);
  const int rank = op.down.rows, entries = kThreads / a.up_lanes / op.streams;
  const int slot = threadIdx.x / a.up_lanes, first = blockIdx.x * entries;
  const int c = min(slot / entries, op.streams - 1);
  const int row = c * op.width + min(first + slot % entries, op.width - 1);
  if (threadIdx.x < op.streams) {
    prefetch(rowOf(op.up, threadIdx.x * op.width + first),
             min(entries, op.width - first) * op.up.row_bytes);
  }
  float scaled[kTokens];  // the residual is two kernels old
  UNROLL for (int t = 0; t < kTokens; ++t) {
    const int token = first_token + min(t, tokens - 1);
    scaled[t] = rowOf(op.residual, token, op.streams * op.width)[row] * op.norm[row];
  }
  awaitInputs();

  float* low = dynamicShared<float>();
  for (int i = threadIdx.x; i < tokens * rank; i += kThreads) {
    low[i] = silu(joinStreams(a, first_token + i / rank, i % rank));
  }
  UNROLL for (int t = 0; t < kTokens; ++t) {
    scaled[t] *= a.inverses[(first_token + min(t, tokens - 1)) * op.streams + c];
  }
  const int spare = kThreads - 1 - threadIdx.x;  // the last threads have the least to do
  if (blockIdx.x == 0 && spare < tokens * op.inject.rows) {
    const float sum = joinStreams(a, first_token + spare / op.streams, rank + spare % op.streams);
    op.gains[first_token * op.streams + spare] = 2.0f * sigmoid(sum);
  }
  __syncthreads();
  const StagedInput input{dynamicShared() + 4 * kTokens * rank, rank, isFloatFormat(op.up.format)};
  input.stage(tokens, [&](int t, int column) { return load4(low + t * rank + column); });
  __syncthreads();

  float results[kTokens];
  rowDot(results, op.up.format, rowOf(op.up, row), a.up_lanes, input);
  if (threadIdx.x % a.up_lanes == 0) {
    UNROLL for (int t = 0; t < kTokens; ++t) gated[t][slot] = sigmoid(results[t]) * scaled[t];
  }
  __syncthreads();

  for (int i = threadIdx.x; i < tokens * entries; i += kThreads) {
    const int t = i / entries, entry = i % entries;
    if (first + entry >= op.width) continue;
    float sum = 0.0f;
    for (int stream = 0; stream < op.streams; ++stream) sum += gated[t][stream * entries + entry];
    rowOf(op.out, first_token + t, op.width)[first + entry] = sum / op.streams;
  }
}

KERNEL(hyper_down_1, HyperWindowLaunch, kThreads, 4) { hyperDown<1>(a); }
KERNEL(hyper_down_4, HyperWindowLaunch, kThreads, 3) { hyperDown<4>(a); }
KERNEL(hyper_up_1, HyperWindowLaunch, kThreads, 4) { hyperUp<1>(a); }
KERNEL(hyper_up_4, HyperWindowLaunch, kThreads, 3) { hyperUp<4>(a); }

}  // namespace moraine
