// Clears runs of the arena for loans. The worst blocks leave, wherever they lie, and the better
// ones in the run shift into their slots: a copy within the device is far cheaper than one over
// the link.

import { HELD } from "./directory.ts";
import { CacheError } from "./errors.ts";
import { type SlotRange, slotsUnder } from "./layout.ts";
import { finishCopies, type Parts } from "./parts.ts";

export interface Claim {
  readonly offset: number;
  readonly bytes: number;
}

export class Loans {
  private readonly claims = new Set<Claim>();
  /** For each slot, how many loans touch it. Neighbours may share one. */
  private readonly lenders: Uint16Array;

  constructor(private readonly parts: Parts) {
    this.lenders = new Uint16Array(parts.directory.blockInSlot.length);
  }

  /** Keeps others from asking for the same bytes, until `drop`. */
  claim(offset: number, bytes: number): Claim {
    for (const other of this.claims) {
      if (offset >= other.offset + other.bytes || other.offset >= offset + bytes) continue;
      throw new CacheError("invalid-state", "an earlier loan of these bytes is not released yet");
    }
    const claim = { offset, bytes };
    this.claims.add(claim);
    return claim;
  }

  drop(claim: Claim): void {
    this.claims.delete(claim);
  }

  /** Empties and holds the slots under a claim. */
  async clear(claim: Claim): Promise<void> {
    const { directory, transfers } = this.parts;
    const range = this.rangeOf(claim);
    const needs = directory.pools.map(() => 0);
    this.count(range, 1, (_, pool) => needs[pool]++);
    try {
      this.checkRoom(claim);
      await this.evict(needs);
    } catch (error) {
      this.count(range, -1, () => {});
      throw error;
    }
    for (const pool of directory.pools) directory.holdSlotsIn(pool, range);
    try {
      const contents = Array.from(directory.blockInSlot.subarray(...range));
      transfers.start(
        "shift",
        contents.filter((block) => block !== HELD),
      );
      await finishCopies(this.parts);
    } catch (error) {
      this.release(claim);
      throw error;
    }
  }

  /** Gives back the slots of a claim that was cleared. */
  release(claim: Claim): void {
    const { directory } = this.parts;
    this.count(this.rangeOf(claim), -1, (slot) => {
      if (directory.blockInSlot[slot] === HELD) directory.releaseSlot(slot);
    });
  }

  private rangeOf({ offset, bytes }: Claim): SlotRange {
    return slotsUnder(this.parts.directory.layout, offset, bytes);
  }

  /** Adds or removes a loan, and calls `changed` for each slot that no other loan touches. */
  private count(
    [first, end]: SlotRange,
    by: 1 | -1,
    changed: (slot: number, pool: number) => void,
  ) {
    const { pools, layout } = this.parts.directory;
    for (let slot = first; slot < end; slot++) {
      if ((this.lenders[slot] += by) !== Math.max(by, 0)) continue;
      pools[layout.poolOfSlot[slot]].lent += by;
      changed(slot, layout.poolOfSlot[slot]);
    }
  }

  /** Until each pool has so many empty slots. */
  private async evict(needs: readonly number[]): Promise<void> {
    const { directory, gate, policy } = this.parts;
    const { victims, backups, ram } = policy;
    await finishCopies(this.parts);
    await gate.whenQuiet(() => {
      for (const pool of directory.pools) {
        victims.sweep(pool, 0);
        victims.choose(pool, needs[pool.index] - pool.emptySlots.length);
      }
      backups.shedAll();
      for (const pool of directory.pools) {
        ram.makeRoomFor(pool, victims.queues[pool.index]);
        victims.writeBack(pool);
      }
    });
    await finishCopies(this.parts);
    await gate.whenQuiet(() => {
      for (const pool of directory.pools) victims.force(pool, needs[pool.index]);
      victims.dismiss();
    });
  }

  private checkRoom({ bytes }: Claim): void {
    const fits = this.parts.directory.pools.every(
      ({ layout, lent }) =>
        !layout.complete || layout.blocks - layout.slots + lent <= layout.buffers,
    );
    if (fits) return;
    throw new CacheError(
      "invalid-argument",
      `RAM has no room for the blocks under a loan of ${bytes} bytes; raise maxLoanBytes`,
    );
  }
}
