// The launches of project.cu.

import { rowBytes } from "@moraine/gguf";
import { offsetBy, tensorAt } from "../../ops/memory.ts";
import type { Matrix, Operations, Residual } from "../../ops/operations.ts";
import { sum } from "../../sizes.ts";
import { floatsOnly, type Activations } from "./activations.ts";
import type { Card } from "./card.ts";
import type { KernelCall } from "./kernels.ts";
import {
  bytesOf,
  inputBytes,
  lanesFor,
  loadedBytes,
  most,
  SHARED_BYTES,
  tokenTiles,
} from "./tiling.ts";

const WARPS = 16;
const FEW_WARPS = 12;
/**
 * Shared memory that is left free for the kernels before and after, which overlap with this one.
 */
const NEIGHBOUR_BYTES = 40 * 1024;
/** About how many bytes of weights a multiprocessor can load while the previous kernel runs. */
const EARLY_BYTES = 64 * 1024;
/**
 * Rows that are too long are cut into panels of about this many bytes, so that several warps' rows
 * fit in shared memory beside the input.
 */
const PANEL_BYTES = 8 * 1024;
/** A whole number of blocks in every format. */
const PANEL_STEP = 256;

function passesOf(matrix: Matrix, tokens: number) {
  const ownBytes = rowBytes(matrix.type, matrix.columns);
  // Two rows to a warp share their inputs, but a short matrix needs all the warps it can get. The
  // rows of a panel do not touch, so a warp loads one at a time.
  const isPanel = ownBytes < matrix.rowBytes;
  const lanes = isPanel ? 32 : lanesFor(matrix, 5, matrix.rows > 1024 ? 16 : 32);
  const rows = 32 / lanes;
  // Multiplying a weight with one more token takes about as long as loading a tenth of a byte.
  const cost = rows * (ownBytes + (Math.min(tokens - 1, 3) * matrix.columns) / 10);
  const [count, passBytes] = [Math.ceil(matrix.rows / rows), rows * ownBytes];
  return { matrix, lanes, count, passBytes, bytes: loadedBytes(passBytes), cost, blocks: 1 };
}

/**
 * Estimates the time of a matrix's slowest block. A last round with few warps is bound by latency,
 * so it costs more than its work.
 */
function timeOf({ count, blocks, cost }: ReturnType<typeof passesOf>): number {
  const passes = Math.ceil(count / blocks);
  const last = passes > WARPS ? passes % WARPS : 0;
  return cost * (passes + (last > 0 ? Math.max(0, FEW_WARPS - last) : 0));
}

/**
 * Divides the grid's blocks among the matrices: each next block goes to the matrix that would
 * finish last.
 */
function shareOut({ matrices, tokens }: Operations["Project"], blocks: number) {
  const shares = matrices.map((matrix) => passesOf(matrix, tokens));
  for (let left = blocks - shares.length; left > 0; left--) {
    const open = shares.filter((share) => share.blocks < share.count);
    const longest = most(open, timeOf);
    const chosen = open.find((share) => timeOf(share) === longest);
    if (chosen) chosen.blocks++;
  }
  return shares;
}

function launch(
  op: Operations["Project"],
  x: Activations,
  card: Card,
  residual: Residual | null,
): KernelCall {
  const shares = shareOut(op, card.multiprocessors);
  // A tile of more tokens is only worth it with room for as many warps.
  const { tile, tiles } = tokenTiles(op.tokens, [1, 2, 4], (tile) =>
    most(shares, ({ matrix, bytes }) => inputBytes(matrix, tile) + tile * bytes),
  );
  const room = Math.max(SHARED_BYTES, card.sharedBytesPerBlock - NEIGHBOUR_BYTES);
  const tilings = shares.map(({ matrix, lanes, count, passBytes, bytes, blocks }, i) => {
    const input = inputBytes(matrix, tile);
    const places = Math.floor((room - input) / bytes);
    const passes = Math.ceil(count / blocks);
    const warps = Math.min(WARPS, passes, places);
    const depth = passes > warps && places >= 2 * warps ? 2 : 1;
    const firstBlock = sum(shares.slice(0, i).map((share) => share.blocks));
    const [early, sharedBytes] = [Math.ceil(EARLY_BYTES / bytes), input + depth * warps * bytes];
    return { lanes, warps, firstBlock, blocks, depth, early, passBytes, sharedBytes };
  });
  return {
    kernel: `project/project_${tile}`,
    args: { op, tilings, residual, x },
    grid: [sum(tilings.map(({ blocks }) => blocks)), tiles],
    threads: 32 * WARPS,
    sharedBytes: most(tilings, ({ sharedBytes }) => sharedBytes),
    reads: bytesOf(op.matrices),
    part: `dense: ${op.matrices[0].role}`,
  };
}

/** Whether one token's input and one warp's rows fit in shared memory, on every card. */
const fitsWhole = (matrix: Matrix): boolean =>
  inputBytes(matrix, 1) + passesOf(matrix, 1).bytes <= SHARED_BYTES;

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
  if (op.matrices.every(fitsWhole)) return [launch(op, x, card, residual)];
  return op.matrices.flatMap((matrix, m) => {
    const outs = residual ? [] : [op.outs[m]];
    const sofar = residual ?? { data: outs[0], gains: null, streams: 1, scale: 1 };
    return panelsOf(matrix, x).map(([panel, input], i) =>
      launch({ ...op, matrices: [panel], outs, count: 1 }, input, card, i > 0 ? sofar : residual),
    );
  });
}
