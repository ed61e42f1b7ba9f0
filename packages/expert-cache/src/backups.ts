// A block that gets a slot keeps its buffer as a backup, until a write-back needs the room. Many
// newcomers are never read again, and with a backup they leave without a write-back.

import { NONE, type Directory, type Pool } from "./directory.ts";
import type { Scores } from "./scores.ts";
import type { Victims } from "./victims.ts";

export class Backups {
  private readonly chosen: number[] = [];
  /** Pools with too few backups to choose from. Their newcomers cannot keep one either. */
  private readonly shortPools = new Set<Pool>();

  constructor(
    private readonly directory: Directory,
    private readonly scores: Scores,
    private readonly victims: Victims,
  ) {}

  /** Marks up to `count` backups for `shedChosen`: those of the blocks least likely to leave. */
  choose(pool: Pool, count: number): void {
    const { directory } = this;
    if (directory.mirrored || !pool.layout.complete) return;
    const inSlots = directory.blocksInSlots(pool);
    const blocks = this.scores.best(count, inSlots, (block) => this.canShed(block));
    this.chosen.push(...blocks);
    if (blocks.length < count) this.shortPools.add(pool);
  }

  /** No window may be open. */
  shedChosen(): void {
    for (const block of this.chosen.splice(0)) this.shed(block);
    if (this.shortPools.size === 0) return;
    this.shedAll(this.shortPools);
    this.shortPools.clear();
  }

  /** Frees every backup but the victims'. No window may be open. */
  shedAll(pools: Iterable<Pool> = this.directory.pools): void {
    for (const pool of pools) {
      for (const block of this.directory.blocksInSlots(pool)) if (block >= 0) this.shed(block);
    }
  }

  private shed(block: number): void {
    if (this.canShed(block)) this.directory.shedBuffer(block);
  }

  private canShed(block: number): boolean {
    const { slotOf, bufferOf } = this.directory;
    return bufferOf[block] !== NONE && slotOf[block] !== NONE && !this.victims.isQueued(block);
  }
}
