// Divides the VRAM that is left between expert slots and prefill, and chooses what RAM holds.

import { cacheFootprint, type CacheShape } from "@moraine/expert-cache";
import type { RuntimeOptions } from "../options.ts";
import { gib, GIB } from "./sizes.ts";

/** The part of the slots that prefill may borrow. Without a mirror, a loan needs RAM as well. */
const LENDABLE = { mirror: 0.6, resident: 0.25, budget: 0.25 };

/** A chunk length, and the scratch memory that it takes. */
export interface PrefillChoice {
  readonly chunk: number;
  readonly bytes: number;
}

export interface Shares {
  readonly cache: CacheShape;
  readonly prefill: PrefillChoice & { readonly borrowed: boolean };
}

/**
 * Shares out VRAM between slots and prefill, for one mode. `choices` run from the longest chunk
 * down, and are worked out only when asked for. Undefined if `room` is too small.
 */
export function shareRoom(
  shape: Omit<CacheShape, "slots">,
  room: number,
  choices: readonly (() => PrefillChoice)[],
  askedSlots: number | undefined,
): Shares | undefined {
  const slotBytes = (slots: number) => cacheFootprint({ ...shape, slots }).deviceBytes;
  const slotsIn = (bytes: number): number => {
    if (askedSlots !== undefined) return Math.min(askedSlots, shape.sizes.length);
    let [fits, tooMany] = [1, shape.sizes.length + 1];
    while (tooMany - fits > 1) {
      const middle = (fits + tooMany) >> 1;
      if (slotBytes(middle) <= bytes) fits = middle;
      else tooMany = middle;
    }
    return fits;
  };
  let slots = slotsIn(room);
  const left = room - slotBytes(slots);
  if (left < 0) return undefined;
  for (const choose of choices) {
    const choice = choose();
    const lendable = choice.bytes <= LENDABLE[shape.mode] * slotBytes(slots);
    // The CPU has no budget to save, and borrows so that loans are exercised there too.
    if (choice.bytes <= left && !(lendable && room === Infinity)) {
      return { cache: { ...shape, slots }, prefill: { ...choice, borrowed: false } };
    }
    if (lendable) {
      const cache = { ...shape, slots, maxLoanBytes: choice.bytes };
      return { cache, prefill: { ...choice, borrowed: true } };
    }
  }
  const smallest = choices.at(-1)!();
  slots = slotsIn(room - smallest.bytes);
  if (slotBytes(slots) + smallest.bytes > room) return undefined;
  return { cache: { ...shape, slots }, prefill: { ...smallest, borrowed: false } };
}

/** The mode that was asked for, or else the first whose experts fit in `ram`. */
export function placeExperts(
  share: (mode: Pick<CacheShape, "mode" | "budgetBytes">) => Shares | undefined,
  options: RuntimeOptions,
  ram: number,
  notes: string[],
): Shares | undefined {
  const ramOf = (shares: Shares | undefined): number =>
    shares ? cacheFootprint(shares.cache).hostBytes : 0;
  if (options.residentBudgetGib !== undefined) {
    return share({ mode: "budget", budgetBytes: options.residentBudgetGib * GIB });
  }
  const resident = share({ mode: "resident" });
  if (options.residentExperts) return resident;
  const mirror = share({ mode: "mirror" });
  // With a slot for every expert and no loans, nothing is ever evicted, so no copy is needed.
  if (mirror && mirror.cache.slots === mirror.cache.sizes.length && !mirror.prefill.borrowed) {
    return resident;
  }
  if (ramOf(mirror) <= ram) return mirror;
  const shortage = `All experts need ${gib(ramOf(mirror))} of RAM and ${gib(ram)} can be spared`;
  if (ramOf(resident) <= ram) {
    notes.push(`${shortage}, so RAM holds only those that are not in VRAM.`);
    return resident;
  }
  notes.push(`${shortage}, so some are read from the file as they are needed.`);
  return share({ mode: "budget", budgetBytes: ram });
}
