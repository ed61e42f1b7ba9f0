// How an expert's matrices are dealt out to the blocks of expert_rows.cuh.

import type { Arena } from "../../ops/memory.ts";
import { GROUP } from "../../ops/native.gen.ts";
import type { Matrix } from "../../ops/operations.ts";
import { sum } from "../../sizes.ts";
import { floatsOnly, withRoundedCopy } from "./activations.ts";
import { bytesOf, inputBytes, loadedBytes } from "./tiling.ts";

/** A kernel of its own: gate and up together, or down. */
export type Step = "up" | "down";

interface Part {
  readonly matrix: Matrix;
  readonly offset?: number;
}

export type Parts = Readonly<Record<"gate" | "up" | "down", Part>>;

export interface Tiling {
  readonly warps: Readonly<Record<Step, number>>;
  /** How many inputs a block multiplies at once. */
  readonly tokens: number;
  /** Whether the sums must keep the order of exact.h. */
  readonly exact: boolean;
}

const WARP_BYTES = 6 * 1024;
const MOST_WARP_ROWS = { up: 8, down: 32 };

const partsOf = ({ gate, up, down }: Parts, step: Step): Part[] =>
  step === "up" ? [gate, up] : [down];

/** The bytes that a warp's rows take, on average over the step's parts. */
function warpBytes(parts: readonly Part[], rows: number): number {
  return sum(parts.map(({ matrix }) => loadedBytes(rows * matrix.rowBytes))) / parts.length;
}

/** Eight warps, if they can write whole groups of the hidden layer, and so round them. */
export function warpsFor(expert: Parts): Tiling["warps"] {
  const wide = warpBytes(partsOf(expert, "up"), MOST_WARP_ROWS.up) <= WARP_BYTES;
  return { up: wide ? 8 : 4, down: 4 };
}

/** The step's parts share a block's warps, each of which takes as many rows as fit. */
export function tileStep(expert: Parts, step: Step, { tokens, exact, ...tiling }: Tiling) {
  const parts = partsOf(expert, step);
  const matrices = parts.map(({ matrix }) => matrix);
  const warps = tiling.warps[step] / parts.length;
  let warpRows = MOST_WARP_ROWS[step];
  while (warpRows > 1 && warpBytes(parts, warpRows) > WARP_BYTES) warpRows /= 2;
  const blockRows = warps * warpRows;
  const blocks = Math.ceil(matrices[0].rows / blockRows);
  const leastLanes = exact ? 1 : 32 / warpRows;

  // Shared memory has the rows, then an input for each format.
  const rooms = parts.map((part) => warps * warpBytes([part], warpRows));
  let sharedBytes = sum(rooms);
  const inputs = new Map<number, number>();
  const tiled = parts.map(({ matrix, offset = 0 }, i) => {
    const [rowsAt, inputAt] = [sum(rooms.slice(0, i)), inputs.get(matrix.format) ?? sharedBytes];
    if (inputAt === sharedBytes) sharedBytes += inputBytes(matrix, tokens);
    inputs.set(matrix.format, inputAt);
    return { matrix, offset, blocks, warpRows, leastLanes, rowsAt, inputAt };
  });
  return { tiled, blocks, blockRows, sharedBytes, reads: bytesOf(matrices) };
}

/** The two steps, and a TiledExpert whose hidden layer has room for so many routes. */
export function tileExpert(parts: Parts, tiling: Tiling, routes: number, scratch: Arena) {
  const [up, down] = [tileStep(parts, "up", tiling), tileStep(parts, "down", tiling)];
  const values = scratch.tensor(routes, parts.up.matrix.rows);
  const hidden = up.blockRows === GROUP ? withRoundedCopy(values, scratch) : floatsOnly(values);
  return { up, down, expert: { gate: up.tiled[0], up: up.tiled[1], down: down.tiled[0], hidden } };
}
