// The operations whose kernels are the same in a decode window and in prefill.

import type { Arena } from "../../ops/memory.ts";
import { BUCKETS } from "../../ops/native.gen.ts";
import type { Operations, PictureOperations } from "../../ops/operations.ts";
import type { Activations } from "./activations.ts";
import { threadEach, type KernelCall, type Lowering } from "./kernels.ts";
import { pictureLowerings } from "./pictures.ts";
import { remember } from "./transfers.ts";

function ngramMix(op: Operations["NgramMix"], scratch: Arena): KernelCall[] {
  const { tokens, streams, width } = op;
  const normed = scratch.tensor(tokens, streams * width);
  const args = { op, normed, matches: scratch.tensor(tokens, streams) };
  const launch = { args, grid: [tokens * streams] } as const;
  return [
    { kernel: "ngram/ngram_match", ...launch, threads: 256 },
    { kernel: "ngram/ngram_add", ...launch, threads: 1024 },
    ...remember({ ...op, rows: normed, width: normed.width }),
  ];
}

export const norm = (op: Operations["Norm"], out: Activations): KernelCall[] => [
  { kernel: "rows/norm_rows", args: { op, out }, grid: [op.tokens], threads: 256 },
];

type SharedOperation =
  | "Embed"
  | "Gate"
  | "Pick"
  | "NgramMix"
  | "Remember"
  | "DraftInput"
  | "Candidates"
  | keyof PictureOperations;

export function sharedLowerings(scratch: Arena): { [Name in SharedOperation]: Lowering<Name> } {
  const blocks = (...grid: KernelCall["grid"]) => ({ grid, threads: 256 });
  return {
    ...pictureLowerings(scratch),
    Embed(args) {
      const runs = args.table.rows * Math.ceil(args.table.columns / 16);
      return [{ kernel: "convert/embed", args, ...threadEach(runs) }];
    },
    Gate: (args) => [{ kernel: "rows/gate_rows", args, ...threadEach(args.count) }],
    Pick(args) {
      const shape = threadEach(args.tokens * args.width);
      return [{ kernel: "rows/pick_columns", args, ...shape }];
    },
    NgramMix: (args) => ngramMix(args, scratch),
    Remember: remember,
    DraftInput: (args) => [
      { kernel: "rows/draft_input", args, ...blocks(args.tokens * args.streams) },
    ],
    Candidates: (args) => [
      {
        kernel: "rows/candidates",
        args,
        ...blocks(BUCKETS, args.tokens),
        sharedBytes: 4 * Math.ceil(args.vocabulary / BUCKETS),
      },
    ],
  };
}
