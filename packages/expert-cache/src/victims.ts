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

  /** Tops the queue up to `depth` with the pool's worst blocks, and starts their write-backs. */
  choose(pool: Pool, depth: number): void {
    const { directory, state } = this;
    const queue = this.queues[pool.index];
    const room = directory.mirrored ? 0 : pool.freeBuffers.length;
    // Without room in RAM, only a pool under a budget may drop blocks to the source.
    const limit = directory.mirrored || !pool.layout.complete ? Infinity : room;
    const count = Math.min(depth - queue.length, limit);
    if (count <= 0) return;
    const chosen = this.scores.worst(
      count,
      directory.blocksInSlots(pool),
      (block) => state[block] === STAYING && !directory.busy[block],
    );
    for (const block of chosen) {
      state[block] = LEAVING;
      queue.push(block);
    }
    this.transfers.start("writeBack", chosen.slice(Math.max(0, chosen.length - room)));
  }

  /**
   * Evicts ready victims until the pool has `emptySlots`, and lets the rescued go.
   * No window may be open.
   */
  sweep(pool: Pool, emptySlots: number): void {
    const { directory, state } = this;
    const queue = this.queues[pool.index];
    const needsBuffer = pool.layout.complete && !directory.mirrored;
    let kept = 0;
    for (let i = 0; i < queue.length; i++) {
      const block = queue[i];
      const writeBackFailed = needsBuffer && directory.bufferOf[block] === NONE;
      const stays = state[block] === RESCUED || writeBackFailed;
      if (directory.busy[block] || (!stays && pool.emptySlots.length >= emptySlots)) {
        queue[kept++] = block;
        continue;
      }
      state[block] = STAYING;
      if (stays) directory.shedBuffer(block);
      else directory.evict(block);
    }
    queue.length = kept;
  }

  /** A sweep that also takes the rescued, for a loan that cannot wait for others. */
  force(pool: Pool, emptySlots: number): void {
    for (const block of this.queues[pool.index]) this.state[block] = LEAVING;
    this.sweep(pool, emptySlots);
  }

  /** Lets every victim stay. No window may be open, and no copy in flight. */
  dismiss(): void {
    for (const pool of this.directory.pools) {
      for (const block of this.queues[pool.index]) this.rescue(block);
      this.sweep(pool, 0);
    }
  }
}
