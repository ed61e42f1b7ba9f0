// Explicit exchanges, made of the same moves as the policy's. Write-backs run ahead, and each
// newcomer sets out as soon as its victim is safe, so both directions of the link stay busy.

import { NONE } from "./directory.ts";
import { CacheError, requireInteger } from "./errors.ts";
import { groups } from "./link.ts";
import { finishCopies, type Parts } from "./parts.ts";

export interface Pair {
  readonly newcomer: number;
  readonly victim: number;
}

/** Write-backs in flight: enough that the link does not wait for the host. */
const MOST_SAVING = 32;
/** Write-backs that land together. The first of them and the last fills overlap nothing. */
const LANDING_TOGETHER = 4;

export async function exchange(
  parts: Parts,
  pairs: readonly Pair[],
  signal?: AbortSignal,
): Promise<void> {
  const { directory, gate, link, policy, transfers } = parts;
  await finishCopies(parts, signal);
  checkPairs(parts, pairs);
  const waiting = [...pairs];
  let saving: Pair[] = [];
  const advance = (): void => {
    policy.commit();
    link.rethrow();
    policy.victims.dismiss();
    const saved = saving.filter(({ victim }) => !directory.busy[victim]);
    saving = saving.filter(({ victim }) => directory.busy[victim]);
    // The slot that was emptied last is filled first.
    for (const { victim } of saved.toReversed()) directory.evict(victim);
    const newcomers = saved.map(({ newcomer }) => newcomer);
    transfers.start(
      "fill",
      newcomers.filter((block) => directory.isAbsent(block)),
    );
    policy.backups.shedAll();
    saving.push(...saveVictims(parts, waiting, MOST_SAVING - saving.length));
  };
  try {
    while (waiting.length + saving.length > 0) {
      await gate.whenQuiet(advance, signal);
      await link.anyEnded();
    }
  } finally {
    await finishCopies(parts).finally(async () => {
      if (saving.length === 0) return;
      await gate.whenQuiet(() => saving.forEach(({ victim }) => directory.shedUnderBudget(victim)));
    });
  }
}

/** Takes up to `most` pairs from `waiting`, and starts writing back their victims. */
function saveVictims({ directory, transfers }: Parts, waiting: Pair[], most: number): Pair[] {
  const isBusy = transfers.pending.fill + transfers.pending.writeBack > 0;
  const room = directory.pools.map(({ freeBuffers }) => freeBuffers.length);
  const unsaved: number[] = [];
  let count = 0;
  for (; count < Math.min(waiting.length, most); count++) {
    const { newcomer, victim } = waiting[count];
    const pool = directory.poolOf(victim);
    if (directory.bufferOf[victim] !== NONE) continue;
    if (room[pool.index]-- > 0) unsaved.push(victim);
    else if (isBusy || count > 0)
      break; // the fills to come will free buffers
    else if (pool.emptySlots.length > 0 && directory.isAbsent(newcomer)) {
      transfers.start("fill", [newcomer]); // which frees its buffer for the victim
      break;
    }
    // With neither a buffer nor a slot to spare, the victim is left to the source.
  }
  for (const group of groups(unsaved, LANDING_TOGETHER)) transfers.start("writeBack", group);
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
