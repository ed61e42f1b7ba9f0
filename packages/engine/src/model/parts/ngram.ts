// The hashed n-gram table ("per-layer embedding"): which rows a token reads, and how they enter
// the residual.

import type { NgramLayer, Table } from "../../ops/operations.ts";
import type { Layer } from "../model.ts";
import type { Weights } from "../weights.ts";
import { epsilonOf, widthOf } from "./common.ts";
import { streamsOf } from "./connections.ts";

interface NgramHash {
  /**
   * The token that pads an n-gram at the start of the text. It also cuts off the tokens before it.
   */
  readonly boundary: number;
  /** One for each token of the longest n-gram. */
  readonly multipliers: readonly bigint[];
  /** For each head: those of 2-grams first, then those of 3-grams, and so on. */
  readonly sizes: readonly bigint[];
  readonly offsets: readonly bigint[];
}

export function hashedRows({ boundary, multipliers, sizes, offsets }: NgramHash): Table["rows"] {
  const headsPerOrder = sizes.length / (multipliers.length - 1);
  const starts = offsets.map(Number);
  return (tokenAt, first, end) => {
    const rows = new Float64Array((end - first) * sizes.length);
    for (let position = first, at = 0; position < end; position++) {
      let token = tokenAt(position);
      let hash = BigInt(token) * multipliers[0];
      for (let back = 1, head = 0; back < multipliers.length; back++) {
        const cut = back > position || (back > 1 && token === boundary);
        token = cut ? boundary : tokenAt(position - back);
        hash = BigInt.asUintN(64, hash ^ (BigInt(token) * multipliers[back]));
        for (; head < back * headsPerOrder; head++) {
          rows[at++] = starts[head] + Number(hash % sizes[head]);
        }
      }
    }
    return rows;
  };
}

export function ngramTable(weights: Weights): Table {
  const { meta, blueprint } = weights;
  const order = meta.size("ple.ngram_size");
  const heads = (order - 1) * meta.size("ple.heads_per_ngram");
  meta.check(heads > 0, "its n-grams are single tokens");
  const [multipliers, sizes, offsets] = (
    [
      ["ple.layer_multipliers", order],
      ["ple.head_vocab_sizes", heads],
      ["ple.head_offsets", heads],
    ] as const
  ).map(([key, length]) => meta.integers(key, length).slice(0, length));
  const role = "per_layer_token_embd";
  const rowWidth = meta.size("embedding_length_per_layer_input");
  const matrix = weights.stored(role, rowWidth, weights.rowsOf(role));
  const fits = sizes.every((size, head) => size > 0 && offsets[head] + size <= matrix.rows);
  meta.check(fits, "the n-gram heads do not fit in their table");

  const boundary = meta.index("ple.eos_token_id");
  const rows = hashedRows({ boundary, multipliers, sizes, offsets });
  const table = { matrix, rowsPerToken: heads, rows };
  blueprint.tables.push(table);
  return table;
}

export function ngramPrelude(weights: Weights, table: Table): Layer["prelude"] {
  const { meta, blueprint } = weights;
  const [width, streams] = [widthOf(meta), streamsOf(weights)];
  const [taps, dilation] = [meta.size("ple.conv_kernel"), meta.size("ple.ngram_size")];
  const [wide, embedded] = [streams * width, table.rowsPerToken * table.matrix.columns];
  const toKey = weights.matrix("ple_key", embedded, wide);
  const toValue = weights.matrix("ple_value", embedded, width);
  const layer: NgramLayer = {
    normKey: weights.vector("ple_norm_key", [wide]),
    normQuery: weights.vector("ple_norm_query", [wide]),
    normConv: weights.vector("ple_norm_conv", [wide]),
    conv: weights.vector("ple_conv1d", [taps, wide]),
    history: blueprint.history((taps - 1) * dilation, wide),
    streams,
    width,
    taps,
    dilation,
    epsilon: epsilonOf(meta),
  };
  return (ops, residual) => {
    ops.ngramMix(layer, residual, ...ops.project(ops.embed(table), toKey, toValue));
  };
}
