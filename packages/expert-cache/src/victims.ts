// The blocks that will give up their slots next. A victim is written back early and stays
// readable in its slot, so the queue costs no hits, and a read rescues it for nothing.

import { NONE, type Directory, type Pool } from "./directory.ts";
import type { Scores } from "./scores.ts";
import type { Transfers } from "./transfers.ts";

const STAYING = 0;
const LEAVING = 1;
const RESCUED = 2;

export class Victims {
  /** For each pool, in the order in which they leave. Rescued blocks stay until the next sweep. */
  readonly queues: readonly number[][];
  private readonly state: Uint8Array;

  constructor(
    private readonly directory: Directory,
    private readonly scores: Scores,
    private readonly transfers: Transfers,
  ) {
    this.queues = directory.pools.map(() => []);
    this.state = new Uint8Array(directory.slotOf.length);
  }

  rescue(block: number): void {
    if (this.state[block] === LEAVING) this.state[block] = RESCUED;
  }

  isQueued(block: number): boolean {
    return this.state[block] !== STAYING;
  }

  /** Tops the queue up to `depth` with the pool's worst blocks. */
  choose(pool: Pool, depth: number): void {
    const { directory, state } = this;
    const queue = this.queues[pool.index];
    const chosen = this.scores.worst(
      depth - queue.length,
      directory.blocksInSlots(pool),
      (block) => state[block] === STAYING && !directory.busy[block],
    );
    for (const block of chosen) {
      state[block] = LEAVING;
      queue.push(block);
    }
  }

  /** Starts writing back the victims that are not in RAM. Returns how many found no buffer. */
  writeBack(pool: Pool): number {
    const { bufferOf, busy } = this.directory;
    const unsaved = this.queues[pool.index].filter(
      (block) => this.state[block] === LEAVING && bufferOf[block] === NONE && !busy[block],
    );
    // Under a budget the others may be dropped to the source, so the best come first.
    if (!pool.layout.complete) unsaved.reverse();
    this.transfers.start("writeBack", unsaved.splice(0, pool.freeBuffers.length));
    return unsaved.length;
  }

  /**
   * Evicts ready victims until the pool has `emptySlots`, and lets the rescued go.
   * No window may be open. A victim waits for its write-back, unless RAM keeps no room for one.
   */
  sweep(
    pool: Pool,
    emptySlots: number,
    mayDrop = !pool.layout.complete && pool.layout.reserve === 0,
  ): void {
    const { directory, state } = this;
    const queue = this.queues[pool.index];
    let kept = 0;
    for (let i = 0; i < queue.length; i++) {
      const block = queue[i];
      const stays = state[block] === RESCUED;
      const isReady = mayDrop || directory.bufferOf[block] !== NONE;
      const leaves = isReady && pool.emptySlots.length < emptySlots;
      if (directory.busy[block] || !(stays || leaves)) {
        queue[kept++] = block;
        continue;
      }
      state[block] = STAYING;
      if (stays) directory.shedUnderBudget(block);
      else directory.evict(block);
    }
    queue.length = kept;
  }

  /** A sweep that also takes the rescued, for a loan that cannot wait for others. */
  force(pool: Pool, emptySlots: number): void {
    for (const block of this.queues[pool.index]) this.state[block] = LEAVING;
    this.sweep(pool, emptySlots, !pool.layout.complete);
  }

  /** Lets every victim stay. No window may be open, and no copy in flight. */
  dismiss(): void {
    for (const pool of this.directory.pools) {
      for (const block of this.queues[pool.index]) this.rescue(block);
      this.sweep(pool, 0);
    }
  }
}
