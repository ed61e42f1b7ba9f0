// Replays a routing trace against the cache's own policy, LRU and the offline optimum.
// All three start from the same blocks. No bytes move.

import { CacheError } from "../errors.ts";
import { sum } from "../layout.ts";
import { type Contender, LeastRecentlyUsed, type LruSettings, ownPolicy } from "./contenders.ts";
import type { TraceRecord } from "./format.ts";
import { offlineOptimum } from "./optimum.ts";
import { DEFAULT_COSTS, splitMisses, type MissCosts } from "./reader.ts";
import { type Trace, windowsOf } from "./windows.ts";

export interface ReplayOptions {
  slots: number;
  /** Tokens that are read as one window. Default: 1. */
  windowTokens?: number;
  /** Default: 26 µs a fetch; 17 a block on the CPU, after a hand-off of 12. */
  costs?: Partial<MissCosts>;
}

/** Means over the trace's tokens. */
export interface ReplayResult {
  readonly hitRate: number;
  /** Blocks copied into a slot. */
  readonly copies: number;
  /** The reader's wait for its misses, in microseconds. */
  readonly wait: number;
}

/** LRU is given the settings that turn out best for the trace. */
export function replayTrace(
  records: Iterable<TraceRecord>,
  options: ReplayOptions,
): Record<"moraine" | "lru" | "optimum", ReplayResult> {
  const costs = { ...DEFAULT_COSTS, ...options.costs };
  for (const [name, cost] of Object.entries(costs)) {
    if (cost >= 0 && cost < Infinity) continue;
    throw new CacheError("invalid-argument", `the ${name} cost must be 0 or more, not ${cost}`);
  }
  const trace = windowsOf(records, options.windowTokens ?? 1);
  const own = ownPolicy(trace.blocks, options.slots);
  const lru = lruSettings(trace, own.first.length)
    .map((settings) =>
      replay(trace, costs, new LeastRecentlyUsed(trace.blocks, own.first, settings)),
    )
    .reduce((best, other) => (other.wait < best.wait ? other : best));
  return { moraine: replay(trace, costs, own), lru, optimum: bound(trace, costs, own.first) };
}

/** From no spares to as many as a window could use, in steps of about √2. */
function lruSettings({ windows }: Trace, slots: number): LruSettings[] {
  const most = Math.min(
    slots,
    windows.reduce((longest, { used }) => Math.max(longest, used.length), 0),
  );
  const counts = [most];
  for (let count = 0; count < most; count = Math.max(count + 1, Math.floor(count * Math.SQRT2))) {
    counts.push(count);
  }
  return counts.flatMap((spares) =>
    [false, true].map((copiesMisses) => ({ spares, copiesMisses })),
  );
}

function replay(trace: Trace, costs: MissCosts, cache: Contender): ReplayResult {
  const isMissed = (block: number): boolean => !cache.has(block);
  let [misses, wait] = [0, 0];
  for (const window of trace.windows) {
    const spares = cache.begin();
    const fetched: number[] = [];
    for (const blocks of window.layers) {
      const missed = blocks.filter(isMissed);
      const split = splitMisses(costs, missed.length, spares - fetched.length);
      fetched.push(...missed.slice(0, split.fetches));
      wait += split.wait;
    }
    misses += window.used.filter(isMissed).length;
    cache.end(window, fetched);
  }
  return perToken(trace, misses, cache.copies(), wait);
}

function bound(trace: Trace, costs: MissCosts, first: number[]): ReplayResult {
  const reads = trace.windows.flatMap(({ used }) => used);
  const { missed, copies } = offlineOptimum(reads, first, trace.blocks);
  let [read, wait] = [0, 0];
  for (const { used, layers } of trace.windows) {
    const absent = new Set(used.filter(() => missed[read++]));
    for (const blocks of layers) {
      wait += splitMisses(costs, blocks.filter((block) => absent.has(block)).length).wait;
    }
  }
  return perToken(
    trace,
    missed.reduce((a, b) => a + b),
    copies,
    wait,
  );
}

function perToken({ windows }: Trace, misses: number, copies: number, wait: number) {
  const reads = sum(windows.map(({ used }) => used.length));
  const tokens = sum(windows.map((window) => window.tokens));
  return { hitRate: 1 - misses / reads, copies: copies / tokens, wait: wait / tokens };
}
