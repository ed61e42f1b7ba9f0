// Which blocks RAM holds when it cannot hold all that have no slot. It keeps a reserve of free
// buffers by dropping its coldest blocks, and reads hotter ones from the source in the background.

import { NONE, type Directory, type Pool } from "./directory.ts";
import type { Scores } from "./scores.ts";
import type { Transfers } from "./transfers.ts";

/** Loads in flight: about what a disk reads during a window. */
const MOST_LOADS = 16;
const MOST_SPARE_BUFFERS = 256;
/** How many times hotter a block must be than the one whose place it takes. */
const WORTH_A_READ = 1.5;
/** In reads a token. A block below this was never read, or very long ago. */
const UNREAD = 1e-9;

/** The buffers held for a window's reader, which put its `loads` in the first. */
class Offer {
  readonly buffers: number[] = [];
  loads: number[] = [];
}

export class RamTier {
  readonly offers: readonly Offer[];
  /** Blocks that give up their buffers at the next commit. */
  private readonly demoted: number[] = [];

  constructor(
    private readonly directory: Directory,
    private readonly scores: Scores,
    private readonly transfers: Transfers,
  ) {
    this.offers = directory.pools.map(() => new Offer());
  }

  /** Holds half of each reserve for the next window. The other half is for write-backs. */
  offer(): void {
    for (const pool of this.directory.pools) {
      if (pool.layout.complete) continue;
      const count = Math.min(MOST_SPARE_BUFFERS, pool.freeBuffers.length >> 1);
      const { buffers } = this.offers[pool.index];
      while (buffers.length < count) buffers.push(this.directory.holdBuffer(pool));
    }
  }

  /** Keeps what the reader loaded, and drops what was demoted. No window may be open. */
  commit(): void {
    const { directory } = this;
    for (const pool of directory.pools) {
      const offer = this.offers[pool.index];
      for (const [i, buffer] of offer.buffers.splice(0).entries()) {
        const block = offer.loads.at(i);
        if (block !== undefined && this.isInSource(block)) directory.setBuffer(block, buffer);
        else directory.releaseBuffer(pool, buffer);
      }
      offer.loads = [];
    }
    for (const block of this.demoted.splice(0)) {
      if (directory.isAbsent(block)) directory.shedBuffer(block);
    }
  }

  /** Starts loads, and chooses what to drop. Gives how many of both. A window may be open. */
  maintain(pool: Pool): number {
    const { scores, transfers } = this;
    const { complete, reserve, share } = pool.layout;
    if (complete) return 0;
    const heat = scores.heat;
    const allowed = Math.ceil((MOST_LOADS - transfers.pending.load) * share);
    const isWanted = (block: number) => heat[block] > UNREAD && this.isInSource(block);
    const wanted = scores.hottest(allowed, pool.blocks, isWanted);
    const spare = pool.freeBuffers.length + this.offers[pool.index].buffers.length - reserve;
    const cold = this.coldest(pool, wanted.length - spare);

    // The reserve is made up first. Each load past the spare buffers then costs one more block.
    const rivalOf = (rank: number) => (rank < spare ? 0 : heat[cold[rank - spare]]);
    const worthy = wanted.filter((block, rank) => heat[block] > WORTH_A_READ * rivalOf(rank));
    const loads = worthy.slice(0, pool.freeBuffers.length);
    const dropped = cold.slice(0, Math.max(0, worthy.length - spare));
    transfers.start("load", loads);
    this.demoted.push(...dropped);
    return loads.length + dropped.length;
  }

  /** Drops colder blocks, so that these can be written back. No window may be open. */
  makeRoomFor(pool: Pool, blocks: readonly number[]): void {
    if (pool.layout.complete) return;
    const { directory } = this;
    const { heat } = this.scores;
    const unsaved = blocks.filter((block) => directory.bufferOf[block] === NONE);
    const homeless = unsaved.sort((a, b) => heat[b] - heat[a]).slice(pool.freeBuffers.length);
    this.coldest(pool, homeless.length).forEach((block, rank) => {
      if (heat[block] < heat[homeless[rank]]) directory.shedBuffer(block);
    });
  }

  /** Whether a failure has left a block to the source, though RAM has room for all. */
  hasLostBlocks(): boolean {
    return this.directory.pools.some(
      ({ layout, blocks }) => layout.complete && blocks.some((block) => this.isInSource(block)),
    );
  }

  /** Starts loading the lost blocks among the candidates. */
  restore(pool: Pool, candidates: ArrayLike<number> = pool.blocks): void {
    if (!pool.layout.complete) return;
    const isLost = (block: number) => this.isInSource(block);
    this.transfers.start("load", this.scores.best(pool.freeBuffers.length, candidates, isLost));
  }

  private coldest(pool: Pool, count: number): number[] {
    const { directory } = this;
    const isIdle = (block: number) => directory.isAbsent(block);
    return this.scores.coldest(count, directory.blocksInBuffers(pool), isIdle);
  }

  private isInSource(block: number): boolean {
    return this.directory.bufferOf[block] === NONE && this.directory.isAbsent(block);
  }
}
