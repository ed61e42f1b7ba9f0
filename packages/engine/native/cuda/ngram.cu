// NgramMixArgs, in two kernels, since the convolution reads other tokens' Z.
// Grid of both: a block for each token and stream.

#include "threads.cuh"

namespace moraine {

/** matches = the factor of U_c, and normed = Z. */
KERNEL(ngram_match, NgramLaunch, 256) {
  awaitInputs();
  const NgramMixArgs& op = a.op;
  const int width = op.width, offset = blockIdx.x % op.streams * width;
  const float* key = rowOf(op.key, blockIdx.x, width);
  const float* query = rowOf(op.residual, blockIdx.x, width);
  const float* value = rowOf(op.value, blockIdx.x / op.streams, width);
  float dot = 0.0f, squares = 0.0f;
#pragma unroll 4
  for (int i = 4 * threadIdx.x; i < width; i += 4 * blockDim.x) {
    dot = dot4(load4(key + i) * load4(op.norm_key + offset + i),
               load4(query + i) * load4(op.norm_query + offset + i), dot);
    squares = dot4(load4(value + i), load4(value + i), squares);
  }
  const float score = blockSum(dot) * inverseRms(key, width, op.epsilon) *
                      inverseRms(query, width, op.epsilon) * rsqrtf(width);
  const float root = score == 0.0f ? 0.0f : copysignf(sqrtf(maxOrNan(fabsf(score), 1e-6f)), score);
  const float match = sigmoid(root);
  const float factor = match * rsqrtf(match * match * blockSum(squares) / width + op.epsilon);
  if (threadIdx.x == 0) a.matches[blockIdx.x] = match;
  for (int i = 4 * threadIdx.x; i < width; i += 4 * blockDim.x) {
    store4(rowOf(a.normed, blockIdx.x, width) + i,
           load4(value + i) * load4(op.norm_conv + offset + i) * factor);
  }
}

/** residual += U + silu(the convolution of Z). */
KERNEL(ngram_add, NgramLaunch, 1024) {
  awaitInputs();
  const NgramMixArgs& op = a.op;
  const int token = blockIdx.x / op.streams, offset = blockIdx.x % op.streams * op.width;
  for (int i = threadIdx.x; i < op.width; i += blockDim.x) {
    float sum = 0.0f;
#pragma unroll 4
    for (int tap = 0; tap < op.taps; ++tap) {
      const float* z = earlierRow(a.normed, op.history, op.streams * op.width, op.places, token,
                                  op.dilation * (op.taps - 1 - tap));
      sum = fmaf(op.conv[(offset + i) * op.taps + tap], z ? z[offset + i] : 0.0f, sum);
    }
    rowOf(op.residual, blockIdx.x, op.width)[i] +=
        fmaf(a.matches[blockIdx.x], rowOf(op.value, token, op.width)[i], silu(sum));
  }
}

}  // namespace moraine
