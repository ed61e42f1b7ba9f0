// The launches of hyper_window.cu and hyper_bf16.cu.

import { blockFormat } from "@moraine/gguf";
import type { Arena } from "../../ops/memory.ts";
import { GROUP, MAX_STREAMS, MAX_WINDOW } from "../../ops/native.gen.ts";
import type { Operations } from "../../ops/operations.ts";
import { sum } from "../../sizes.ts";
import type { Activations } from "./activations.ts";
import type { Card } from "./card.ts";
import { bf16Launches, suitsBf16 } from "./hyper-bf16.ts";
import type { KernelCall } from "./kernels.ts";
import { requireOnCuda } from "./limits.ts";
import {
  bytesOf,
  inputBytes,
  lanesFor,
  loadedBytes,
  most,
  SHARED_BYTES,
  tokenTiles,
} from "./tiling.ts";

type HyperMix = Operations["HyperMix"];

const DOWN_WARPS = 12;
const UP_WARPS = 16;
const TILES = [1, 4] as const;

function tileDown({ tokens, streams, width, down, inject }: HyperMix) {
  const readers = inject ? [down, inject] : [down];
  for (const { type } of readers) {
    requireOnCuda(width % Math.max(8, blockFormat(type).weights) === 0, `${type} across streams`);
  }
  let rows = DOWN_WARPS;
  const bytes = (tile: number): number =>
    most(readers, (matrix) => {
      const weights = Math.min(rows, matrix.rows) * loadedBytes(matrix.rowBytes / streams);
      return inputBytes(matrix, tile, width) + weights;
    });
  while (rows > 1 && bytes(1) > SHARED_BYTES) rows--;
  const { tile, tiles, sharedBytes } = tokenTiles(tokens, TILES, bytes);
  const groups = sum(readers.map((matrix) => Math.ceil(matrix.rows / rows)));
  const grid = [tile + groups, tiles, streams] as const;
  return {
    tile,
    rows,
    shape: { grid, threads: 32 * DOWN_WARPS, sharedBytes, reads: bytesOf(readers) },
  };
}

function tileUp({ tokens, streams, width, up }: HyperMix) {
  let lanes = Math.max(4, lanesFor(up, 3, 4));
  const bytes = (tile: number): number =>
    inputBytes(up, tile) + UP_WARPS * loadedBytes((32 / lanes) * up.rowBytes);
  while (lanes < 32 && bytes(1) > SHARED_BYTES) lanes *= 2;
  const { tile, tiles, sharedBytes } = tokenTiles(tokens, TILES, bytes);
  const entries = Math.floor(UP_WARPS / streams) * (32 / lanes);
  const grid = [1 + Math.ceil(width / entries), tiles] as const;
  const shape = { grid, threads: 32 * UP_WARPS, sharedBytes, reads: bytesOf([up]) };
  return { tile, lanes, entries, shape };
}

/** Whether its blocks write whole groups of `out`, and so can round them. */
export const writesGroups = (op: HyperMix): boolean =>
  suitsBf16(op) || tileUp(op).entries % GROUP === 0;

export function hyperMix(op: HyperMix, out: Activations, scratch: Arena, card: Card): KernelCall[] {
  const buffers = {
    op,
    partials: scratch.tensor(MAX_WINDOW * MAX_STREAMS, op.down.rows + (op.inject?.rows ?? 0)),
    inverses: scratch.tensor(MAX_WINDOW, MAX_STREAMS),
    out,
  };
  if (suitsBf16(op)) return bf16Launches(op, buffers, card);
  const [down, up] = [tileDown(op), tileUp(op)];
  const args = { ...buffers, downRows: down.rows, upLanes: up.lanes };
  return [
    { kernel: `hyper_window/hyper_down_${down.tile}`, args, ...down.shape },
    { kernel: `hyper_window/hyper_up_${up.tile}`, args, ...up.shape },
  ];
}
