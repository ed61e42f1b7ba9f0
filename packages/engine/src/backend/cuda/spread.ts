// A kernel that starts beside another often gets two blocks on some multiprocessors and none on
// others. Asking for half of the shared memory prevents that.

import type { Card } from "./card.ts";
import type { KernelCall } from "./kernels.ts";

/** What the kernels declare themselves, and what the card keeps for each block. */
const RESERVE_BYTES = 24 * 1024;

/**
 * Pads the shared memory of kernels that have about one block for each multiprocessor, if the
 * kernels before and after fit in the rest.
 */
export function spreadOut(calls: readonly KernelCall[], card: Card): KernelCall[] {
  const half = card.sharedBytesPerBlock >> 1;
  const bytesOf = (call?: KernelCall): number => call?.sharedBytes ?? 0;
  const spread: KernelCall[] = [];
  for (const [i, call] of calls.entries()) {
    const blocks = call.grid.reduce<number>((product, side) => product * (side ?? 1), 1);
    const fills = blocks > card.multiprocessors / 2 && blocks <= card.multiprocessors;
    const fits = Math.max(bytesOf(spread.at(-1)), bytesOf(calls[i + 1])) + RESERVE_BYTES <= half;
    spread.push(fills && fits ? { ...call, sharedBytes: Math.max(bytesOf(call), half) } : call);
  }
  return spread;
}
