// The launches of project.cu.

import type { Arena } from "../../ops/memory.ts";
import { MAX_WINDOW, PROJECT_WARPS } from "../../ops/native.gen.ts";
import type { Matrix, Operations, Residual } from "../../ops/operations.ts";
import { type Activations, inputFor } from "./activations.ts";
import type { KernelCall } from "./kernels.ts";
import { bytesOf, isFloat, most, roomsBytes, rowRoom, STEP_COLUMNS } from "./tiling.ts";

/** About as many warps as keep a card busy. */
const ENOUGH_WARPS = Number(process.env.XE ?? 1200);
/** With no more than this, two blocks fit a multiprocessor of any card. */
const HALF_SHARED_BYTES = 45 * 1024;

/** The warps to a tile fix the order of its sums, so they depend on the matrix alone. */
function tile(matrix: Matrix) {
  const tiles = Math.ceil(matrix.rows / 16);
  const mostParts = isFloat(matrix) ? Infinity : Math.ceil(matrix.columns / STEP_COLUMNS);
  let parts = 1;
  while (tiles * parts < ENOUGH_WARPS && 2 * parts <= Math.min(mostParts, PROJECT_WARPS))
    parts *= 2;
  const rowBytes = rowRoom(matrix);
  const steps = roomsBytes(PROJECT_WARPS, { rowBytes, steps: 2 }) <= HALF_SHARED_BYTES ? 2 : 1;
  const blocks = Math.ceil((tiles * parts) / PROJECT_WARPS);
  return { partBits: Math.log2(parts), rooms: { rowBytes, steps }, blocks };
}

export function project(
  given: Operations["Project"],
  input: Activations,
  scratch: Arena,
  residual: Residual | null = null,
): KernelCall[] {
  const { x, rounding } = inputFor(given.matrices, input, scratch);
  // The small matrices start first, since they have few warps for long rows.
  const order = [...given.matrices.keys()].sort(
    (a, b) => (given.matrices[a].rows - given.matrices[b].rows) * Number(process.env.XO ?? 1),
  );
  const matrices = order.map((i) => given.matrices[i]);
  const op = { ...given, matrices, outs: order.flatMap((i) => given.outs[i] ?? []) };
  let blocks = 0;
  const tilings = matrices.map((matrix) => {
    const tiling = tile(matrix);
    return { ...tiling, firstBlock: (blocks += tiling.blocks) - tiling.blocks };
  });
  return [
    ...rounding,
    {
      kernel: `project/project_${op.tokens <= 2 ? 2 : op.tokens <= 4 ? 4 : 8}`,
      args: { op, tilings, residual, x },
      grid: [blocks, Math.ceil(op.tokens / MAX_WINDOW)],
      threads: 32 * PROJECT_WARPS,
      sharedBytes: most(tilings, ({ rooms }) => roomsBytes(PROJECT_WARPS, rooms)),
      reads: bytesOf(matrices),
      part: `dense: ${given.matrices[0].role}`,
    },
  ];
}
