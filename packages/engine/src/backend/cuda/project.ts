// The launches of project.cu.

import { rowBytes } from "@moraine/gguf";
import { offsetBy, tensorAt } from "../../ops/memory.ts";
import type { Matrix, Operations, Residual } from "../../ops/operations.ts";
import { sum } from "../../sizes.ts";
import { floatsOnly, type Activations } from "./activations.ts";
import type { Card } from "./card.ts";
import type { KernelCall } from "./kernels.ts";
import { isPacked } from "./packing.ts";
import { builtFor, type Share, shareOf, WARPS } from "./project-shares.ts";
import { bytesOf, most, SHARED_BYTES } from "./tiling.ts";

/**
 * Rows that are too long are cut into panels of about this many bytes, so that several warps' rows
 * fit in shared memory beside the input.
 */
const PANEL_BYTES = 8 * 1024;
/** A whole number of blocks in every format. */
const PANEL_STEP = 256;

/**
 * On a small card a multiprocessor has so much to do that a second block pays, by hiding the first
 * one's waits.
 */
const blocksFor = ({ multiprocessors }: Card): number =>
  (multiprocessors <= 64 ? 2 : 1) * multiprocessors;

/**
 * Divides a grid's blocks among the matrices: the next go to the one that would finish last, a
 * block for each of its tiles of tokens.
 */
function shareOut(shares: readonly Share[], tokens: number, available: number) {
  const dealt = shares.map((share) => ({
    share,
    blocks: 1,
    tiles: Math.ceil(tokens / share.tokens),
  }));
  const timeOf = ({ share, blocks }: (typeof dealt)[number]) => share.time(blocks);
  for (let left = available - sum(dealt.map(({ tiles }) => tiles)); ;) {
    const open = dealt.filter(
      ({ share, blocks, tiles }) => blocks < share.mostBlocks && tiles <= left,
    );
    const longest = most(open, timeOf);
    const chosen = open.find((one) => timeOf(one) === longest);
    if (!chosen) return dealt;
    chosen.blocks++;
    left -= chosen.tiles;
  }
}

/** The smallest tile that takes all tokens, or else the largest, among those that fit. */
function tileFor({ matrices, tokens }: Operations["Project"], card: Card) {
  const fitting = ([2, 4, 8] as const).filter((tile) =>
    matrices.every((matrix) => shareOf(matrix, tokens, tile, card).leastBytes <= SHARED_BYTES),
  );
  const enough = matrices.some(isPacked) ? tokens : Math.min(tokens, 4);
  return fitting.find((tile) => tile >= enough) ?? fitting.at(-1) ?? 1;
}

function launch(
  op: Operations["Project"],
  x: Activations,
  card: Card,
  residual: Residual | null,
): KernelCall {
  const tile = tileFor(op, card);
  const shares = op.matrices.map((matrix) => shareOf(matrix, op.tokens, tile, card));
  let end = 0;
  const tilings = shareOut(shares, op.tokens, blocksFor(card)).map(({ share, blocks, tiles }) => {
    const firstBlock = end;
    end += blocks * tiles;
    return { ...share.tiling(blocks), firstBlock, blocks, tokens: share.tokens };
  });
  return {
    kernel: `project/project_${builtFor(tile)}`,
    args: { op, tilings, residual, x },
    grid: [end],
    threads: 32 * WARPS,
    sharedBytes: most(tilings, ({ sharedBytes }) => sharedBytes),
    reads: bytesOf(op.matrices),
    part: `dense: ${op.matrices[0].role}`,
  };
}

/** A matrix cut into panels of columns, each with the entries of x that it multiplies. */
function panelsOf(matrix: Matrix, x: Activations): [Matrix, Activations][] {
  const steps = Math.ceil(matrix.columns / PANEL_STEP);
  const width = PANEL_STEP * Math.ceil(steps / Math.ceil(matrix.rowBytes / PANEL_BYTES));
  return Array.from({ length: Math.ceil(matrix.columns / width) }, (_, i) => {
    const data = offsetBy(matrix.data, rowBytes(matrix.type, i * width));
    const columns = Math.min(width, matrix.columns - i * width);
    const values = tensorAt(offsetBy(x.values, 4 * i * width), x.values.rows, x.width);
    return [{ ...matrix, data, columns }, floatsOnly(values)];
  });
}

/** One launch; or if some rows are too long, one for each panel, which adds to those before it. */
export function project(
  op: Operations["Project"],
  x: Activations,
  card: Card,
  residual: Residual | null = null,
): KernelCall[] {
  /** Whether one token's input and one warp's rows fit in shared memory, on every card. */
  const fitsWhole = (matrix: Matrix): boolean =>
    isPacked(matrix) || shareOf(matrix, 1, 1, card).leastBytes <= SHARED_BYTES;
  if (op.matrices.every(fitsWhole)) return [launch(op, x, card, residual)];
  return op.matrices.flatMap((matrix, m) => {
    const outs = residual ? [] : [op.outs[m]];
    if (fitsWhole(matrix))
      return launch({ ...op, matrices: [matrix], outs, count: 1 }, x, card, residual);
    const sofar = residual ?? { data: outs[0], gains: null, streams: 1, scale: 1 };
    return panelsOf(matrix, x).map(([panel, input], i) =>
      launch({ ...op, matrices: [panel], outs, count: 1 }, input, card, i > 0 ? sofar : residual),
    );
  });
}
