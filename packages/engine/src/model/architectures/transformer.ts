// Attention in every layer, on one stream, dense or with experts: Qwen3, Llama and Granite.
// Granite's three scales are 1 in the others.

import type { Model } from "../model.ts";
import { attention } from "../parts/attention.ts";
import { trunk, vocabulary } from "../parts/common.ts";
import { plainConnection } from "../parts/connections.ts";
import { feedForward } from "../parts/feed-forward.ts";
import { rotaryPositions } from "../parts/rope.ts";
import type { Weights } from "../weights.ts";
import { GENERAL_SAMPLING, type Architecture } from "./architecture.ts";

function transformer(weights: Weights, ropePairs: { adjacent: boolean }): Model {
  const { meta } = weights;
  const rope = rotaryPositions(weights, ropePairs);
  const outputScale = meta.positive("residual_scale", 1);
  const inputScale = 1 / meta.positive("logit_scale", 1);
  return {
    ...vocabulary(weights),
    embeddingScale: meta.positive("embedding_scale", 1),
    streams: 1,
    layers: trunk(weights, (layer, index) => ({
      toMixer: plainConnection(layer, "attn_norm", { outputScale }),
      mixer: attention(layer, index, { rope }),
      toFeedForward: plainConnection(layer, "ffn_norm", { outputScale }),
      feedForward: feedForward(layer),
    })),
    toHead: plainConnection(weights, "output_norm", { inputScale }),
  };
}

export const qwen3: Architecture = {
  build: (weights) => transformer(weights, { adjacent: false }),
  sampling: GENERAL_SAMPLING,
};

export const llama: Architecture = {
  build: (weights) => transformer(weights, { adjacent: true }),
  sampling: GENERAL_SAMPLING,
};
