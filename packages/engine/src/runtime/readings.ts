// A reading is the tokens that one sequence reads next, with the checkpoints to save among them.

import type { Checkpoint, Reading } from "./contract.ts";

/** Its checkpoints, in order. */
export async function wantedBy({ sequence, tokens, checkpoints }: Reading): Promise<Checkpoint[]> {
  const first = sequence.tokens.length;
  const all = (await checkpoints?.(first, first + tokens.length)) ?? [];
  return all.toSorted((a, b) => a.length - b.length);
}

/** Tells the checkpoints whether `work` has filled them. */
export async function finishing(
  checkpoints: readonly Checkpoint[],
  work: () => Promise<void>,
): Promise<void> {
  let saved = false;
  try {
    await work();
    saved = true;
  } finally {
    for (const checkpoint of checkpoints) checkpoint.finish(saved);
  }
}

/** Cuts readings into consecutive groups of up to so many tokens. */
export function groupsOf<T extends Reading>(readings: readonly T[], most: number): T[][] {
  const groups: T[][] = [];
  let room = 0;
  for (const reading of readings) {
    for (let done = 0; done < reading.tokens.length;) {
      if (room === 0) groups.push([]);
      room ||= most;
      const tokens = reading.tokens.slice(done, done + room);
      groups[groups.length - 1].push({ ...reading, tokens });
      [done, room] = [done + tokens.length, room - tokens.length];
    }
  }
  return groups;
}
