// Qwen3.5 and 3.6, dense or with experts: DeltaNet and gated attention on one stream.

import type { Model } from "../model.ts";
import { attention, rotaryPositions } from "../parts/attention.ts";
import { isRecurrent, trunk, vocabulary } from "../parts/common.ts";
import { plainConnection } from "../parts/connections.ts";
import { deltaNet } from "../parts/delta-net.ts";
import { feedForward } from "../parts/feed-forward.ts";
import type { Weights } from "../weights.ts";

export function qwen35(weights: Weights): Model {
  const rope = rotaryPositions(weights);
  return {
    ...vocabulary(weights),
    embeddingScale: 1,
    streams: 1,
    layers: trunk(weights, (layer, index) => ({
      toMixer: plainConnection(layer, "attn_norm"),
      mixer: isRecurrent(weights.meta, index)
        ? deltaNet(layer, "silu")
        : attention(layer, { rope, gated: true }),
      toFeedForward: plainConnection(layer, "post_attention_norm"),
      feedForward: feedForward(layer),
    })),
    toHead: plainConnection(weights, "output_norm"),
  };
}
