// The launches of hyper_window.cu.

import { blockFormat } from "@moraine/gguf";
import type { Arena } from "../../ops/memory.ts";
import { GROUP, MAX_STREAMS, MAX_WINDOW } from "../../ops/native.gen.ts";
import type { Matrix, Operations } from "../../ops/operations.ts";
import { sum } from "../../sizes.ts";
import { type Activations, roundedBytes } from "./activations.ts";
import type { KernelCall } from "./kernels.ts";
import { requireOnCuda } from "./limits.ts";
import {
  bytesOf,
  checkShared,
  isFloat,
  most,
  roomsBytes,
  rowRoom,
  SHARED_BYTES,
  STEP_COLUMNS,
} from "./tiling.ts";

/** With no more, two blocks fit a multiprocessor. */
const MOST_WARPS = Number(process.env.XW ?? 8);

/** Shared memory has the warps' rooms, the rounded inputs, then so many bytes of floats. */
function layOut(matrices: readonly Matrix[], columns: number, warps: number, floatBytes: number) {
  const rooms = { rowBytes: most(matrices, rowRoom), steps: 1 };
  const roundedAt = roomsBytes(warps, rooms);
  const floatsAt = roundedAt + (matrices.every(isFloat) ? 0 : roundedBytes(MAX_WINDOW, columns));
  return { rooms, roundedAt, floatsAt, bytes: floatsAt + floatBytes };
}

const buildFor = (matrices: readonly Matrix[]) =>
  matrices.every(({ type }) => type === "BF16") ? "_bf16" : "";

export function hyperMix(
  op: Operations["HyperMix"],
  out: Activations,
  scratch: Arena,
): KernelCall[] {
  const { tokens, streams, width, down, up, inject } = op;
  const readers = inject ? [down, inject] : [down];
  for (const { type } of readers) {
    requireOnCuda(width % Math.max(8, blockFormat(type).weights) === 0, `${type} across streams`);
  }
  // The number of warps fixes the order of the sums, so it does not depend on the tokens.
  let warps = Math.min(MOST_WARPS, Math.ceil(width / (isFloat(down) ? 32 : STEP_COLUMNS)));
  const downLayout = () => layOut(readers, width, warps, 64 * MAX_WINDOW * warps);
  while (warps > 1 && downLayout().bytes > SHARED_BYTES) warps--;
  const upLayout = layOut([up], up.columns, 2 * streams, 4 * tokens * (up.columns + 4));

  const args = {
    op,
    partials: scratch.tensor(tokens * streams, down.rows + MAX_STREAMS),
    inverses: scratch.tensor(tokens, streams),
    out,
  };
  return [
    {
      kernel: `hyper_window/hyper_down${buildFor(readers)}`,
      args: { ...args, ...downLayout() },
      grid: [sum(readers.map(({ rows }) => Math.ceil(rows / 16))) + tokens, streams],
      threads: 32 * warps,
      sharedBytes: checkShared(downLayout().bytes),
      reads: bytesOf(readers),
      part: "hyper: down",
    },
    {
      kernel: `hyper_window/hyper_up${buildFor([up])}`,
      args: { ...args, ...upLayout },
      grid: [Math.ceil(width / GROUP) + 1],
      threads: 64 * streams,
      sharedBytes: checkShared(upLayout.bytes),
      reads: bytesOf([up]),
      part: "hyper: up",
    },
  ];
}
