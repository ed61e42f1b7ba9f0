// The replacement policy: how many spares to keep, and which copies are worth making.
// It knows no device, so a trace replay runs the same code as a live cache.

import { Backups } from "./backups.ts";
import type { WindowReport } from "./contract.ts";
import { NONE, type Directory, type Pool } from "./directory.ts";
import { RamTier } from "./ram-tier.ts";
import { Scores } from "./scores.ts";
import type { Transfers } from "./transfers.ts";
import { Victims } from "./victims.ts";

/** Allowances for the whole cache, which pools share in proportion. */
const MAX_SPARES = 1024;
const REFILLS_PER_WINDOW = 48;
/** The spares on offer follow the peak demand, with some headroom, and then shrink. */
const SPARE_HEADROOM = 1.125;
const SPARE_DECAY = 0.97;
/** By how many reads a token a miss must outscore the next victim to be worth a copy. */
const ADMISSION_MARGIN = 0.04;
const NO_READS = new Int32Array(0);

/** What the policy tracks for one pool. */
class PoolState {
  /** The first `offered` are slots held for the reader, which put its `fetches` in the first. */
  readonly spares: Int32Array;
  offered = 0;
  readonly fetched: Int32Array;
  fetches = 0;
  lastFetches = 0;
  /** Empty slots to keep back from the reader, for background admissions. */
  heldBack = 0;
  private demand: number;

  constructor(readonly pool: Pool) {
    const { slots, share } = pool.layout;
    this.spares = new Int32Array(Math.min((slots + 2) >> 2, Math.ceil(MAX_SPARES * share)));
    this.fetched = this.spares.slice();
    this.demand = Math.min(this.maxSpares, Math.ceil(slots / 32));
  }

  /** The slots that are not lent. */
  get slots(): number {
    return this.pool.layout.slots - this.pool.lent;
  }

  /** The blocks for which no slot is left. */
  get absent(): number {
    return this.pool.layout.blocks - this.slots;
  }

  /** Each empty slot puts one more block in RAM. */
  private get maxEmpty(): number {
    const { buffers, complete } = this.pool.layout;
    return complete ? Math.min(buffers - this.absent, this.slots) : this.slots;
  }

  private get maxSpares(): number {
    return Math.min((this.slots + 2) >> 2, this.absent, this.maxEmpty, this.spares.length);
  }

  get wantedSpares(): number {
    return Math.min(Math.ceil(this.demand), this.maxSpares);
  }

  get wantedEmpty(): number {
    return Math.min(this.wantedSpares + this.heldBack, this.maxEmpty);
  }

  learnDemand(seen: number): void {
    // The more of the slots are spares, the more hits they cost, and the sooner they are given up.
    const decay = SPARE_DECAY - this.demand / Math.max(1, this.slots);
    const peak = Math.max(seen * SPARE_HEADROOM, this.demand * decay, 1);
    this.demand = Math.min(peak, this.maxSpares);
  }
}

export class Policy {
  readonly scores: Scores;
  readonly victims: Victims;
  readonly backups: Backups;
  readonly pools: readonly PoolState[];
  readonly ram: RamTier;
  /** The latest report's reads, until `maintain` has judged its misses. */
  private unjudged: Int32Array = NO_READS;

  constructor(
    private readonly directory: Directory,
    private readonly transfers: Transfers,
  ) {
    this.scores = new Scores(directory.pools);
    this.victims = new Victims(directory, this.scores, transfers);
    this.backups = new Backups(directory, this.scores, this.victims);
    this.ram = new RamTier(directory, this.scores, transfers);
    this.pools = directory.pools.map((pool) => new PoolState(pool));
  }

  /** The blocks that start in slots and in RAM, each list in the source's order. */
  firstPlaces(): { inSlots: number[]; inRam: number[] } {
    const places = this.directory.pools.map(({ blocks, layout }) => {
      const ranked = this.scores.best(blocks.length, blocks, () => true);
      const rest = this.directory.mirrored ? ranked : ranked.slice(layout.slots);
      return [ranked.slice(0, layout.slots), rest.slice(0, layout.buffers - layout.spareBuffers)];
    });
    const inOrder = (tier: number) => places.flatMap((pool) => pool[tier]).sort((a, b) => a - b);
    return { inSlots: inOrder(0), inRam: inOrder(1) };
  }

  /** Commits the reader's fetches and the landed copies. No window may be open. */
  commit(): void {
    const { directory } = this;
    for (const state of this.pools) {
      const { spares, offered, fetched, fetches } = state;
      for (let i = 0; i < fetches; i++) this.transfers.admit(fetched[i], spares[i]);
      for (let i = offered - 1; i >= fetches; i--) directory.releaseSlot(spares[i]);
      state.offered = state.fetches = 0;
    }
    this.transfers.commit();
    this.backups.shedChosen();
    this.ram.commit();
  }

  /** Commits, and evicts for the next window's spares. */
  prepare(): void {
    this.commit();
    for (const { pool, wantedEmpty } of this.pools) this.victims.sweep(pool, wantedEmpty);
  }

  /** Holds the next window's spares. Call right after `prepare`. */
  offerSpares(): void {
    for (const state of this.pools) {
      const { pool, spares, wantedSpares } = state;
      // A fetch saves time at once, so a reader that fetches comes first when slots are short.
      const heldBack = state.lastFetches > 0 ? 0 : state.heldBack;
      const count = Math.min(wantedSpares, pool.emptySlots.length - heldBack);
      while (state.offered < count) spares[state.offered++] = this.directory.holdSlot(pool);
    }
    this.ram.offer();
  }

  /**
   * Takes a window's report, before anything has changed place. The reader waits for this, so the
   * scores learn of it only when they are next needed.
   */
  report({ used, tokens, fetched, loaded }: WindowReport, hadSpares: boolean): void {
    const { slotOf, bufferOf } = this.directory;
    const { counters } = this.transfers;
    const reads = this.scores.note(used, tokens);
    let misses = 0;
    let sourceReads = 0;
    for (let i = 0; i < reads.length; i++) {
      const block = reads[i];
      if (slotOf[block] !== NONE) {
        this.victims.rescue(block);
        continue;
      }
      misses++;
      if (bufferOf[block] === NONE) sourceReads++;
    }
    counters.hits += reads.length - misses;
    counters.misses += misses;
    counters.sourceReads += sourceReads;
    this.unjudged = reads;
    if (!hadSpares) return;

    for (const state of this.pools) {
      const blocks = fetched[state.pool.index] ?? [];
      this.ram.offers[state.pool.index].loads = Array.from(loaded?.[state.pool.index] ?? []);
      state.fetched.set(blocks);
      state.fetches = state.lastFetches = blocks.length;
      // A reader that ran out of spares might have fetched every miss.
      const ranOut = blocks.length > 0 && blocks.length === state.offered;
      state.learnDemand(ranOut ? this.missesOf(state.pool).length : blocks.length);
    }
  }

  observe(used: ArrayLike<number>, tokens: number): void {
    this.unjudged = NO_READS;
    for (const block of this.scores.note(used, tokens)) this.victims.rescue(block);
  }

  /** Starts the background copies. It changes no block's place, so a window may be open. */
  maintain(): void {
    this.scores.catchUp();
    // Fills share the link with the reader: let a slow link finish the last ones first.
    const linkIsFree = this.transfers.pending.fill <= REFILLS_PER_WINDOW / 2;
    for (const state of this.pools) {
      const { pool } = state;
      if (state.absent > 0) this.makeRoom(state);
      const missed = this.missesOf(pool);
      if (linkIsFree) this.fill(state, missed);
      if (!this.directory.mirrored) this.ram.restore(pool, missed);
      this.ram.maintain(pool);
    }
    this.unjudged = NO_READS;
  }

  /** Starts filling the slots that no window will want, `limit` in all. Returns how many. */
  refill(limit: number): number {
    return this.pools.reduce((started, state) => started + this.refillPool(state, limit), 0);
  }

  /** Lines up the next victims, and buffers for those after them. */
  private makeRoom({ pool, wantedEmpty }: PoolState): void {
    // Two windows' worth, because a write-back may not land before the next one opens.
    this.victims.choose(pool, Math.max(1, 2 * wantedEmpty) - pool.emptySlots.length);
    const waiting = this.victims.writeBack(pool);
    this.backups.choose(pool, waiting + wantedEmpty - pool.freeBuffers.length);
  }

  /** The distinct blocks of the latest report that have no slot now. */
  private missesOf(pool: Pool): number[] {
    const { slotOf, layout } = this.directory;
    const missed = new Set<number>();
    for (const block of this.unjudged) {
      if (slotOf[block] === NONE && layout.poolOfBlock[block] === pool.index) missed.add(block);
    }
    return [...missed];
  }

  private fill(state: PoolState, missed: readonly number[]): void {
    const worthy = this.worthAdmitting(state, missed);
    this.transfers.start("fill", worthy.slice(0, state.pool.emptySlots.length));
    this.refillPool(state, REFILLS_PER_WINDOW);
    state.heldBack = worthy.length;
  }

  /** The best misses that the reader left in RAM. The more it fetches itself, the fewer. */
  private worthAdmitting(state: PoolState, missed: readonly number[]): number[] {
    const { values } = this.scores;
    const [nextVictim] = this.victims.queues[state.pool.index];
    const bar = (nextVictim === undefined ? 0 : values[nextVictim]) + ADMISSION_MARGIN;
    const quota = Math.max(missed.length / 16, missed.length / 2 - state.lastFetches);
    return this.scores.best(
      Math.ceil(Math.min(quota, state.slots / 4)),
      missed,
      (block) => values[block] > bar && this.directory.isAbsent(block),
    );
  }

  private refillPool({ pool, offered, wantedEmpty }: PoolState, limit: number): number {
    const surplus = pool.emptySlots.length - Math.max(0, wantedEmpty - offered);
    const count = Math.min(surplus, Math.ceil(limit * pool.layout.share));
    const blocks = this.scores.best(count, pool.blocks, (block) => this.directory.isAbsent(block));
    this.transfers.start("fill", blocks);
    return blocks.length;
  }
}
