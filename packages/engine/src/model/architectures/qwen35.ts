// Qwen3.5 and 3.6, dense or with experts: DeltaNet and gated attention on one stream.

import type { Rope } from "../../ops/operations.ts";
import type { Draft, Layer, Mixer, Model } from "../model.ts";
import { attention } from "../parts/attention.ts";
import { isRecurrent, trunk, trunkLength, vocabulary } from "../parts/common.ts";
import { plainConnection } from "../parts/connections.ts";
import { deltaNet, type DeltaNetOptions } from "../parts/delta-net.ts";
import { checkDraftFits, draftInput } from "../parts/draft.ts";
import { feedForward } from "../parts/feed-forward.ts";
import { rotaryPositions } from "../parts/rope.ts";
import type { Weights } from "../weights.ts";
import type { Architecture } from "./architecture.ts";

function block(weights: Weights, mixer: Mixer): Layer {
  return {
    toMixer: plainConnection(weights, "attn_norm"),
    mixer,
    toFeedForward: plainConnection(weights, "post_attention_norm"),
    feedForward: feedForward(weights),
  };
}

function draftBlock(file: Weights, { embedding, toHead }: Model, rope: Rope): Draft {
  const index = trunkLength(file.meta);
  const weights = file.layer(index);
  const norm = "nextn.shared_head_norm";
  return {
    ...draftInput(weights, embedding, 1),
    hidden: "head input",
    layer: block(weights, attention(weights, index, { rope, gated: true })),
    toHead: weights.has(norm) ? plainConnection(weights, norm) : toHead,
  };
}

export function hybrid(weights: Weights, recurrence: DeltaNetOptions, draftFile?: Weights): Model {
  const rope = rotaryPositions(weights);
  const model: Model = {
    ...vocabulary(weights),
    embeddingScale: 1,
    streams: 1,
    layers: trunk(weights, (layer, index) =>
      block(
        layer,
        isRecurrent(weights.meta, index)
          ? deltaNet(layer, recurrence)
          : attention(layer, index, { rope, gated: true }),
      ),
    ),
    toHead: plainConnection(weights, "output_norm"),
  };
  if (!draftFile) return model;
  checkDraftFits(draftFile.meta, weights.meta);
  return { ...model, draft: draftBlock(draftFile, model, rope) };
}

export const QWEN35_SAMPLING: Architecture["sampling"] = {
  usual: { temperature: 1, topK: 20, topP: 0.95 },
  thinkingOff: { temperature: 0.7, topK: 20, topP: 0.8, presencePenalty: 1.5 },
};

export const qwen35: Architecture = {
  build: (weights, draft) => hybrid(weights, { gate: "silu" }, draft),
  drafts: true,
  seesPictures: true,
  sampling: QWEN35_SAMPLING,
};
