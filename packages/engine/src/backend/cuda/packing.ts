// Which dense matrices a GPU keeps in the order of native/cuda/packing.h, and how they get there.

import { rowBytes } from "@moraine/gguf";
import type { Pointer } from "../../ops/memory.ts";
import { STRIP_COLUMNS, STRIP_ROWS } from "../../ops/native.gen.ts";
import type { Matrix } from "../../ops/operations.ts";
import { addon } from "../addon.ts";
import type { KernelCall } from "./kernels.ts";

/** A longer row leaves a window's input no room in shared memory. */
const MOST_COLUMNS = 28 * 1024;

export const tileBytesOf = ({ format }: Matrix): number => addon().packedBytes[format];

export function isPacked(matrix: Matrix): boolean {
  const { isProjection = false, columns } = matrix;
  const fits = columns % STRIP_COLUMNS === 0 && columns <= MOST_COLUMNS;
  return isProjection && fits && tileBytesOf(matrix) > 0;
}

export const tileGrid = ({ rows, columns }: Matrix) => ({
  strips: Math.ceil(rows / STRIP_ROWS),
  tiles: columns / STRIP_COLUMNS,
});

/** What it takes on a GPU. */
export function deviceBytes(matrix: Matrix): number {
  if (!isPacked(matrix)) return matrix.rows * rowBytes(matrix.type, matrix.columns);
  const { strips, tiles } = tileGrid(matrix);
  return strips * tiles * tileBytesOf(matrix);
}

/** `matrix` is in VRAM, as the file has it. */
export function packInto(out: Pointer, matrix: Matrix): KernelCall {
  const { strips, tiles } = tileGrid(matrix);
  return { kernel: "pack/pack", args: { matrix, out }, grid: [strips * tiles], threads: 32 };
}
