// How an expert's matrices are dealt out to the blocks of expert_rows.cuh.

import type { Arena } from "../../ops/memory.ts";
import type { Matrix } from "../../ops/operations.ts";
import { sum } from "../../sizes.ts";
import { floatsOnly } from "./activations.ts";
import { bytesOf, inputBytes, loadedBytes } from "./tiling.ts";

/** A kernel of its own: gate and up together, or down. */
export type Half = "up" | "down";

interface Part {
  readonly matrix: Matrix;
  readonly offset?: number;
}

export type Parts = Readonly<Record<"gate" | "up" | "down", Part>>;

/** Small blocks spread a fetched expert over more multiprocessors, which pull it in sooner. */
export const EXPERT_WARPS = 4;
const WARP_BYTES = 6 * 1024;
const MOST_WARP_ROWS = { up: 8, down: 32 };

/** The bytes that a warp's rows take, on average over the parts. */
function warpBytes(parts: readonly Part[], rows: number): number {
  return sum(parts.map(({ matrix }) => loadedBytes(rows * matrix.rowBytes))) / parts.length;
}

/** The parts share a block's warps, each of which takes as many rows as fit. */
function tileHalf(parts: readonly Part[], half: Half, exact: boolean) {
  const matrices = parts.map(({ matrix }) => matrix);
  const warps = EXPERT_WARPS / parts.length;
  let warpRows = MOST_WARP_ROWS[half];
  while (warpRows > 1 && warpBytes(parts, warpRows) > WARP_BYTES) warpRows /= 2;
  const blocks = Math.ceil(matrices[0].rows / (warps * warpRows));
  const leastLanes = exact ? 1 : 32 / warpRows;

  // Shared memory has the rows, then an input for each format.
  const rooms = parts.map((part) => warps * warpBytes([part], warpRows));
  let sharedBytes = sum(rooms);
  const inputs = new Map<number, number>();
  const tiled = parts.map(({ matrix, offset = 0 }, i) => {
    const [rowsAt, inputAt] = [sum(rooms.slice(0, i)), inputs.get(matrix.format) ?? sharedBytes];
    if (inputAt === sharedBytes) sharedBytes += inputBytes(matrix, 1);
    inputs.set(matrix.format, inputAt);
    return { matrix, offset, blocks, warpRows, leastLanes, rowsAt, inputAt };
  });
  return { tiled, blocks, sharedBytes, reads: bytesOf(matrices) };
}

/**
 * The two halves, and a TiledExpert whose hidden layer has room for so many routes. With `exact`,
 * its sums keep the wide order of exact.h.
 */
export function tileExpert(parts: Parts, exact: boolean, routes: number, scratch: Arena) {
  const up = tileHalf([parts.gate, parts.up], "up", exact);
  const down = tileHalf([parts.down], "down", exact);
  const hidden = floatsOnly(scratch.tensor(routes, parts.up.matrix.rows));
  return { up, down, expert: { gate: up.tiled[0], up: up.tiled[1], down: down.tiled[0], hidden } };
}
