// The launches of a window's experts: routing.cu at both ends, and experts_window.cu between.

import type { Arena, Pointer } from "../../ops/memory.ts";
import type { Matrix, Operations } from "../../ops/operations.ts";
import { sum } from "../../plan/sizes.ts";
import { threadEach, type KernelCall } from "./kernels.ts";
import { requireRoutable } from "./limits.ts";
import { bytesOf, checkShared, inputBytes, isFloat, loadedBytes, most } from "./tiling.ts";

const WARPS = 4;
const TILE_BYTES = 24 * 1024;
const MOST_WARP_ROWS = { up: 8, down: 32 };

interface Part {
  readonly matrix: Matrix;
  readonly offset?: number;
}

/** Tells apart the layouts of staged_input.cuh. */
const layoutOf = (matrix: Matrix): string =>
  isFloat(matrix) ? "floats" : matrix.type === "Q2_0" ? "crossed runs" : "runs";

/** The parts share a block's warps, each of which takes as many rows as fit, up to `mostRows`. */
function tile(parts: readonly Part[], mostRows: number, exact: boolean) {
  const matrices = parts.map(({ matrix }) => matrix);
  const warps = WARPS / parts.length;
  const rooms = (rows: number): number[] =>
    matrices.map(({ rowBytes }) => warps * loadedBytes(rows * rowBytes));
  let warpRows = mostRows;
  while (warpRows > 1 && sum(rooms(warpRows)) > TILE_BYTES) warpRows /= 2;
  const blocks = Math.ceil(matrices[0].rows / (warps * warpRows));
  const leastLanes = exact ? 1 : 32 / warpRows;

  // Shared memory has the rows, then an input for each layout.
  let top = sum(rooms(warpRows));
  const inputs = new Map<string, number>();
  const tiled = parts.map(({ matrix, offset = 0 }, i) => {
    if (!inputs.has(layoutOf(matrix))) {
      inputs.set(layoutOf(matrix), top);
      top += inputBytes(matrix);
    }
    const [rowsAt, inputAt] = [sum(rooms(warpRows).slice(0, i)), inputs.get(layoutOf(matrix))];
    return { matrix, offset, blocks, warpRows, leastLanes, rowsAt, inputAt };
  });
  return { tiled, blocks, sharedBytes: checkShared(top), reads: bytesOf(matrices) };
}

/** Only a routed expert may run on the CPU, so only its sums must keep the exact order. */
function tileExpert({ gate, up, down }: Record<"gate" | "up" | "down", Part>, routed: boolean) {
  const steps = {
    up: tile([gate, up], MOST_WARP_ROWS.up, routed),
    down: tile([down], MOST_WARP_ROWS.down, routed),
  };
  const parts = { gate: steps.up.tiled[0], up: steps.up.tiled[1], down: steps.down.tiled[0] };
  return { ...steps, parts };
}

export function experts(
  op: Operations["Experts"],
  scratch: Arena,
  handOff: { handOff: object; plan: Pointer } | undefined,
): KernelCall[] {
  requireRoutable(op);
  const { tokens, used } = op;
  const kinds = [{ ...tileExpert(op.bank, true), count: used }];
  if (op.shared) {
    const { gate, up, down } = op.shared;
    const parts = { gate: { matrix: gate }, up: { matrix: up }, down: { matrix: down } };
    kinds.push({ ...tileExpert(parts, false), count: 1 });
  }
  const routes = tokens * sum(kinds.map(({ count }) => count));
  const hiddenStride = most(kinds, ({ parts }) => parts.up.matrix.rows);
  const args = {
    op,
    ...handOff,
    hidden: scratch.tensor(routes, hiddenStride),
    outputs: scratch.tensor(routes, op.x.width),
    routed: kinds[0].parts,
    shared: kinds.at(1)?.parts ?? null,
    hiddenStride,
  };
  const launch = { struct: "ExpertsWindowLaunch", args };
  const over = (step: "up" | "down"): KernelCall => ({
    kernel: `experts_window/experts_${step}`,
    ...launch,
    grid: [tokens * sum(kinds.map((kind) => kind.count * kind[step].blocks))],
    threads: 32 * WARPS,
    sharedBytes: most(kinds, (kind) => kind[step].sharedBytes),
    reads: sum(kinds.map((kind) => kind.count * kind[step].reads)), // if all tokens route alike
  });
  const { grid, threads } = threadEach(op.x.width);
  return [
    { kernel: "routing/route_window", ...launch, grid: [1], threads },
    over("up"),
    over("down"),
    { kernel: "routing/combine_window", ...launch, grid: [grid[0], tokens], threads },
  ];
}
