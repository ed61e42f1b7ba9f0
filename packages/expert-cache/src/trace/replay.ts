// Replays a routing trace against the cache's own policy, LRU and the offline optimum.
// All three start from the same blocks. No bytes move.

import { Directory, NONE } from "../directory.ts";
import { CacheError, requireInteger } from "../errors.ts";
import { planLayout } from "../layout.ts";
import { Policy } from "../policy.ts";
import { Transfers, type Link, type Move } from "../transfers.ts";
import type { TraceRecord } from "./format.ts";

export interface ReplayOptions {
  slots: number;
  /** Tokens that our policy sees as one window. Default: 1. */
  windowTokens?: number;
  /** The fraction of its misses that our policy's reader copies into spares. Default: 0.5. */
  fetchShare?: number;
}

export interface ReplayResult {
  readonly hits: number;
  readonly misses: number;
  /** Blocks copied into a slot. */
  readonly copies: number;
}

/** Above this, a trace's layers and ids can only be garbage. */
const MAX_BLOCKS = 2 ** 22;

/** A record whose layer is not after the last one's starts the next token. */
export function replayTrace(
  records: Iterable<TraceRecord>,
  { slots, windowTokens = 1, fetchShare = 0.5 }: ReplayOptions,
): Record<"moraine" | "lru" | "optimum", ReplayResult> {
  requireInteger("windowTokens", windowTokens, 1);
  if (!(fetchShare >= 0 && fetchShare <= 1)) {
    throw new CacheError("invalid-argument", `fetchShare must be from 0 to 1, not ${fetchShare}`);
  }
  const { tokens, blocks } = readTokens([...records]);
  const layout = planLayout({ sizes: new Uint8Array(blocks).fill(1), slots, mode: "mirror" });
  const directory = new Directory(layout);
  const transfers = new Transfers(directory, new InstantLink());
  const policy = new Policy(directory, transfers);
  const { inSlots, inRam } = policy.firstPlaces();
  for (const block of inRam) directory.setBuffer(block, directory.holdBuffer(directory.pools[0]));
  for (const block of inSlots) directory.setSlot(block, directory.holdSlot(directory.pools[0]));

  let owed = 0;
  for (let first = 0; first < tokens.length; first += windowTokens) {
    const window = tokens.slice(first, first + windowTokens);
    const used = window.flat();
    policy.commit();
    policy.offerSpares();
    policy.maintain();
    const fetched: number[] = [];
    for (const block of new Set(used)) {
      if (directory.slotOf[block] !== NONE || (owed += fetchShare) < 1) continue;
      owed--;
      if (fetched.length < policy.pools[0].offered) fetched.push(block);
    }
    policy.report({ used, tokens: window.length, fetched: [fetched] }, true);
  }
  policy.commit();

  const { hits, misses, bytesToDevice } = transfers.counters;
  const reads = tokens.flat();
  return {
    moraine: { hits, misses, copies: bytesToDevice }, // blocks are one byte each
    lru: replayLru(reads, inSlots, blocks),
    optimum: replayOptimum(reads, inSlots, blocks),
  };
}

/** Its copies land in time for the next window. */
class InstantLink implements Link {
  private readonly moves: Move[] = [];

  send(moves: readonly Move[]): void {
    for (const move of moves) this.moves.push({ ...move, outcome: "direct" });
  }

  landed(): readonly Move[] {
    return this.moves.splice(0);
  }
}

function readTokens(records: readonly TraceRecord[]): { tokens: number[][]; blocks: number } {
  const layers = 1 + records.reduce((most, { layer }) => Math.max(most, layer), -1);
  const experts = 1 + records.reduce((most, { ids }) => Math.max(most, ...ids), -1);
  const blocks = layers * experts;
  if (blocks === 0) throw new CacheError("invalid-trace", "the trace names no expert");
  if (blocks > MAX_BLOCKS) {
    throw new CacheError("invalid-trace", `the trace has ${layers} layers of ${experts} experts`);
  }
  const tokens: number[][] = [];
  let lastLayer = Infinity;
  for (const { layer, ids } of records) {
    if (layer <= lastLayer) tokens.push([]);
    for (const id of ids) tokens[tokens.length - 1].push(layer * experts + id);
    lastLayer = layer;
  }
  return { tokens, blocks };
}

/** The queue has an entry for every read, and only a block's latest one counts. */
function replayLru(reads: number[], first: number[], blocks: number): ReplayResult {
  const queue = first.concat(reads);
  const latest = new Int32Array(blocks).fill(NONE);
  first.forEach((block, at) => (latest[block] = at));
  let misses = 0;
  for (let at = first.length, oldest = 0; at < queue.length; at++) {
    if (latest[queue[at]] === NONE) {
      misses++;
      while (latest[queue[oldest]] !== oldest) oldest++;
      latest[queue[oldest]] = NONE;
    }
    latest[queue[at]] = at;
  }
  return { hits: reads.length - misses, misses, copies: misses };
}

/** Belady's rule: of the cached blocks and a missed one, drop the one that is read again last. */
function replayOptimum(reads: number[], first: number[], blocks: number): ReplayResult {
  // A block stands for the time of its next read. Each has a last, imaginary one of its own.
  const upcoming = new Int32Array(blocks).map((_, block) => reads.length + block);
  const nextRead = new Int32Array(reads.length);
  for (let at = reads.length - 1; at >= 0; at--) {
    nextRead[at] = upcoming[reads[at]];
    upcoming[reads[at]] = at;
  }
  const cached = new TimeSet(reads.length + blocks);
  for (const block of first) cached.set(upcoming[block], true);
  let misses = 0;
  let copies = 0;
  nextRead.forEach((next, now) => {
    if (!cached.has(now)) {
      misses++;
      if (next >= reads.length || next > cached.last()) return;
      copies++;
    }
    cached.set(cached.has(now) ? now : cached.last(), false);
    cached.set(next, true);
  });
  return { hits: reads.length - misses, misses, copies };
}

/** A set of small integers that knows its largest: a tournament tree. */
class TimeSet {
  private readonly tree: Int32Array;

  constructor(private readonly size: number) {
    this.tree = new Int32Array(2 * size).fill(NONE);
  }

  has(time: number): boolean {
    return this.tree[this.size + time] !== NONE;
  }

  last(): number {
    return this.tree[1];
  }

  set(time: number, present: boolean): void {
    const { tree, size } = this;
    tree[size + time] = present ? time : NONE;
    for (let node = (size + time) >> 1; node >= 1; node >>= 1) {
      tree[node] = Math.max(tree[2 * node], tree[2 * node + 1]);
    }
  }
}
