// The launches of hyper_bf16.cu.

import { GROUP, HYPER_WARPS, MAX_WINDOW, STRIP_ROWS, type Structs } from "../../ops/native.gen.ts";
import type { Operations } from "../../ops/operations.ts";
import type { Card } from "./card.ts";
import type { KernelCall } from "./kernels.ts";
import { bytesOf, SHARED_BYTES } from "./tiling.ts";

type HyperMix = Operations["HyperMix"];

/** These kernels' own arrays take up to 9 KB, which is 2 KB more than SHARED_BYTES leaves. */
const ROOM_BYTES = SHARED_BYTES - 2 * 1024;

/** PaddedRows. */
const bytesFor = (rows: number, columns: number): number => rows * (2 * columns + 16);

const upBytes = ({ streams, up }: HyperMix, tokens: number): number =>
  bytesFor(tokens + GROUP * streams, up.columns);

/** The answer is the same for any number of tokens, since the other kernels round differently. */
export function suitsBf16(op: HyperMix): boolean {
  const { down, up, inject, width, streams } = op;
  return (
    [down, up, inject ?? down].every(({ type }) => type === "BF16") &&
    [width, up.columns].every((columns) => columns % GROUP === 0) &&
    Math.max(bytesFor(MAX_WINDOW + streams, width), upBytes(op, MAX_WINDOW)) <= ROOM_BYTES
  );
}

/** As few as give every multiprocessor the same number of blocks, and as fit. */
function downRows({ down, streams, tokens, width }: HyperMix, card: Card): number {
  const fitting = Math.min(STRIP_ROWS, Math.floor(ROOM_BYTES / bytesFor(1, width)) - tokens);
  for (let blocks = card.multiprocessors; ; blocks += card.multiprocessors) {
    const groups = Math.floor(blocks / streams) - 1;
    if (groups * fitting >= down.rows) return Math.ceil(down.rows / groups);
  }
}

export function bf16Launches(
  op: HyperMix,
  buffers: Omit<Structs["HyperWindowLaunch"], "downRows" | "upLanes">,
  card: Card,
): KernelCall[] {
  const { tokens, streams, width, down, up, inject } = op;
  const [rows, readers] = [downRows(op, card), inject ? [down, inject] : [down]];
  const args = { ...buffers, downRows: rows, upLanes: 0 };
  const tile = tokens === 1 ? 1 : tokens <= 4 ? 4 : 8;
  // A warp for each token's output, and if they are few a thread for each entry to stage.
  const staging = Math.min(16, Math.ceil((down.rows + streams) / 32));
  return [
    {
      kernel: `hyper_bf16/hyper_down_${tile}`,
      args,
      grid: [Math.ceil(down.rows / rows) + 1, streams],
      threads: 32 * HYPER_WARPS,
      sharedBytes: bytesFor(tokens + Math.max(rows, inject?.rows ?? 0), width),
      reads: bytesOf(readers),
    },
    {
      kernel: `hyper_bf16/hyper_up_${tile}`,
      args,
      grid: [width / GROUP],
      threads: 32 * Math.max(2 * streams, tokens, staging),
      sharedBytes: upBytes(op, tokens),
      reads: bytesOf([up]),
    },
  ];
}
