// How a decode window's matrix kernels deal rows out to threads, and the shared memory that takes.
// The threads to a row fix the order of its sum, so they depend on the matrix alone, never on the
// window or the card.

import { blockFormat, type TensorType } from "@moraine/gguf";
import { alignUp } from "../../ops/memory.ts";
import type { Matrix } from "../../ops/operations.ts";
import { sum } from "../../sizes.ts";
import { requireOnCuda } from "./limits.ts";
import { deviceBytes } from "./packing.ts";

/** What every supported card offers a block, less the kernels' own few kilobytes. */
export const SHARED_BYTES = 92 * 1024;
const WIDE_SLICES = new Set<TensorType>(["Q2_0", "Q2_K", "Q3_K", "Q6_K"]);

export const isFloat = ({ type }: Matrix): boolean => blockFormat(type).weights === 1;

export const bytesOf = (matrices: readonly Matrix[]): number => sum(matrices.map(deviceBytes));

export const most = <T>(items: readonly T[], of: (item: T) => number): number =>
  Math.max(...items.map(of));

/** Enough that each takes about `slices` slices of the row, and at least a chunk's slices. */
export function lanesFor(matrix: Matrix, slices: number, mostLanes = 32): number {
  const sliceWeights = isFloat(matrix) ? 8 : WIDE_SLICES.has(matrix.type) ? 64 : 32;
  const lanes = 2 ** Math.ceil(Math.log2(matrix.columns / sliceWeights / slices));
  const least = isFloat(matrix) ? 1 : Math.max(4, blockFormat(matrix.type).weights / sliceWeights);
  return Math.max(least, Math.min(lanes, mostLanes));
}

/** As in tile_loader.cuh. */
export const loadedBytes = (bytes: number): number => (bytes + 254) & ~127;

/** A StagedInput (staged_input.cuh). */
export function inputBytes(matrix: Matrix, tokens: number, columns = matrix.columns): number {
  if (isFloat(matrix)) return alignUp(4 * columns * tokens, 128);
  return Math.ceil(columns / 256) * (384 * tokens + 128);
}

export function checkShared(bytes: number): number {
  requireOnCuda(bytes <= SHARED_BYTES, "a matrix with rows this long");
  return bytes;
}

/**
 * A kernel is built for a few sizes of tile. This picks the smallest that takes all tokens, or else
 * the largest, among those whose shared memory fits.
 */
export function tokenTiles<Tile extends number>(
  tokens: number,
  sizes: readonly Tile[],
  bytes: (tile: number) => number,
) {
  const fitting = sizes.filter((size) => size === 1 || bytes(size) <= SHARED_BYTES);
  const tile = fitting.find((size) => size >= tokens) ?? fitting.at(-1)!;
  return { tile, tiles: Math.ceil(tokens / tile), sharedBytes: checkShared(bytes(tile)) };
}
