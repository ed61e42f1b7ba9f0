// The launches of a decode window's matrix kernels: how rows are dealt out to threads, and how much
// shared memory that takes. The threads to a row fix the order of its sum, so they depend on the
// matrix alone, never on the window or the card.

import { blockFormat, type TensorType } from "@moraine/gguf";
import type { Arena, Pointer } from "../../ops/memory.ts";
import type { Matrix, Operations, Residual } from "../../ops/operations.ts";
import { sum } from "../../plan/sizes.ts";
import type { KernelCall } from "./kernels.ts";
import { requireOnCuda, requireRoutable } from "./limits.ts";

const THREADS = 256;
/** What every supported card offers a block, less the kernels' own few kilobytes. */
const SHARED_BYTES = 94 * 1024;
const PROJECT_SHARED_BYTES = 98 * 1024;
const BLOCKS_PER_MULTIPROCESSOR = 3;
const STREAMED_TILE_BYTES = 44 * 1024;
const WIDE_SLICES = new Set<TensorType>(["Q2_0", "Q2_K", "Q3_K", "Q6_K"]);

const isFloat = ({ type }: Matrix): boolean => blockFormat(type).weights === 1;

const bytesOf = (matrices: readonly Matrix[]): number =>
  sum(matrices.map(({ rows, rowBytes }) => rows * rowBytes));

/** Enough that each takes about `slices` slices of the row, and at least a block's slices. */
function lanesFor(matrix: Matrix, slices: number, mostLanes = 32): number {
  const sliceWeights = isFloat(matrix) ? 8 : WIDE_SLICES.has(matrix.type) ? 64 : 32;
  const lanes = 2 ** Math.ceil(Math.log2(matrix.columns / sliceWeights / slices));
  return Math.max(1, blockFormat(matrix.type).weights / sliceWeights, Math.min(lanes, mostLanes));
}

/** The `loadedBytes` of tile_loader.cuh. */
const copied = (bytes: number): number => (bytes + 31) & ~15;

/** One token of a StagedInput (row_dot.cuh). */
function inputBytes(matrix: Matrix, columns = matrix.columns): number {
  const runs = columns / 16;
  return isFloat(matrix) ? 4 * columns : 24 * ((runs + (runs >> 3) + 1) & ~1);
}

function checkShared(bytes: number): number {
  requireOnCuda(bytes <= SHARED_BYTES, "a matrix with rows this long");
  return bytes;
}

/** A kernel takes 4 tokens at a time if their shared memory fits, or else 1. */
function tokenTiles(tokens: number, bytes: (tile: number) => number) {
  const tile = tokens > 1 && bytes(4) <= SHARED_BYTES ? 4 : 1;
  return { tile, tiles: Math.ceil(tokens / tile), sharedBytes: checkShared(bytes(tile)) };
}

const most = <T>(items: readonly T[], of: (item: T, index: number) => number): number =>
  Math.max(...items.map(of));

export function project(
  op: Operations["Project"],
  multiprocessors: number,
  residual: Residual | null = null,
): KernelCall {
  const { matrices } = op;
  const { tile } = tokenTiles(op.tokens, (tile) =>
    most(matrices, (matrix) => tile * inputBytes(matrix) + copied(tile * matrix.rowBytes) + 48),
  );
  // A few blocks to a multiprocessor, if they can hold it all: then it all loads early. Otherwise
  // smaller tiles let some blocks load while others multiply.
  const allRows = sum(matrices.map(({ rows }) => rows));
  const share = allRows / (BLOCKS_PER_MULTIPROCESSOR * multiprocessors);
  let blocks = 0;
  const tilings = matrices.map((matrix) => {
    const lanes = lanesFor(matrix, 5);
    const passRows = THREADS / lanes;
    const inPasses = (rows: number) => Math.max(1, Math.round(rows / passRows)) * passRows;
    const fitting = (PROJECT_SHARED_BYTES - tile * inputBytes(matrix) - 32) / matrix.rowBytes;
    const blockRows =
      inPasses(share) <= fitting
        ? inPasses(share)
        : Math.min(inPasses(STREAMED_TILE_BYTES / matrix.rowBytes), Math.floor(fitting));
    const firstBlock = blocks;
    blocks += Math.ceil(matrix.rows / blockRows);
    const bytes = tile * inputBytes(matrix) + copied(blockRows * matrix.rowBytes);
    return { lanes, blockRows, firstBlock, bytes };
  });
  return {
    kernel: `project/project_${tile}`,
    struct: "ProjectLaunch",
    args: { op, tilings, residual },
    grid: [blocks],
    threads: THREADS,
    sharedBytes: most(tilings, ({ bytes }) => bytes),
    reads: bytesOf(matrices),
  };
}

export function hyperMix(op: Operations["HyperMix"], scratch: Arena): KernelCall[] {
  const { tokens, streams, width, down, up, inject } = op;
  const readers = inject ? [down, inject] : [down];
  for (const { type } of readers) {
    requireOnCuda(width % Math.max(8, blockFormat(type).weights) === 0, `${type} across streams`);
  }
  const upLanes = lanesFor(up, 3, 4);
  const args = {
    op,
    partials: scratch.tensor(tokens * streams, down.rows + (inject?.rows ?? 0)),
    inverses: scratch.tensor(tokens, streams),
    upLanes,
  };
  const launch = { struct: "HyperWindowLaunch", args, threads: THREADS };
  const downRows = THREADS / 32;
  const first = tokenTiles(tokens, (tile) =>
    most(readers, (m) => tile * inputBytes(m, width) + downRows * copied(m.rowBytes / streams)),
  );
  const rowGroups = sum(readers.map(({ rows }) => Math.ceil(rows / downRows)));
  const entries = Math.floor(THREADS / upLanes / streams);
  const second = tokenTiles(
    tokens,
    (tile) => tile * (4 * down.rows + inputBytes(up)) + streams * copied(entries * up.rowBytes),
  );
  return [
    {
      kernel: `hyper_window/hyper_down_${first.tile}`,
      ...launch,
      grid: [rowGroups + 1, first.tiles, streams],
      sharedBytes: first.sharedBytes,
      reads: bytesOf(readers),
    },
    {
      kernel: `hyper_window/hyper_up_${second.tile}`,
      ...launch,
      grid: [Math.ceil(width / entries), second.tiles],
      sharedBytes: second.sharedBytes,
      reads: bytesOf([up]),
    },
  ];
}

const TILE_BYTES = 24 * 1024;

/** A block's rows of these matrices: as many as fit, up to `mostRows`, starting on 16 bytes. */
function expertTile(matrices: readonly Matrix[], mostRows: number) {
  const bytesOfRow = sum(matrices.map(({ rowBytes }) => rowBytes));
  const aligned = (rows: number) => matrices.every(({ rowBytes }) => (rows * rowBytes) % 16 === 0);
  let rows = mostRows;
  while (rows > 1 && rows * bytesOfRow > TILE_BYTES && aligned(rows / 2)) rows /= 2;
  const [first] = matrices;
  const mixed = matrices.some((matrix) => isFloat(matrix) !== isFloat(first));
  requireOnCuda(!mixed, "an expert with only one of gate and up quantised");
  const bytes = checkShared(rows * bytesOfRow + inputBytes(first));
  return { rows, tiles: Math.ceil(first.rows / rows), bytes, reads: bytesOf(matrices) };
}

export function experts(
  op: Operations["Experts"],
  scratch: Arena,
  handOff: { handOff: object; plan: Pointer } | undefined,
): KernelCall[] {
  requireRoutable(op);
  const { tokens, bank } = op;
  const routed = { gate: bank.gate.matrix, up: bank.up.matrix, down: bank.down.matrix };
  const kinds = op.shared ? [routed, op.shared] : [routed];
  const ups = kinds.map(({ gate, up }) => expertTile([gate, up], 16));
  const downs = kinds.map(({ down }) => expertTile([down], 32));
  const tilings = kinds.map((_, i) => ({ upRows: ups[i].rows, downRows: downs[i].rows }));
  const routes = tokens * (op.used + kinds.length - 1);
  const hiddenStride = Math.max(...kinds.map(({ gate }) => gate.rows));
  const args = {
    op,
    ...handOff,
    hidden: scratch.tensor(routes, hiddenStride),
    outputs: scratch.tensor(routes, op.x.width),
    routed: tilings[0],
    shared: tilings[1] ?? null,
    hiddenStride,
  };
  const launch = { struct: "ExpertsWindowLaunch", args };
  const over = (tiles: typeof ups) => ({
    grid: [most(tiles, (tile) => tile.tiles), routes] as const,
    threads: 128,
    sharedBytes: most(tiles, (tile) => tile.bytes),
    reads: op.used * tiles[0].reads + (tiles[1]?.reads ?? 0), // if all tokens route alike
  });
  const entries = [Math.ceil(op.x.width / THREADS), tokens] as const;
  return [
    { kernel: "routing/route_window", ...launch, grid: [1], threads: THREADS },
    { kernel: "experts_window/experts_up", ...launch, ...over(ups) },
    { kernel: "experts_window/experts_down", ...launch, ...over(downs) },
    { kernel: "routing/combine_window", ...launch, grid: entries, threads: THREADS },
  ];
}
