// The attention mixer: dense, or sparse behind an indexer that chooses blocks of positions.

import type { AttentionLayer, IndexerLayer, Matrix, Rope } from "../../ops/operations.ts";
import type { Mixer } from "../model.ts";
import type { Weights } from "../weights.ts";
import { epsilonOf, headWidthOf, kvHeadsOf, widthOf } from "./common.ts";

interface AttentionOptions {
  readonly rope: Rope;
  /** Whether each head's query is followed by a gate for its output. */
  readonly gated?: boolean;
  /** Positions to a block of the indexer; 0 attends to everything. */
  readonly ratio?: number;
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
  blueprint.blockSizes.add(ratio);
  const agree = blueprint.blockSizes.size === 1 || !blueprint.seesPictures;
  meta.support(agree, "reading pictures with indexer blocks of several sizes", "use --mmproj off");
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

export function attention(weights: Weights, index: number, options: AttentionOptions): Mixer {
  const { meta, blueprint } = weights;
  const { rope, gated = false, ratio = 0 } = options;
  const heads = meta.size("attention.head_count");
  const kvHeads = kvHeadsOf(meta, index);
  const width = headWidthOf(meta);
  meta.support(meta.get("attention.causal") !== false, "attention that looks ahead");
  meta.check(heads % kvHeads === 0, "the key heads do not divide the query heads");
  meta.support(width % 32 === 0, "an attention head width that is no multiple of 32");

  const [toQ, toK, toV] = weights.parts("attn_qkv", widthOf(meta), [
    ["attn_q", (gated ? 2 : 1) * heads * width],
    ["attn_k", kvHeads * width],
    ["attn_v", kvHeads * width],
  ]);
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
