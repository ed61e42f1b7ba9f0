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
  const StagedInput input{dynamicShared(), op.width, isFloatFormat(matrix.format)};
  const DenseLoader loader;
  const uint8_t* weights = nullptr;
  for (int warp = 0; warp < kDownRows; ++warp) {
    const uint8_t* stored = rowOf(matrix, min(row - warpId() + warp, matrix.rows - 1));
    const uint8_t* loaded = loader.load(input.end(kTokens) + warp * loadedBytes(stream_bytes),
                                        stored + blockIdx.z * stream_bytes, stream_bytes);
    if (warp == warpId()) weights = loaded;
  }
  loader.close();
  const float* norm = rowOf(op.norm, blockIdx.z, op.width);
  if (threadIdx.x == 0 && blockIdx.x == 0) prefetch(norm, 4 * op.width);
  awaitInputs();

  input.stage<kTokens>(tokens, [&](int t, int column) {
    return load4(rowOf(op.residual, streamOf(t), op.width) + column) * load4(norm + column);
  });
  loader.await();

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
  UNROLL for (int c = 0; c < kMaxStreams; ++c) {
    const int stream = token * a.op.streams + c;
    const bool present = c < a.op.streams;
    sum = fmaf(present ? a.partials[stream * partialsWidth(a.op) + r] : 0.0f,
               present ? a.inverses[stream] : 0.0f, sum);
  }
  return __fdividef(sum, a.op.streams);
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
  const int entry = min(slot % entries, op.width - first - 1), row = c * op.width + first + entry;
  float* low = dynamicShared<float>();
  const StagedInput input{dynamicShared() + 4 * kTokens * rank, rank, isFloatFormat(op.up.format)};
  const int tile_bytes = min(entries, op.width - first) * op.up.row_bytes;
  const DenseLoader loader;
  const uint8_t* weights = nullptr;
  for (int stream = 0; stream < op.streams; ++stream) {
    const uint8_t* tile = loader.load(input.end(kTokens) + stream * loadedBytes(tile_bytes),
                                      rowOf(op.up, stream * op.width + first), tile_bytes);
    if (stream == c) weights = tile + entry * op.up.row_bytes;
  }
  loader.close();
  float scaled[kTokens];  // the residual is two kernels old
  UNROLL for (int t = 0; t < kTokens; ++t) {
    const int token = first_token + min(t, tokens - 1);
    scaled[t] = rowOf(op.residual, token, op.streams * op.width)[row] * op.norm[row];
  }
  awaitInputs();

  float inverses[kTokens];
  UNROLL for (int t = 0; t < kTokens; ++t) {
    inverses[t] = a.inverses[(first_token + min(t, tokens - 1)) * op.streams + c];
  }
  for (int r = threadIdx.x; r < rank; r += 2 * kThreads) {
    // Two entries of every token at once, so that all their loads are in flight together.
    const int rs[2] = {r, min(r + kThreads, rank - 1)};
    float sums[kTokens][2];
    UNROLL for (int i = 0; i < 2 * kTokens; ++i) {
      sums[i / 2][i % 2] = joinStreams(a, first_token + min(i / 2, tokens - 1), rs[i % 2]);
    }
    UNROLL for (int i = 0; i < 2 * kTokens; ++i) {
      low[i / 2 * rank + rs[i % 2]] = silu(sums[i / 2][i % 2]);
    }
  }
  const int spare = kThreads - 1 - threadIdx.x;  // the last threads have the least to do
  if (blockIdx.x == 0 && spare < tokens * op.inject.rows) {
    const float sum = joinStreams(a, first_token + spare / op.streams, rank + spare % op.streams);
    op.gains[first_token * op.streams + spare] = 2.0f * sigmoid(sum);
  }
  __syncthreads();
  input.stage<kTokens>(tokens, [&](int t, int column) { return load4(low + t * rank + column); });
  loader.await();

  float results[kTokens];
  rowDot(results, op.up.format, weights, a.up_lanes, input);
  if (threadIdx.x == slot * a.up_lanes) {
    UNROLL for (int t = 0; t < kTokens; ++t) {
      gated[t][slot] = sigmoid(results[t]) * scaled[t] * inverses[t];
    }
  }
  __syncthreads();

  if (threadIdx.x >= min(entries, op.width - first)) return;
  UNROLL for (int t = 0; t < kTokens; ++t) {
    if (t >= tokens) break;
    float sum = 0.0f;
    UNROLL for (int stream = 0; stream < kMaxStreams; ++stream) {
      if (stream < op.streams) sum += gated[t][stream * entries + threadIdx.x];
    }
    rowOf(op.out, first_token + t, op.width)[first + threadIdx.x] = __fdividef(sum, op.streams);
  }
}

KERNEL(hyper_down_1, HyperWindowLaunch, kThreads, 3) { hyperDown<1>(a); }
KERNEL(hyper_down_4, HyperWindowLaunch, kThreads, 2) { hyperDown<4>(a); }
KERNEL(hyper_up_1, HyperWindowLaunch, kThreads, 4) { hyperUp<1>(a); }
KERNEL(hyper_up_4, HyperWindowLaunch, kThreads, 2) { hyperUp<4>(a); }

}  // namespace moraine
