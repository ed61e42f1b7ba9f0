// The last guard against damaged weights. The kernels pass a NaN or an infinity on to the logits
// (native/common/exact.h), and a sampler would simply never draw such a token.

import { EngineError, IF_DAMAGED } from "../errors.ts";

/** Minus infinity passes: it fills the lists of candidates that run out. */
export function checkLogits(logits: Float32Array): Float32Array {
  for (let i = 0; i < logits.length; i++) {
    if (logits[i] < Infinity) continue;
    throw new EngineError("bad-model", `the model computed a logit of ${logits[i]}: ${IF_DAMAGED}`);
  }
  return logits;
}
