// The replacement policy: how many spares to keep, and which copies are worth making.
// It knows no device, so a trace replay runs the same code as a live cache.

import type { WindowReport } from "./contract.ts";
import { NONE, type Directory, type Pool } from "./directory.ts";
import { Scores } from "./scores.ts";
import type { Transfers } from "./transfers.ts";
import { Victims } from "./victims.ts";

/** Allowances for the whole cache, which pools share in proportion. */
const MAX_SPARES = 1024;
const REFILLS_PER_WINDOW = 48;
const LOADS_PER_WINDOW = 32;
/** The spares on offer follow the peak demand, with some headroom, and shrink slowly. */
const SPARE_HEADROOM = 1.125;
const SPARE_DECAY = 0.97;
/** By how many fresh reads a miss must outscore the next victim to be worth a copy. */
const ADMISSION_MARGIN = 1;

/** What the policy tracks for one pool. */
class PoolState {
  /** Held slots that the reader may fill, then those that it has filled, in the same order. */
  readonly spares: number[] = [];
  readonly fetched: number[] = [];
  /** The latest report's misses, until `maintain` has judged them. */
  readonly missed: number[] = [];
  lastFetches = 0;
  /** Empty slots to keep back from the reader, for background admissions. */
  heldBack = 0;
  private readonly maxSpares: number;
  private demand: number;

  constructor(readonly pool: Pool) {
    const { slots, blocks, share, buffers, complete } = pool.layout;
    const absent = blocks - slots;
    const room = complete ? buffers - absent : Infinity;
    this.maxSpares = Math.min((slots + 2) >> 2, absent, room, Math.ceil(MAX_SPARES * share));
    this.demand = Math.min(this.maxSpares, Math.ceil(slots / 32));
  }

  get wantedSpares(): number {
    return Math.ceil(this.demand);
  }

  /** A reader that ran out of spares might have fetched every miss. */
  learnDemand(fetches: number, offered: number): void {
    const seen = fetches > 0 && fetches === offered ? this.missed.length : fetches;
    const peak = Math.max(seen * SPARE_HEADROOM, this.demand * SPARE_DECAY, 1);
    this.demand = Math.min(peak, this.maxSpares);
    this.lastFetches = fetches;
  }
}

export class Policy {
  readonly scores: Scores;
  readonly victims: Victims;
  readonly pools: readonly PoolState[];
  /** Blocks that will give up their buffers to better ones, under a budget. */
  private readonly demoted: number[] = [];

  constructor(
    private readonly directory: Directory,
    private readonly transfers: Transfers,
  ) {
    this.scores = new Scores(directory.pools);
    this.victims = new Victims(directory, this.scores, transfers);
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
    for (const { spares, fetched } of this.pools) {
      for (let i = 0; i < fetched.length; i++) this.transfers.admit(fetched[i], spares[i]);
      for (let i = spares.length - 1; i >= fetched.length; i--) directory.releaseSlot(spares[i]);
      spares.length = fetched.length = 0;
    }
    this.transfers.commit();
    for (let block; (block = this.demoted.pop()) !== undefined;) {
      if (directory.isAbsent(block)) directory.shedBuffer(block);
    }
  }

  /** Evicts for the next window's spares, and holds them. Call right after `commit`. */
  offerSpares(): void {
    for (const { pool, spares, wantedSpares, heldBack } of this.pools) {
      this.victims.sweep(pool, wantedSpares + heldBack);
      const count = Math.min(wantedSpares, pool.emptySlots.length - heldBack);
      while (spares.length < count) spares.push(this.directory.holdSlot(pool));
    }
  }

  /** Counts and learns a window's reads, before anything has changed place. */
  report({ used, tokens, fetched }: WindowReport, hadSpares: boolean): void {
    const { slotOf, bufferOf, layout } = this.directory;
    const { counters } = this.transfers;
    for (const state of this.pools) state.missed.length = 0;
    let misses = 0;
    for (let i = 0; i < used.length; i++) {
      const block = used[i];
      if (slotOf[block] !== NONE) continue;
      misses++;
      if (bufferOf[block] === NONE) counters.sourceReads++;
      this.pools[layout.poolOfBlock[block]].missed.push(block);
    }
    counters.misses += misses;
    counters.hits += used.length - misses;
    this.observe(used, tokens);
    if (!hadSpares) return;
    for (const state of this.pools) {
      const blocks = fetched[state.pool.index] ?? [];
      for (let i = 0; i < blocks.length; i++) state.fetched.push(blocks[i]);
      state.learnDemand(blocks.length, state.spares.length);
    }
  }

  observe(used: ArrayLike<number>, tokens: number): void {
    this.scores.learn(used, tokens);
    this.victims.rescue(used);
  }

  /** Starts the background copies. It changes no block's place, so a window may be open. */
  maintain(): void {
    // Fills share the link with the reader: let a slow link finish the last ones first.
    const linkIsFree = this.transfers.pending.fill <= REFILLS_PER_WINDOW / 2;
    for (const state of this.pools) {
      const { pool, wantedSpares, heldBack } = state;
      // Two windows' worth, because a write-back may not land before the next one opens.
      const depth = Math.max(1, 2 * (wantedSpares + heldBack)) - pool.emptySlots.length;
      if (pool.layout.slots < pool.layout.blocks) this.victims.choose(pool, depth);
      const missed = [...new Set(state.missed)];
      if (linkIsFree) this.fill(state, missed);
      if (!this.directory.mirrored) this.loadMisses(state, missed);
      state.missed.length = 0;
    }
  }

  /** Starts filling the slots that no window will want, `limit` in all. Returns how many. */
  refill(limit: number): number {
    for (const state of this.pools) state.heldBack = 0;
    return this.pools.reduce((started, state) => started + this.refillPool(state, limit), 0);
  }

  /** Starts loading the blocks that a failure left to the source, though RAM has room. */
  restore(): void {
    for (const pool of this.directory.pools) {
      if (pool.layout.complete) this.load(pool, pool.blocks, pool.freeBuffers.length);
    }
  }

  private fill(state: PoolState, missed: readonly number[]): void {
    const worthy = this.worthAdmitting(state, missed);
    this.transfers.start("fill", worthy.slice(0, state.pool.emptySlots.length));
    this.refillPool(state, REFILLS_PER_WINDOW);
    state.heldBack = worthy.length;
  }

  /** The best misses that the reader left in RAM. The more it fetches itself, the fewer. */
  private worthAdmitting(state: PoolState, missed: readonly number[]): number[] {
    const { values, weight } = this.scores;
    const [nextVictim] = this.victims.queues[state.pool.index];
    const bar = (nextVictim === undefined ? 0 : values[nextVictim]) + ADMISSION_MARGIN * weight;
    const quota = Math.max(missed.length / 32, missed.length / 2 - 2 * state.lastFetches);
    return this.scores.best(
      Math.ceil(Math.min(quota, state.pool.layout.slots / 4)),
      missed,
      (block) => values[block] > bar && this.directory.isAbsent(block),
    );
  }

  private refillPool({ pool, spares, wantedSpares, heldBack }: PoolState, limit: number): number {
    const surplus = pool.emptySlots.length - Math.max(0, wantedSpares - spares.length) - heldBack;
    const count = Math.min(surplus, Math.ceil(limit * pool.layout.share));
    const blocks = this.scores.best(count, pool.blocks, (block) => this.directory.isAbsent(block));
    this.transfers.start("fill", blocks);
    return blocks.length;
  }

  /** Brings blocks that were read from the source into RAM, in place of worse ones. */
  private loadMisses({ pool, wantedSpares }: PoolState, missed: readonly number[]): void {
    const { directory, scores } = this;
    const { complete, spareBuffers, share } = pool.layout;
    const forVictims = complete ? 0 : Math.min(spareBuffers, wantedSpares);
    const allowed = this.transfers.pending.load > LOADS_PER_WINDOW ? 0 : LOADS_PER_WINDOW;
    const wanted = this.bestInSource(missed, Math.ceil(allowed * share));
    this.load(pool, wanted, pool.freeBuffers.length - forVictims);
    if (complete || wanted.length === 0) return;

    const bar = scores.values[wanted[wanted.length - 1]];
    const worse = scores.worst(
      wanted.length + forVictims - pool.freeBuffers.length,
      directory.blocksInBuffers(pool),
      (block) => scores.values[block] < bar && directory.isAbsent(block),
    );
    this.demoted.push(...worse);
  }

  private load(pool: Pool, candidates: ArrayLike<number>, limit: number): void {
    const count = Math.min(limit, pool.freeBuffers.length);
    this.transfers.start("load", this.bestInSource(candidates, count));
  }

  private bestInSource(candidates: ArrayLike<number>, count: number): number[] {
    const { directory } = this;
    return this.scores.best(
      count,
      candidates,
      (block) => directory.bufferOf[block] === NONE && directory.isAbsent(block),
    );
  }
}
