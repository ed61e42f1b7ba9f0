// What the lowerings of matrix products share: formats' kinds, and shared memory.

import { blockFormat, rowBytes } from "@moraine/gguf";
import { alignUp } from "../../ops/memory.ts";
import type { Matrix } from "../../ops/operations.ts";
import { sum } from "../../sizes.ts";
import { requireOnCuda } from "./limits.ts";

/** What every supported card offers a block, less the kernels' own few kilobytes. */
export const SHARED_BYTES = 90 * 1024;
/** The columns that a warp of warp_product.cuh takes at a time, in a block format. */
export const STEP_COLUMNS = 256;

export const isFloat = ({ type }: Matrix): boolean => blockFormat(type).weights === 1;

export const bytesOf = (matrices: readonly Matrix[]): number =>
  sum(matrices.map(({ type, rows, columns }) => rows * rowBytes(type, columns)));

export const most = <T>(items: readonly T[], of: (item: T) => number): number =>
  Math.max(...items.map(of));

/** The shared memory for one row's step, at any skew. An odd number of pieces spreads the banks. */
export function rowRoom(matrix: Matrix): number {
  if (isFloat(matrix)) return 0;
  const { bytes } = blockFormat(matrix.type);
  const mostSkew = 15 & -(bytes & -bytes);
  return alignUp(rowBytes(matrix.type, STEP_COLUMNS) + mostSkew, 16) | 16;
}

/** For the rooms of so many warps. A decoder may read one word past the last. */
export const roomsBytes = (warps: number, rooms: { rowBytes: number; steps: number }): number =>
  16 * warps * rooms.steps * rooms.rowBytes + 16;

export function checkShared(bytes: number): number {
  requireOnCuda(bytes <= SHARED_BYTES, "a matrix with rows this long");
  return bytes;
}
