// The operations of pictures.h. Each kernel has a block for each row.

#include "threads.cuh"

namespace moraine {

KERNEL(cut_patches, PatchesArgs, 256) {
  awaitInputs();
  cutPatch(a, blockIdx.x, threadIdx.x, blockDim.x);
}

KERNEL(layer_norm, LayerNormArgs, 128) {
  awaitInputs();
  const float* x = rowOf(a.x, blockIdx.x, a.width);
  const auto mean = [&](auto term) {
    float sum = 0.0f;
    for (int i = threadIdx.x; i < a.width; i += blockDim.x) sum += term(x[i]);
    return blockSum(sum) / a.width;
  };
  const float centre = mean([](float value) { return value; });
  const float variance = mean([&](float value) { return (value - centre) * (value - centre); });
  const float inverse = rsqrtf(variance + a.epsilon) + nanUnlessFinite(variance);
  for (int i = threadIdx.x; i < a.width; i += blockDim.x) {
    rowOf(a.out, blockIdx.x, a.width)[i] = fmaf((x[i] - centre) * inverse, a.gain[i], a.bias[i]);
  }
}

KERNEL(add_bias, BiasArgs, 256) {
  awaitInputs();
  float* x = rowOf(a.x, blockIdx.x, a.width);
  const auto activate = [&](float u) {
    if (a.activation == kTanhGelu) return u * quickSigmoid(geluLogit(u));
    return a.activation == kExactGelu ? exactGelu(u) : u;
  };
  for (int i = 4 * threadIdx.x; i < a.width; i += 4 * blockDim.x) {
    const float4 u = fma4(load4(a.bias + i), 1.0f, load4(x + i));
    store4(x + i, {activate(u.x), activate(u.y), activate(u.z), activate(u.w)});
  }
}

/** Turns a patch's queries and keys, and writes them and its values for flash.cu. */
KERNEL(patch_store, PatchStoreLaunch, 256) {
  __shared__ float cosines[kPatchHeadWidth / 2], sines[kPatchHeadWidth / 2];
  const PatchAttentionArgs& op = a.op;
  const int patch = blockIdx.x, pairs = op.width / 2;
  if (const int i = threadIdx.x; i < pairs)
    sincosf(patchAngle(op, patch, i), sines + i, cosines + i);
  __syncthreads();
  awaitInputs();
  for (int task = 2 * threadIdx.x; task < 3 * op.heads * kPatchHeadWidth; task += 2 * blockDim.x) {
    const int vector = task / kPatchHeadWidth, role = vector / op.heads, head = vector % op.heads;
    const float* x = rowOf(op.qkv, patch * 3 * op.heads + vector, op.width);
    const auto entry = [&](int i) {
      if (i >= op.width) return 0.0f;
      if (role == 2) return x[i];
      if (i < pairs) return x[i] * cosines[i] - x[i + pairs] * sines[i];
      return x[i] * cosines[i - pairs] + x[i - pairs] * sines[i - pairs];
    };
    void* out = role == 0
                    ? static_cast<void*>(rowOf(a.queries, patch * op.heads + head, kPatchHeadWidth))
                    : vectorAt(role == 1 ? a.keys : a.values, 0, patch, head);
    const int i = task % kPatchHeadWidth;
    static_cast<uint32_t*>(out)[i / 2] = packHalves(entry(i), entry(i + 1));
  }
}

}  // namespace moraine
