// The launches of attention: fill the caches, choose blocks, attend, join the splits.

import { alignUp, type Arena } from "../../ops/memory.ts";
import { CHOOSE_THREADS, KV_F32, MAX_WINDOW, WINDOW_SPLITS } from "../../ops/native.gen.ts";
import type { Operations } from "../../ops/operations.ts";
import type { Activations } from "./activations.ts";
import { flash } from "./flash.ts";
import type { KernelCall, KernelOf } from "./kernels.ts";
import { builtWidth, requireOnCuda } from "./limits.ts";
import { remember } from "./transfers.ts";

type Grid = KernelCall["grid"];

/** The most that the indexer's scores take. Longer passes go through in several parts. */
const SCORE_BYTES = 64 * 2 ** 20;

/** About as many warps as one token of a window needs to read a long context at the card's speed. */
const WINDOW_WARPS = 512;

/** A window gives its `out` as `written`. */
export function attention(
  op: Operations["Attention"],
  scratch: Arena,
  window?: { written: Activations | null },
): KernelCall[] {
  const { tokens, heads, kvHeads, indexer, out } = op;
  const remedy = "its attention multiplies in F16, so use --kv f16, or --device cpu";
  requireOnCuda(op.keys.format !== KV_F32, "--kv f32", remedy);
  const width = builtWidth(op.width, [64, 128, 256], "an attention head width");
  requireOnCuda(heads <= 16 * kvHeads, "a key head with more than 16 query heads");
  const [indexHeads, indexWidth] = [indexer?.heads ?? 0, indexer?.width ?? 0];
  requireOnCuda(indexHeads <= 8, "an indexer with more than 8 heads");
  requireOnCuda(indexWidth <= 128 && indexWidth % 32 === 0, `an indexer width of ${indexWidth}`);

  const windowSplits = indexer ? WINDOW_SPLITS : alignUp(WINDOW_WARPS / kvHeads, WINDOW_SPLITS);
  const splits = window ? windowSplits : indexer ? 1 : 0;
  const maxBlocks = indexer?.maxBlocks ?? 0;
  const part = Math.min(tokens, Math.max(MAX_WINDOW, Math.floor(SCORE_BYTES / (4 * maxBlocks))));
  const buffers = {
    op,
    queries: scratch.reserve(2 * tokens * heads * width),
    indexQueries: scratch.reserve(2 * tokens * indexHeads * indexWidth),
    scores: scratch.reserve(4 * part * maxBlocks),
    chosen: scratch.reserve(4 * part * (indexer?.budget ?? 0)),
    partials: scratch.reserve(4 * part * heads * splits * width),
    totals: scratch.reserve(8 * part * heads * splits),
    out: window?.written ?? null,
    maxBlocks,
    splits,
  };
  const vectors = 2 * kvHeads + 1 + (out ? heads + indexHeads : 0);
  const calls: KernelCall[] = [
    {
      kernel: "attention_store/attention_store",
      args: { ...buffers, first: 0, count: tokens },
      grid: [tokens, Math.ceil(vectors / 4)],
      threads: 128,
    },
  ];
  if (indexer && tokens > MAX_WINDOW) {
    calls.push(...remember({ ...op, ...indexer, rows: indexer.k }));
  }
  if (out && splits === 0) {
    const gates = op.gated ? op.q : null;
    return [...calls, flash(width, { ...op, queries: buffers.queries, gates })];
  }
  for (let first = 0; out && first < tokens; first += part) {
    const count = Math.min(part, tokens - first);
    const args = { ...buffers, first, count };
    const launch = (
      kernel: KernelOf<"AttentionLaunch">,
      grid: Grid,
      threads: number,
      sharedBytes = 0,
    ) => calls.push({ kernel, args, grid, threads, sharedBytes });
    if (indexer) {
      const groups = count <= MAX_WINDOW ? count : Math.ceil(count / 32);
      const blocks = Math.min(Math.ceil(maxBlocks / 64), Math.max(32, Math.ceil(512 / groups)));
      launch("indexer/index_scores", [blocks, groups], 128);
      launch("indexer/index_choose", [count], CHOOSE_THREADS);
    }
    launch(`attention/attention_${width}`, [count, kvHeads, splits], 32, 32 * width);
    const entries = count * heads * width;
    if (splits === 1) launch("attention/attention_finish", [Math.ceil(entries / 1024)], 256);
    else launch("attention/attention_merge", [entries / 64], 4 * WINDOW_SPLITS);
  }
  return calls;
}
