// The operations whose kernels are the same in a decode window and in prefill.

import { EngineError } from "../../errors.ts";
import type { Arena, Pointer } from "../../ops/memory.ts";
import { BUCKETS, MAX_WINDOW, type Matrix, type Operations } from "../../ops/operations.ts";
import { threadEach, type KernelCall } from "./kernels.ts";

type Grid = KernelCall["grid"];

/** The launches that carry out an operation. */
export type Lowering<Name extends keyof Operations> = (args: Operations[Name]) => KernelCall[];

export function requireOnCuda(holds: boolean, feature: string): void {
  if (holds) return;
  throw new EngineError("unsupported", `${feature} is not supported on CUDA; use --device cpu`);
}

export function copyBytes(target: Pointer, source: Pointer, bytes: number): KernelCall {
  const args = { source, target, bytes };
  return { kernel: "rows/copy_bytes", struct: "CopyArgs", args, ...threadEach(bytes / 16) };
}

/** The grid of the kernels that dequantise a whole matrix. */
export const piecesOf = ({ rows, columns }: Matrix): Pick<KernelCall, "grid" | "threads"> =>
  threadEach(rows * Math.ceil(columns / 64));

export const remember: Lowering<"Remember"> = (args) => [
  {
    kernel: "rows/remember",
    struct: "RememberArgs",
    args,
    grid: [Math.ceil(args.width / 256), Math.min(args.tokens, args.history.length)],
    threads: 256,
  },
];

/** The most that the indexer's scores take. Longer passes go through in several parts. */
const SCORE_BYTES = 64 * 2 ** 20;

/** `splits` warps share the positions of each token and key head. */
function attention(op: Operations["Attention"], scratch: Arena, splits: 1 | 64): KernelCall[] {
  const { tokens, heads, kvHeads, width, indexer, out } = op;
  requireOnCuda([64, 128, 256].includes(width), `an attention head width of ${width}`);
  requireOnCuda(heads <= 16 * kvHeads, "a key head with more than 16 query heads");
  const [indexHeads, indexWidth] = [indexer?.heads ?? 0, indexer?.width ?? 0];
  requireOnCuda(indexHeads <= 8, "an indexer with more than 8 heads");
  requireOnCuda(indexWidth <= 128 && indexWidth % 32 === 0, `an indexer width of ${indexWidth}`);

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
    maxBlocks,
    splits,
  };
  const struct = "AttentionLaunch";
  const vectors = 2 * kvHeads + 1 + (out ? heads + indexHeads : 0);
  const calls: KernelCall[] = [
    {
      kernel: "attention_store/attention_store",
      struct,
      args: { ...buffers, first: 0, count: tokens },
      grid: [tokens, Math.ceil(vectors / 4)],
      threads: 128,
    },
  ];
  if (indexer && tokens > MAX_WINDOW) {
    calls.push(...remember({ ...op, ...indexer, rows: indexer.k }));
  }
  for (let first = 0; out && first < tokens; first += part) {
    const count = Math.min(part, tokens - first);
    const args = { ...buffers, first, count };
    const launch = (kernel: KernelCall["kernel"], grid: Grid, threads: number, sharedBytes = 0) =>
      calls.push({ kernel, struct, args, grid, threads, sharedBytes });
    if (indexer) {
      const groups = Math.ceil(count / 32);
      const blocks = Math.min(Math.ceil(maxBlocks / 64), Math.max(32, Math.ceil(512 / groups)));
      launch("indexer/index_scores", [blocks, groups], 128);
      launch("indexer/index_choose", [count], 512);
    }
    launch(`attention/attention_${width}`, [count, kvHeads, splits], 32, 32 * width);
    const entries = count * heads * width;
    if (splits === 1) launch("attention/attention_finish", [Math.ceil(entries / 1024)], 256);
    else launch("attention/attention_merge", [entries / 16], 128);
  }
  return calls;
}

function ngramMix(op: Operations["NgramMix"], scratch: Arena): KernelCall[] {
  const { tokens, streams, width } = op;
  const normed = scratch.tensor(tokens, streams * width);
  const args = { op, normed, matches: scratch.tensor(tokens, streams) };
  const launch = { struct: "NgramLaunch", args, grid: [tokens * streams] } as const;
  return [
    { kernel: "ngram/ngram_match", ...launch, threads: 256 },
    { kernel: "ngram/ngram_add", ...launch, threads: 1024 },
    ...remember({ ...op, rows: normed, width: normed.width }),
  ];
}

export type SharedOperation =
  "Embed" | "Norm" | "Gate" | "NgramMix" | "Attention" | "Remember" | "DraftInput" | "Candidates";

export function sharedLowerings(
  scratch: Arena,
  attentionSplits: 1 | 64,
): { [Name in SharedOperation]: Lowering<Name> } {
  const blocks = (...grid: KernelCall["grid"]) => ({ grid, threads: 256 });
  return {
    Embed: (args) => [
      { kernel: "convert/embed", struct: "EmbedArgs", args, ...piecesOf(args.table) },
    ],
    Norm: (args) => [
      { kernel: "rows/norm_rows", struct: "NormArgs", args, ...blocks(args.tokens) },
    ],
    Gate: (args) => [
      { kernel: "rows/gate_rows", struct: "GateArgs", args, ...threadEach(args.count) },
    ],
    NgramMix: (args) => ngramMix(args, scratch),
    Attention: (args) => attention(args, scratch, attentionSplits),
    Remember: remember,
    DraftInput: (args) => [
      { kernel: "rows/draft_input", struct: "DraftInputArgs", args, ...blocks(args.out.rows) },
    ],
    Candidates: (args) => [
      {
        kernel: "rows/candidates",
        struct: "CandidatesArgs",
        args,
        ...blocks(BUCKETS, args.tokens),
        sharedBytes: 4 * Math.ceil(args.vocabulary / BUCKETS),
      },
    ],
  };
}

export function requireDeltaWidth({ width }: Operations["DeltaNet"]): void {
  requireOnCuda([32, 64, 128].includes(width), `a DeltaNet head width of ${width}`);
}

export function requireRoutable({ bank }: Operations["Experts"]): void {
  requireOnCuda(bank.experts <= 1024, "a layer of more than 1,024 experts");
}
