// The small operations on rows of activations, and the plumbing of a recorded program.

#include "rounding.cuh"

namespace moraine {

/** The block writes norm(x; gain), or zeros for a null x. */
SHARED void normRow(float* out, const float* x, const float* gain, int width, float epsilon) {
  const float inverse = x ? inverseRms(x, width, epsilon) : 0.0f;
  for (int i = 4 * threadIdx.x; i < width; i += 4 * blockDim.x) {
    store4(out + i, x ? load4(x + i) * inverse * load4(gain + i) : float4{});
  }
}

/** Grid: tokens. */
KERNEL(norm_rows, NormLaunch, 256) {
  awaitInputs();
  const NormArgs& op = a.op;
  const float* x = rowOf(op.x, blockIdx.x, op.width);
  const float inverse = inverseRms(x, op.width, op.epsilon);
  for (int first = 128 * warpId(); first < op.width; first += 4 * blockDim.x) {
    const int i = first + 4 * laneId(), at = min(i, op.width - 4);
    storeActivation(a.out, blockIdx.x, i, load4(x + at) * inverse * load4(op.gain + at), i == at);
  }
}

/** Makes the rounded copy. Grid: (rows, a thread for each four entries). */
KERNEL(round_rows, Activations, 256) {
  awaitInputs();
  const int row = blockIdx.x, i = 4 * (blockIdx.y * blockDim.x + threadIdx.x);
  storeRounded(a, row, i, load4(rowOf(a.values, row, a.width) + min(i, a.width - 4)), i < a.width);
}

/** Grid: a block for each token and stream. */
KERNEL(draft_input, DraftInputArgs, 256) {
  awaitInputs();
  const int token = blockIdx.x / a.streams, offset = blockIdx.x % a.streams * a.width;
  const float* hidden = earlierRow(a.hidden, a.history, a.streams * a.width, a.places, token, 1);
  float* out = rowOf(a.out, blockIdx.x, 2 * a.width);
  normRow(out, rowOf(a.embedding, token, a.width), a.embedding_norm, a.width, a.epsilon);
  normRow(out + a.width, hidden ? hidden + offset : nullptr, a.hidden_norm + offset, a.width,
          a.epsilon);
}

/** Grid: a thread for each entry. */
KERNEL(gate_rows, GateArgs, 256) {
  awaitInputs();
  const size_t i = threadInGrid();
  if (i < a.count) a.out[i] = silu(a.gate[i]) * a.up[i];
}

/** Grid: a thread for each entry of `out`. */
KERNEL(pick_columns, PickArgs, 256) {
  awaitInputs();
  const size_t i = threadInGrid(), token = i / a.width;
  if (token >= a.tokens) return;
  a.out[i] = rowOf(a.x, token, a.x_width)[static_cast<int>(a.columns[i % a.width])];
}

/** Grid: tokens. */
KERNEL(add_rows, AddArgs, 256) {
  awaitInputs();
  for (int i = 4 * threadIdx.x; i < a.width; i += 4 * blockDim.x) {
    addToResidual(a.residual, a.width, blockIdx.x, i, load4(rowOf(a.y, blockIdx.x, a.width) + i));
  }
}

/** Grid: (a thread for each entry, the rows to keep, last first). */
KERNEL(remember, RememberArgs, 256) {
  awaitInputs();
  const int token = a.tokens - 1 - blockIdx.y, i = threadInGrid();
  if (i >= a.width) return;
  historyRow(a.history, a.places[token], a.width)[i] = rowOf(a.rows, token, a.width)[i];
}

/** Grid: (buckets, tokens). The bucket waits in shared memory, and each round takes its best. */
KERNEL(candidates, CandidatesArgs, 256) {
  __shared__ uint2 leaders[2][8];  // of each warp: the key, the place in the bucket
  awaitInputs();
  const float* logits = rowOf(a.logits, blockIdx.y, a.vocabulary) + blockIdx.x;
  const int count = ceilDiv(a.vocabulary - blockIdx.x, kBuckets);
  float* bucket = dynamicShared<float>();
  for (int i = threadIdx.x; i < count; i += blockDim.x)
    copyAsyncFloat(bucket + i, logits + i * kBuckets);
  closeCopyGroup();
  awaitCopyGroups<0>();

  const auto warpBest = [](uint2 own) {
    const uint32_t key = __reduce_max_sync(kAllLanes, own.x);
    return uint2{key, __reduce_min_sync(kAllLanes, own.x == key ? own.y : ~0u)};
  };
  uint2 last{~0u, 0};
  float top = 0.0f;
  for (int round = 0; round < kBucketDepth; ++round) {
    uint2 own{0, ~0u};
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
      const uint32_t key = orderedKey(bucket[i]);
      const bool unused = round == 0 || key < last.x || (key == last.x && i > last.y);
      if (unused && (key > own.x || own.y == ~0u)) own = {key, i};
    }
    own = warpBest(own);
    if (laneId() == 0) leaders[round % 2][warpId()] = own;
    __syncthreads();
    last = warpBest(leaders[round % 2][laneId() % 8]);
    if (round == 0) top = valueOfKey(last.x);
    if (threadIdx.x > 0) continue;
    const int place = (blockIdx.y * kBuckets + blockIdx.x) * kBucketDepth + round;
    a.ids[place] = last.y == ~0u ? -1 : static_cast<int>(last.y * kBuckets + blockIdx.x);
    a.best[place] = last.y == ~0u ? -INFINITY : bucket[last.y];
  }
  float sum = 0.0f;
  for (int i = threadIdx.x; i < count; i += blockDim.x) sum += __expf(bucket[i] - top);
  sum = blockSum(sum);
  if (threadIdx.x == 0) a.sums[blockIdx.y * kBuckets + blockIdx.x] = sum;
}

/**
 * Small transfers to and from pinned RAM go through a kernel, so that they do not queue behind
 * experts on the copy engine. Grid: a thread for each 16 bytes.
 */
KERNEL(copy_bytes, CopyArgs, 256) {
  awaitInputs();
  const size_t i = threadInGrid();
  if (16 * i >= a.bytes) return;
  reinterpret_cast<uint4*>(a.target)[i] = __ldcv(reinterpret_cast<const uint4*>(a.source) + i);
}

/** Notes when the previous kernel ended, without keeping the next from starting early. */
KERNEL(stamp, StampArgs, 32) {
  releaseNextKernel();
  awaitPreviousKernel();
  *a.nanoseconds = nanoseconds();
}

}  // namespace moraine
