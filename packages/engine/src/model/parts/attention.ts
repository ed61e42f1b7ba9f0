// The attention mixer: dense, or sparse behind an indexer that chooses blocks of positions.

import { format } from "node:util";
import type { AttentionLayer, IndexerLayer, Matrix, Rope } from "../../ops/operations.ts";
import type { Hyperparameters } from "../hyperparameters.ts";
import type { Mixer } from "../model.ts";
import type { Weights } from "../weights.ts";
import { epsilonOf, widthOf } from "./common.ts";

interface AttentionOptions {
  readonly rope: Rope;
  /** Whether each head's query is followed by a gate for its output. */
  readonly gated?: boolean;
  /** Positions to a block of the indexer; 0 attends to everything. */
  readonly ratio?: number;
}

const headWidthOf = (meta: Hyperparameters): number =>
  meta.size("attention.key_length", widthOf(meta) / meta.size("attention.head_count"));

/** As in llama.cpp, a factor with no type scales linearly, and a factor of 0 stands for none. */
function refuseRopeScaling(meta: Hyperparameters): void {
  const type = meta.get("rope.scaling.type") ?? "linear";
  const factor = meta.get("rope.scaling.factor") ?? meta.get("rope.scale_linear") ?? 1;
  const isPlain = type === "none" || (type === "linear" && (factor === 0 || factor === 1));
  const remedy = "use a file of the model with its original context";
  meta.support(isPlain, `RoPE scaling (${format(type)}, by ${format(factor)})`, remedy);
  meta.support((meta.get("rope.scaling.attn_factor") ?? 1) === 1, "RoPE's attn_factor", remedy);
}

export function rotaryPositions({ meta, blueprint }: Weights, { adjacent = false } = {}): Rope {
  refuseRopeScaling(meta);
  const pairs = meta.size("rope.dimension_count", headWidthOf(meta)) / 2;
  meta.check(Number.isInteger(pairs) && 2 * pairs <= headWidthOf(meta), "RoPE does not fit a head");
  const base = meta.positive("rope.freq_base", 10_000);
  const frequencies = new Float32Array(pairs).map((_, i) => base ** (-i / pairs));
  return { frequencies: blueprint.vector(pairs, frequencies), pairs, adjacent };
}

function blockIndexer(
  weights: Weights,
  ratio: number,
  rope: Rope,
): { layer: IndexerLayer; toQ: Matrix; toK: Matrix } {
  const { meta, blueprint } = weights;
  const heads = meta.size("attention.indexer.head_count");
  const width = meta.size("attention.indexer.key_length");
  const budget = Math.floor(meta.size("attention.indexer.top_k") / ratio);
  meta.check(budget > 0, "the indexer's budget is less than one block");
  meta.check(2 * rope.pairs <= width, "RoPE does not fit an indexer head");
  meta.support(width % 16 === 0, "an indexer width that is no multiple of 16");
  const maxBlocks = Math.ceil(blueprint.contextLength / ratio);
  return {
    toQ: weights.matrix("indexer.q_proj", widthOf(meta), heads * width),
    toK: weights.matrix("indexer.k_proj", widthOf(meta), width),
    layer: {
      qNorm: weights.vector("indexer.q_norm", [width]),
      kNorm: weights.vector("indexer.k_norm", [width]),
      history: blueprint.history(ratio - 1, width),
      keys: blueprint.cache(1, width, blueprint.kv === "f32" ? "f32" : "f16", ratio),
      heads,
      width,
      ratio,
      budget: Math.min(budget, maxBlocks),
      maxBlocks,
    },
  };
}

export function attention(weights: Weights, options: AttentionOptions): Mixer {
  const { meta, blueprint } = weights;
  const { rope, gated = false, ratio = 0 } = options;
  const heads = meta.size("attention.head_count");
  const kvHeads = meta.size("attention.head_count_kv", heads);
  const width = headWidthOf(meta);
  meta.support(meta.get("attention.causal") !== false, "attention that looks ahead");
  meta.check(heads % kvHeads === 0, "the key heads do not divide the query heads");
  meta.support(width % 32 === 0, "an attention head width that is no multiple of 32");

  const toQ = weights.matrix("attn_q", widthOf(meta), (gated ? 2 : 1) * heads * width);
  const toK = weights.matrix("attn_k", widthOf(meta), kvHeads * width);
  const toV = weights.matrix("attn_v", widthOf(meta), kvHeads * width);
  const toOutput = weights.matrix("attn_output", heads * width, widthOf(meta));
  const indexer = ratio ? blockIndexer(weights, ratio, rope) : null;
  const normed = weights.has("attn_q_norm");
  const layer: AttentionLayer = {
    qNorm: normed ? weights.vector("attn_q_norm", [width]) : null,
    kNorm: normed ? weights.vector("attn_k_norm", [width]) : null,
    rope,
    keys: blueprint.cache(kvHeads, width),
    values: blueprint.cache(kvHeads, width),
    indexer: indexer?.layer ?? null,
    heads,
    kvHeads,
    width,
    gated,
    scale: meta.positive("attention.scale", 1 / Math.sqrt(width)),
    epsilon: epsilonOf(meta),
  };

  const toIndex = indexer ? [indexer.toK, indexer.toQ] : [];
  return {
    forward(ops, x, residual) {
      const [q, k, v, indexK = null, indexQ = null] = ops.project(x, toQ, toK, toV, ...toIndex);
      const attended = ops.attend(layer, { k, v, indexK }, { q, indexQ })!; // [tokens, heads × width]
      ops.projectAdd(attended, toOutput, residual);
    },
    absorb(ops, x) {
      const [k, v, indexK = null] = ops.project(x, toK, toV, ...toIndex.slice(0, 1));
      ops.attend(layer, { k, v, indexK });
    },
  };
}
