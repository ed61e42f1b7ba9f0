// What the first of a window's two hyper-connection kernels leaves for the second.
#pragma once

#include "threads.cuh"

namespace moraine {

/** The partials of four streams are neighbours, as are a token's inverses. */
SHARED float* partialOf(const HyperWindowLaunch& a, int token, unsigned stream, int r) {
  const unsigned group = token * (kMaxStreams / 4) + stream / 4;
  return a.partials + 4 * (group * (a.op.down.rows + a.op.inject.rows) + r) + stream % 4;
}

SHARED float* inverseOf(const HyperWindowLaunch& a, int token, int stream) {
  return a.inverses + token * kMaxStreams + stream;
}

/** Entry r of (down, then inject) · N, for kTokens tokens. Those past the window's get garbage. */
template <int kTokens>
SHARED void joinStreams(float (&sums)[kTokens], const HyperWindowLaunch& a, int first_token,
                        int r) {
  UNROLL for (float& sum : sums) sum = 0.0f;
#pragma unroll 1
  for (int c = 0; c < a.op.streams; c += 4) {
    const int left = a.op.streams - c;
    UNROLL for (int t = 0; t < kTokens; ++t) {
      const float4 terms =
          load4(partialOf(a, first_token + t, c, r)) * load4(inverseOf(a, first_token + t, c));
      sums[t] += (terms.x + (left > 1 ? terms.y : 0.0f)) +
                 ((left > 2 ? terms.z : 0.0f) + (left > 3 ? terms.w : 0.0f));
    }
  }
}

SHARED void storeGain(const HyperMixArgs& op, int token, int stream, float injected) {
  op.gains[token * op.streams + stream] = 2.0f * quickSigmoid(__fdividef(injected, op.streams));
}

}  // namespace moraine
