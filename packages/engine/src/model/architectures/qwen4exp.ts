// Qwen3.8-Flash-Next: hyper-connected streams, an n-gram table, DeltaNet and sparse attention.

import type { Rope, Table } from "../../ops/operations.ts";
import type { Draft, Layer, Model } from "../model.ts";
import { attention } from "../parts/attention.ts";
import { isRecurrent, trunk, trunkLength, vocabulary } from "../parts/common.ts";
import { hyperConnection, streamsOf } from "../parts/connections.ts";
import { deltaNet } from "../parts/delta-net.ts";
import { checkDraftFits, draftInput } from "../parts/draft.ts";
import { feedForward } from "../parts/feed-forward.ts";
import { ngramPrelude, ngramTable } from "../parts/ngram.ts";
import { rotaryPositions } from "../parts/rope.ts";
import type { Weights } from "../weights.ts";
import type { Architecture } from "./architecture.ts";
import { QWEN35_SAMPLING } from "./qwen35.ts";

function block(weights: Weights, index: number, rope: Rope): Layer {
  const { meta } = weights;
  const recurrent = index < trunkLength(meta) && isRecurrent(meta, index);
  const ratio = Number(meta.integers("attention.compress_ratios", index + 1)[index]);
  meta.support(ratio <= 1024, "an indexer block of more than 1,024 positions");
  return {
    toMixer: hyperConnection(weights, "hc_attn"),
    mixer: recurrent
      ? deltaNet(weights, { gate: "sigmoid" })
      : attention(weights, index, { rope, gated: true, ratio }),
    toFeedForward: hyperConnection(weights, "hc_ffn"),
    feedForward: feedForward(weights),
  };
}

function draftBlock(file: Weights, embedding: Table, rope: Rope): Draft {
  const index = trunkLength(file.meta);
  const weights = file.layer(index);
  return {
    ...draftInput(weights, embedding, streamsOf(weights)),
    hidden: "streams",
    layer: block(weights, index, rope),
    toHead: hyperConnection(weights, "nextn.hc_head", { writes: false }),
  };
}

function build(weights: Weights, draftFile?: Weights): Model {
  const { meta } = weights;
  const { embedding, head } = vocabulary(weights);
  const rope = rotaryPositions(weights);
  const ngramLayers = meta.get("ple.layers") ? meta.integers("ple.layers", 0).map(Number) : [];
  meta.support(ngramLayers.length <= 1, "more than one n-gram layer");
  if (draftFile) checkDraftFits(draftFile.meta, meta, ["hyper_connection.count"]);
  return {
    embedding,
    embeddingScale: 1,
    streams: streamsOf(weights),
    layers: trunk(weights, (layer, index) => ({
      prelude: ngramLayers.includes(index) ? ngramPrelude(layer, ngramTable(weights)) : undefined,
      ...block(layer, index, rope),
    })),
    toHead: hyperConnection(weights, "output_hc", { writes: false }),
    head,
    draft: draftFile && draftBlock(draftFile, embedding, rope),
  };
}

export const qwen4exp: Architecture = {
  build,
  drafts: true,
  seesPictures: true,
  sampling: QWEN35_SAMPLING,
};
