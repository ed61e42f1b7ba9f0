// What every architecture reads in the same way: its width, its vocabulary, its kinds of layer.

import type { Matrix, Table } from "../../ops/operations.ts";
import type { StoredTable } from "../blueprint.ts";
import type { Hyperparameters } from "../hyperparameters.ts";
import type { Weights } from "../weights.ts";

export const widthOf = (meta: Hyperparameters): number => meta.size("embedding_length");

export const epsilonOf = (meta: Hyperparameters): number =>
  meta.positive("attention.layer_norm_rms_epsilon");

/** The layers before any draft block. */
export function trunkLength(meta: Hyperparameters): number {
  const layers = meta.size("block_count") - meta.index("nextn_predict_layers", 0);
  meta.check(layers > 0, "it has no layers besides its draft block");
  meta.support(layers <= 1024, "more than 1,024 layers");
  return layers;
}

export function trunk<Layer>(
  weights: Weights,
  layer: (weights: Weights, index: number) => Layer,
): Layer[] {
  return Array.from({ length: trunkLength(weights.meta) }, (_, i) => layer(weights.layer(i), i));
}

export const headWidthOf = (meta: Hyperparameters): number =>
  meta.size("attention.key_length", widthOf(meta) / meta.size("attention.head_count"));

const KV_HEADS = "attention.head_count_kv";

/** Ollama's files list the key heads by layer, with 0 for a recurrent one. */
function listedKvHeads(meta: Hyperparameters, layer: number): number | undefined {
  if (!Array.isArray(meta.get(KV_HEADS))) return undefined;
  return Number(meta.integers(KV_HEADS, layer + 1)[layer]);
}

export function kvHeadsOf(meta: Hyperparameters, layer: number): number {
  return listedKvHeads(meta, layer) ?? meta.size(KV_HEADS, meta.size("attention.head_count"));
}

export function isRecurrent(meta: Hyperparameters, layer: number): boolean {
  const interval = meta.size("full_attention_interval", 4);
  if (meta.get("attention.recurrent_layers") !== undefined) {
    return meta.integers("attention.recurrent_layers", layer + 1)[layer] !== 0n;
  }
  const kvHeads = meta.get(KV_HEADS);
  if (Array.isArray(kvHeads) && kvHeads.includes(0)) return listedKvHeads(meta, layer) === 0;
  return (layer + 1) % interval !== 0;
}

export function vocabulary(weights: Weights): { embedding: Table; head: Matrix } {
  const [width, size] = [widthOf(weights.meta), weights.rowsOf("token_embd")];
  const embedding: StoredTable = {
    matrix: weights.stored("token_embd", width, size),
    rowsPerToken: 1,
    rows: (tokenAt, first, end) => new Float64Array(end - first).map((_, i) => tokenAt(first + i)),
  };
  weights.blueprint.tables.push(embedding);
  const head = weights.stored(weights.has("output") ? "output" : "token_embd", width, size);
  return { embedding, head: weights.projection({ ...head, role: "output" }) };
}
