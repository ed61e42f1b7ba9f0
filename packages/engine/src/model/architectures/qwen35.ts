// Qwen3.5 and 3.6, dense or with experts: DeltaNet and gated attention on one stream.

import type { Model } from "../model.ts";
import { attention } from "../parts/attention.ts";
import { isRecurrent, trunk, vocabulary } from "../parts/common.ts";
import { plainConnection } from "../parts/connections.ts";
import { deltaNet, type DeltaNetOptions } from "../parts/delta-net.ts";
import { feedForward } from "../parts/feed-forward.ts";
import { rotaryPositions } from "../parts/rope.ts";
import type { Weights } from "../weights.ts";
import type { Architecture } from "./architecture.ts";

export function hybrid(weights: Weights, recurrence: DeltaNetOptions): Model {
  const rope = rotaryPositions(weights);
  return {
    ...vocabulary(weights),
    embeddingScale: 1,
    streams: 1,
    layers: trunk(weights, (layer, index) => ({
      toMixer: plainConnection(layer, "attn_norm"),
      mixer: isRecurrent(weights.meta, index)
        ? deltaNet(layer, recurrence)
        : attention(layer, index, { rope, gated: true }),
      toFeedForward: plainConnection(layer, "post_attention_norm"),
      feedForward: feedForward(layer),
    })),
    toHead: plainConnection(weights, "output_norm"),
  };
}

export const QWEN35_SAMPLING: Architecture["sampling"] = {
  usual: { temperature: 1, topK: 20, topP: 0.95 },
  thinkingOff: { temperature: 0.7, topK: 20, topP: 0.8, presencePenalty: 1.5 },
};

export const qwen35: Architecture = {
  build: (weights) => hybrid(weights, { gate: "silu" }),
  seesPictures: true,
  sampling: QWEN35_SAMPLING,
};
