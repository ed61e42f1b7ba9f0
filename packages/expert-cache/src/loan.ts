// Clears the start of the arena for a loan. The worst blocks leave, wherever they lie, and the
// better ones in the range shift into their slots: a copy within the device is far cheaper than
// one over the link.

import { HELD, type Directory } from "./directory.ts";
import { CacheError } from "./errors.ts";
import { slotsUnder, sum } from "./layout.ts";
import { finishCopies, type Parts } from "./parts.ts";

/** Empties and holds the slots under the first `bytes` of the arena. Returns how many they are. */
export async function clearSlots(parts: Parts, bytes: number): Promise<number> {
  const { directory, gate, policy, transfers } = parts;
  const { pools, blockInSlot } = directory;
  const needs = slotsUnder(directory.layout, pools.length, bytes);
  const count = sum(needs);
  checkRoom(directory, needs, bytes);

  await finishCopies(parts);
  await gate.whenQuiet(() => {
    for (const pool of pools) {
      policy.victims.sweep(pool, 0);
      policy.victims.choose(pool, needs[pool.index] - pool.emptySlots.length);
    }
    policy.backups.shedAll();
    for (const pool of pools) policy.victims.writeBack(pool);
  });
  await finishCopies(parts);
  await gate.whenQuiet(() => {
    for (const pool of pools) policy.victims.force(pool, needs[pool.index]);
    policy.victims.dismiss();
  });

  for (const pool of pools) directory.holdSlotsBelow(pool, count);
  try {
    const occupants = Array.from(blockInSlot.subarray(0, count)).filter((block) => block !== HELD);
    transfers.start("shift", occupants);
    await finishCopies(parts);
  } catch (error) {
    releaseSlots(directory, count);
    throw error;
  }
  return count;
}

/** Gives the held slots among the first `count` back to their pools. */
export function releaseSlots(directory: Directory, count: number): void {
  for (let slot = 0; slot < count; slot++) {
    if (directory.blockInSlot[slot] === HELD) directory.releaseSlot(slot);
  }
}

function checkRoom(directory: Directory, needs: readonly number[], bytes: number): void {
  const fits = directory.layout.pools.every(
    (pool, index) => !pool.complete || pool.blocks - pool.slots + needs[index] <= pool.buffers,
  );
  if (fits) return;
  throw new CacheError(
    "invalid-argument",
    `RAM has no room for the blocks under a loan of ${bytes} bytes; raise maxLoanBytes`,
  );
}
