// Explicit exchanges, made of the same moves as the policy's. They go in batches: while one batch's
// newcomers fill their slots, the next one's victims are written back.

import { NONE } from "./directory.ts";
import { CacheError, requireInteger } from "./errors.ts";
import { finishCopies, type Parts } from "./parts.ts";

export interface Pair {
  readonly newcomer: number;
  readonly victim: number;
}

/** The first batch's write-backs and the last one's fills overlap nothing, so batches are small. */
const MOST_PAIRS = 32;

export async function exchange(
  parts: Parts,
  pairs: readonly Pair[],
  signal?: AbortSignal,
): Promise<void> {
  const { directory, gate, policy, transfers } = parts;
  await finishCopies(parts, signal);
  checkPairs(parts, pairs);
  const waiting = [...pairs];
  let saved: Pair[] = [];
  const advance = (): void => {
    policy.victims.dismiss();
    // The slot that was emptied last is filled first.
    for (const { victim } of saved.toReversed()) directory.evict(victim);
    const newcomers = saved.map(({ newcomer }) => newcomer);
    transfers.start(
      "fill",
      newcomers.filter((block) => directory.isAbsent(block)),
    );
    policy.backups.shedAll();
    saved = saveVictims(parts, waiting, saved.length > 0);
  };
  try {
    while (waiting.length + saved.length > 0) {
      await gate.whenQuiet(advance, signal);
      await finishCopies(parts);
    }
  } finally {
    if (saved.length > 0) {
      await gate.whenQuiet(() => saved.forEach(({ victim }) => directory.shedUnderBudget(victim)));
    }
  }
}

/** Takes the next batch from `waiting`, and starts writing back its victims. */
function saveVictims({ directory, transfers }: Parts, waiting: Pair[], isFilling: boolean): Pair[] {
  // The first batch leaves half of the free buffers to the second, until its own fills free more.
  const room = directory.pools.map(({ freeBuffers: { length } }) =>
    isFilling ? length : Math.ceil(length / 2),
  );
  const unsaved: number[] = [];
  let count = 0;
  for (; count < Math.min(waiting.length, MOST_PAIRS); count++) {
    const { newcomer, victim } = waiting[count];
    const pool = directory.poolOf(victim);
    if (directory.bufferOf[victim] !== NONE) continue;
    if (room[pool.index]-- > 0) unsaved.push(victim);
    else if (isFilling || count > 0) break;
    else if (pool.emptySlots.length > 0 && directory.isAbsent(newcomer)) {
      transfers.start("fill", [newcomer]); // which frees its buffer for the victim
      break;
    }
    // With neither a buffer nor a slot to spare, the victim is left to the source.
  }
  transfers.start("writeBack", unsaved);
  return waiting.splice(0, count);
}

function checkPairs({ directory }: Parts, pairs: readonly Pair[]): void {
  const seen = new Set<number>();
  for (const { newcomer, victim } of pairs) {
    const refuse = (reason: string) =>
      new CacheError("invalid-argument", `cannot put block ${newcomer} for ${victim}: ${reason}`);
    for (const block of [newcomer, victim]) {
      requireInteger("a block", block, 0, directory.slotOf.length - 1);
      if (seen.has(block)) throw refuse(`block ${block} appears twice`);
      seen.add(block);
    }
    if (directory.slotOf[victim] === NONE) throw refuse("the victim has no slot");
    if (directory.slotOf[newcomer] !== NONE) throw refuse("the newcomer already has a slot");
    if (directory.poolOf(newcomer) !== directory.poolOf(victim)) throw refuse("their sizes differ");
  }
}
