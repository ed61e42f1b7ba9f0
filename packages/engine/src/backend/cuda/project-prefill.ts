// A prompt's dense products: floats in BF16 by gemm.cu, and block formats in integers by
// project_prefill.cu.

import { alignUp, type Arena, type Pointer, type Tensor } from "../../ops/memory.ts";
import { GEMM_BYTES, TILE_BYTES, TILE_SIDE } from "../../ops/native.gen.ts";
import type { Matrix, Operations, Residual } from "../../ops/operations.ts";
import { sum } from "../../sizes.ts";
import { type Activations, floatsOnly, inputFor } from "./activations.ts";
import type { Card } from "./card.ts";
import { type KernelCall, threadEach } from "./kernels.ts";
import { isPacked } from "./packing.ts";
import { project } from "./project.ts";
import { isFloat } from "./tiling.ts";

/** A larger matrix, which only a head is, is not worth a BF16 copy. */
const MOST_CONVERTED_WEIGHTS = 2 ** 27;
/** Matrices with fewer rows would leave a tile all but empty, so a window's kernel takes them. */
const LEAST_TILED_ROWS = 32;
/** The tiles of tokens that project_prefill.cu multiplies with all rows before it goes on. */
const BAND_TILES = 8;

export const TILE_LAUNCH = { threads: TILE_SIDE, sharedBytes: TILE_BYTES };
export const GEMM_LAUNCH = { threads: TILE_SIDE, sharedBytes: GEMM_BYTES };

const rowTiles = (matrices: readonly Matrix[]): number =>
  sum(matrices.map(({ rows }) => Math.ceil(rows / TILE_SIDE)));

/** A matrix in BF16: itself, or a copy in scratch with the launch that makes it. */
export function inBf16(stored: Matrix, scratch: Arena): { matrix: Matrix; calls: KernelCall[] } {
  if (stored.type === "BF16") return { matrix: stored, calls: [] };
  const out = scratch.reserve(2 * stored.rows * stored.columns);
  const shape = threadEach(stored.rows * Math.ceil(stored.columns / 64));
  return {
    matrix: { ...stored, data: out },
    calls: [{ kernel: "convert/weights_to_bf16", args: { matrix: stored, out }, ...shape }],
  };
}

/**
 * outs = matrices · x, for an x in BF16. With several `parts`, each out has the sums over each part
 * of the columns in turn.
 */
export function gemm(
  x: Pointer,
  stored: readonly Matrix[],
  outs: readonly Tensor[],
  scratch: Arena,
  parts = 1,
): KernelCall[] {
  const tokens = outs[0].rows / parts;
  const converted = stored.map((matrix) => inBf16(matrix, scratch));
  const rows = sum(stored.map((matrix) => alignUp(matrix.rows, 8)));
  return [
    ...converted.flatMap(({ calls }) => calls),
    {
      kernel: "gemm/gemm",
      args: { x, matrices: converted.map(({ matrix }) => matrix), outs, tokens },
      grid: [Math.ceil(rows / TILE_SIDE), Math.ceil(tokens / TILE_SIDE), parts],
      ...GEMM_LAUNCH,
    },
  ];
}

function only(
  op: Operations["Project"],
  wanted: (matrix: Matrix) => boolean,
): Operations["Project"] {
  const [matrices, outs] = [
    op.matrices.filter(wanted),
    op.outs.filter((_, i) => wanted(op.matrices[i])),
  ];
  return { ...op, matrices, outs, count: matrices.length };
}

function projectInBf16(op: Operations["Project"], scratch: Arena, card: Card): KernelCall[] {
  const { x } = op;
  const isSmall = ({ rows, columns }: Matrix) => rows * columns <= MOST_CONVERTED_WEIGHTS;
  const fillsTiles = op.matrices.some((one) => isSmall(one) && one.rows >= LEAST_TILED_ROWS);
  const isTiled = (matrix: Matrix) => fillsTiles && isSmall(matrix);
  const [untiled, { matrices, outs }] = [only(op, (one) => !isTiled(one)), only(op, isTiled)];
  const calls = untiled.count > 0 ? project(untiled, floatsOnly(x), card) : [];
  if (matrices.length === 0) return calls;
  const out = scratch.reserve(2 * x.rows * x.width);
  const matrix = { data: x, format: 0, rows: x.rows, columns: x.width, rowBytes: 4 * x.width };
  const shape = threadEach((x.rows * x.width) / 8);
  return [
    ...calls,
    { kernel: "convert/floats_to_bf16", args: { matrix, out }, ...shape },
    ...gemm(out, matrices, outs, scratch),
  ];
}

function projectInIntegers(
  op: Operations["Project"],
  input: Activations,
  scratch: Arena,
  residual: Residual | null,
): KernelCall[] {
  const { x, rounding } = inputFor(op.matrices, input, scratch);
  const tiles = Math.ceil(op.tokens / TILE_SIDE);
  const bands = Math.ceil(tiles / BAND_TILES);
  const launches = (["packed", "stored"] as const).flatMap((order): KernelCall[] => {
    const own = only(op, (matrix) => isPacked(matrix) === (order === "packed"));
    const grid = [Math.ceil(tiles / bands), rowTiles(own.matrices), bands] as const;
    const args = { op: own, x, residual };
    return own.count > 0
      ? [{ kernel: `project_prefill/project_${order}`, args, grid, ...TILE_LAUNCH }]
      : [];
  });
  return [...rounding, ...launches];
}

export function projectPrompt(
  input: Activations,
  matrices: readonly Matrix[],
  outs: readonly Tensor[],
  scratch: Arena,
  card: Card,
): KernelCall[] {
  const op = { x: input.values, matrices, outs, count: outs.length, tokens: input.values.rows };
  const blocks = only(op, (matrix) => !isFloat(matrix));
  const rest = only(op, isFloat);
  return [
    ...(blocks.count > 0 ? projectInIntegers(blocks, input, scratch, null) : []),
    ...projectInBf16(rest, scratch, card),
  ];
}

export function projectAndAdd(
  op: Operations["ProjectAdd"],
  scratch: Arena,
  card: Card,
): KernelCall[] {
  const { x, matrix, residual, tokens } = op;
  const product = { x, matrices: [matrix], outs: [], count: 1, tokens };
  if (!isFloat(matrix)) return projectInIntegers(product, floatsOnly(x), scratch, residual);
  const y = scratch.tensor(tokens, matrix.rows);
  return [
    ...projectInBf16({ ...product, outs: [y] }, scratch, card),
    {
      kernel: "rows/add_rows",
      args: { y, residual, width: y.width },
      grid: [tokens],
      threads: 256,
    },
  ];
}
