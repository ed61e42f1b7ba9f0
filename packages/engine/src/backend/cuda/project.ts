// The launch of project.cu.

import type { CudaDevice } from "@moraine/cuda-runtime";
import type { Matrix, Operations, Residual } from "../../ops/operations.ts";
import { sum } from "../../plan/sizes.ts";
import type { Activations } from "./activations.ts";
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
/** Left to the kernels before and after, which overlap with this one. */
const NEIGHBOUR_BYTES = 40 * 1024;
/** About what reaches a multiprocessor while the previous kernel runs. */
const EARLY_BYTES = 64 * 1024;

type Card = Pick<CudaDevice, "multiprocessors" | "sharedBytesPerBlock">;

/** For a recording that is only measured. */
const ANY_CARD: Card = { multiprocessors: 64, sharedBytesPerBlock: SHARED_BYTES };

function passesOf(matrix: Matrix, tokens: number) {
  // Two rows to a warp share their inputs, but a short matrix needs all the warps it can get.
  const lanes = lanesFor(matrix, 5, matrix.rows > 1024 ? 16 : 32);
  const rows = 32 / lanes;
  // Each token costs a weight about as much as a tenth of a byte takes to load.
  const cost = rows * (matrix.rowBytes + (Math.min(tokens - 1, 3) * matrix.columns) / 10);
  const bytes = loadedBytes(rows * matrix.rowBytes);
  return { matrix, lanes, count: Math.ceil(matrix.rows / rows), bytes, cost, blocks: 1 };
}

/** What its slowest block takes. A last round of few warps is bound by latency, not by its work. */
function timeOf({ count, blocks, cost }: ReturnType<typeof passesOf>): number {
  const passes = Math.ceil(count / blocks);
  const last = passes > WARPS ? passes % WARPS : 0;
  return cost * (passes + (last > 0 ? Math.max(0, FEW_WARPS - last) : 0));
}

/** Hands each block in turn to the matrix that would end last. */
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

export function project(
  op: Operations["Project"],
  x: Activations,
  card: Card = ANY_CARD,
  residual: Residual | null = null,
): KernelCall {
  const shares = shareOut(op, card.multiprocessors);
  // A tile of more tokens is only worth it with room for as many warps.
  const { tile, tiles } = tokenTiles(op.tokens, [1, 2, 4], (tile) =>
    most(shares, ({ matrix, bytes }) => inputBytes(matrix, tile) + tile * bytes),
  );
  const room = Math.max(SHARED_BYTES, card.sharedBytesPerBlock - NEIGHBOUR_BYTES);
  const tilings = shares.map(({ matrix, lanes, count, bytes, blocks }, i) => {
    const input = inputBytes(matrix, tile);
    const places = Math.floor((room - input) / bytes);
    const passes = Math.ceil(count / blocks);
    const warps = Math.min(WARPS, passes, places);
    const depth = passes > warps && places >= 2 * warps ? 2 : 1;
    const firstBlock = sum(shares.slice(0, i).map((share) => share.blocks));
    const [early, sharedBytes] = [Math.ceil(EARLY_BYTES / bytes), input + depth * warps * bytes];
    return { lanes, warps, firstBlock, blocks, depth, early, sharedBytes };
  });
  return {
    kernel: `project/project_${tile}`,
    struct: "ProjectLaunch",
    args: { op, tilings, residual, x },
    grid: [sum(tilings.map(({ blocks }) => blocks)), tiles],
    threads: 32 * WARPS,
    sharedBytes: most(tilings, ({ sharedBytes }) => sharedBytes),
    reads: bytesOf(op.matrices),
  };
}
