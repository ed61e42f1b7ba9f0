// Lays out the device memory that is left after the weights, and chooses what RAM holds.

import { cacheFootprint, type CacheShape } from "@moraine/expert-cache";
import { alignUp } from "../ops/memory.ts";
import type { RuntimeOptions } from "../options.ts";
import type { PrefillShapes } from "../passes/prefill-shapes.ts";
import { gib, GIB } from "../sizes.ts";
import type { RoomLayout } from "../supply/room.ts";

/** The part of the slots that prefill may borrow. In resident mode, a loan needs RAM as well. */
const LENDABLE = { mirror: 0.85, resident: 0.25, budget: 0.85 };
/** For chunks of this length, prefill may borrow as much in any mode. */
const USABLE_CHUNK = 2048;

/** What shares the room. */
export interface Demand {
  /** Of each expert. Empty without a cache. */
  readonly sizes: readonly number[];
  readonly askedSlots: number | undefined;
  /** Of a full context. */
  readonly keyBytes: number;
  readonly stateBytes: number;
  readonly parallel: number;
  readonly shapes: PrefillShapes;
  /** The scratch memory that the largest picture would like. */
  readonly pictureBytes: number;
}

export interface Shares {
  readonly room: RoomLayout;
  readonly cache?: CacheShape;
  /** Whether an expert is ever without a slot. */
  readonly canMiss: boolean;
}

type Mode = Pick<CacheShape, "mode" | "budgetBytes">;

const slotBytesOf = (sizes: readonly number[], slots: number): number =>
  slots > 0 ? cacheFootprint({ sizes, slots, mode: "mirror" }).deviceBytes : 0;

/** The least that the room can be. Slots give way to all else, but those that were asked for exist. */
export function leastRoom({
  sizes,
  askedSlots,
  keyBytes,
  stateBytes,
  parallel,
  shapes,
}: Demand): number {
  const others = keyBytes + parallel * stateBytes + shapes.chunkBytes(shapes.chunkIn(0));
  const slots = Math.min(askedSlots ?? 1, sizes.length);
  return Math.max(others, stateBytes + alignUp(slotBytesOf(sizes, slots), 256));
}

function slotsIn({ sizes, askedSlots }: Demand, bytes: number): number {
  if (askedSlots !== undefined || sizes.length === 0)
    return Math.min(askedSlots ?? 0, sizes.length);
  let [fits, tooMany] = [1, sizes.length + 1];
  while (tooMany - fits > 1) {
    const middle = (fits + tooMany) >> 1;
    if (slotBytesOf(sizes, middle) <= bytes) fits = middle;
    else tooMany = middle;
  }
  return fits;
}

/** Gives each mode its shares of `available` bytes, which must be `leastRoom` or more. */
export function shareRoom(demand: Demand, available: number): (mode: Mode) => Shares {
  const { sizes, keyBytes, stateBytes, parallel, shapes, pictureBytes } = demand;
  const slots = slotsIn(demand, available - stateBytes - 256);
  const slotBytes = slotBytesOf(sizes, slots);
  const states = parallel * stateBytes;
  const longest = Math.max(shapes.chunkBytes(shapes.chunks[0]), pictureBytes);
  const wanted = keyBytes + alignUp(slotBytes, 256) + longest + states;
  const bytes = Math.min(wanted, Math.floor(available / 256) * 256);
  // What the slots leave goes to the first state, to prefill, to the other states and to the KV cache.
  const spare = bytes - alignUp(slotBytes, 256);
  const above = Math.min(spare, longest + states);
  const canMiss = slots > 0 && (slots < sizes.length || bytes < wanted);

  return (mode) => {
    const within = (part: number) => above - stateBytes + part * slotBytes;
    const usable = Math.min(
      Math.max(shapes.chunkBytes(Math.min(USABLE_CHUNK, shapes.chunks[0])), pictureBytes),
      within(LENDABLE.mirror),
    );
    const most = Math.max(
      within(LENDABLE[mode.mode]),
      usable,
      shapes.chunkBytes(shapes.chunkIn(0)),
    );
    const scratchBytes = canMiss && bytes < wanted ? Math.min(most, bytes - stateBytes) : longest;
    const room = { bytes, slotsAt: spare - above, slotBytes, scratchBytes };
    if (slots === 0) return { room, canMiss };
    // Two runs are lent, and each may cover some of a slot of every size beyond its share.
    const lent = Math.max(0, keyBytes - room.slotsAt) + Math.max(0, scratchBytes + states - above);
    const slack = lent > 0 ? 4 * [...new Set(sizes)].reduce((a, b) => a + b) : 0;
    return { room, canMiss, cache: { ...mode, sizes, slots, maxLoanBytes: lent + slack } };
  };
}

/** The mode that was asked for, or else the first whose experts fit in `ram`. */
export function placeExperts(
  share: (mode: Mode) => Shares,
  options: RuntimeOptions,
  ram: number,
  /** What reading experts from the file takes of that RAM besides. */
  overflowBytes: number,
  notes: string[],
): Shares {
  const ramOf = ({ cache }: Shares): number => (cache ? cacheFootprint(cache).hostBytes : 0);
  if (options.residentBudgetGib !== undefined) {
    return share({ mode: "budget", budgetBytes: options.residentBudgetGib * GIB });
  }
  const [mirror, resident] = [share({ mode: "mirror" }), share({ mode: "resident" })];
  // With a slot for every expert and no loans, nothing is ever evicted, so no copy is needed.
  if (options.residentExperts || !mirror.canMiss) return resident;
  if (ramOf(mirror) <= ram) return mirror;
  const shortage = `All experts need ${gib(ramOf(mirror))} of RAM and ${gib(Math.max(ram, 0))} can be spared`;
  if (ramOf(resident) + overflowBytes <= ram) {
    notes.push(`${shortage}, so RAM holds only those that are not in VRAM.`);
    return resident;
  }
  notes.push(`${shortage}, so some are read from the file as they are needed.`);
  const staging = ramOf(share({ mode: "budget", budgetBytes: 0 }));
  return share({ mode: "budget", budgetBytes: Math.max(0, ram - overflowBytes - staging) });
}
