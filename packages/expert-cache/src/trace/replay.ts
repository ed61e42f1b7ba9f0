// Replays a routing trace against the cache's own policy, LRU and the offline optimum.
// All three start from the same blocks. No bytes move.

import { Directory, NONE } from "../directory.ts";
import { CacheError, requireInteger } from "../errors.ts";
import { planLayout } from "../layout.ts";
import { Policy } from "../policy.ts";
import { Transfers, type Link, type Move } from "../transfers.ts";
import type { TraceRecord } from "./format.ts";
import { DEFAULT_COSTS, splitMisses, type MissCosts } from "./reader.ts";
import { leastRecentlyUsed, offlineOptimum, type Outcome } from "./yardsticks.ts";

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

interface Trace {
  /** Block `experts × layer + id` of each read. */
  readonly reads: number[];
  readonly experts: number;
  readonly blocks: number;
  readonly tokens: number;
  readonly windows: readonly { start: number; end: number; tokens: number }[];
}

/** Above this, a trace's layers and ids can only be garbage. */
const MAX_BLOCKS = 2 ** 22;

/** A record whose layer is not after the last one's starts the next token. */
export function replayTrace(
  records: Iterable<TraceRecord>,
  options: ReplayOptions,
): Record<"moraine" | "lru" | "optimum", ReplayResult> {
  const costs = { ...DEFAULT_COSTS, ...options.costs };
  for (const [name, cost] of Object.entries(costs)) {
    if (cost >= 0 && cost < Infinity) continue;
    throw new CacheError("invalid-argument", `the ${name} cost must be 0 or more, not ${cost}`);
  }
  const trace = readTrace(records, options.windowTokens ?? 1);
  const cache = openModel(trace.blocks, options.slots);
  const [lru, optimum] = [leastRecentlyUsed, offlineOptimum].map((yardstick) =>
    judge(trace, costs, yardstick(trace.reads, cache.first, trace.blocks)),
  );
  return { moraine: replayPolicy(trace, costs, cache), lru, optimum };
}

function readTrace(records: Iterable<TraceRecord>, windowTokens: number): Trace {
  requireInteger("windowTokens", windowTokens, 1);
  const all = [...records];
  const layers = 1 + all.reduce((most, { layer }) => Math.max(most, layer), -1);
  const experts = 1 + all.reduce((most, { ids }) => Math.max(most, ...ids), -1);
  const blocks = layers * experts;
  if (blocks === 0) throw new CacheError("invalid-trace", "the trace names no expert");
  if (blocks > MAX_BLOCKS) {
    throw new CacheError("invalid-trace", `the trace has ${layers} layers of ${experts} experts`);
  }
  const reads: number[] = [];
  const starts: number[] = [];
  let lastLayer = Infinity;
  for (const { layer, ids } of all) {
    if (layer <= lastLayer) starts.push(reads.length);
    for (const id of ids) reads.push(layer * experts + id);
    lastLayer = layer;
  }
  const windows = [];
  for (let token = 0; token < starts.length; token += windowTokens) {
    const end = starts[token + windowTokens] ?? reads.length;
    const tokens = Math.min(windowTokens, starts.length - token);
    windows.push({ start: starts[token], end, tokens });
  }
  return { reads, experts, blocks, tokens: starts.length, windows };
}

/** A mirrored cache without memory. Its blocks are of one byte, and its copies land at once. */
function openModel(blocks: number, slots: number) {
  const sent: Move[] = [];
  const link: Link = {
    send(moves) {
      for (const move of moves) sent.push({ ...move, outcome: "direct" });
    },
    landed: () => sent.splice(0),
  };
  const sizes = new Uint8Array(blocks).fill(1);
  const directory = new Directory(planLayout({ sizes, slots, mode: "mirror" }));
  const transfers = new Transfers(directory, link);
  const policy = new Policy(directory, transfers);
  const [pool] = directory.pools;
  const { inSlots, inRam } = policy.firstPlaces();
  for (const block of inRam) directory.setBuffer(block, directory.holdBuffer(pool));
  for (const block of inSlots) directory.setSlot(block, directory.holdSlot(pool));
  return { directory, policy, counters: transfers.counters, first: inSlots };
}

function replayPolicy(
  trace: Trace,
  costs: MissCosts,
  { directory, policy, counters }: ReturnType<typeof openModel>,
): ReplayResult {
  let wait = 0;
  for (const { start, end, tokens } of trace.windows) {
    policy.prepare();
    policy.offerSpares();
    policy.maintain();
    const used = trace.reads.slice(start, end);
    const missed = used.filter((block) => directory.slotOf[block] === NONE);
    const fetched: number[] = [];
    for (const blocks of byLayer(trace, missed)) {
      const split = splitMisses(costs, blocks.length, policy.pools[0].offered - fetched.length);
      fetched.push(...blocks.slice(0, split.fetches));
      wait += split.wait;
    }
    policy.report({ used, tokens, fetched: [fetched] }, true);
  }
  policy.commit();
  return perToken(trace, counters.misses, counters.bytesToDevice, wait);
}

/** A yardstick's reader never lacks a spare. */
function judge(trace: Trace, costs: MissCosts, { missed, copies }: Outcome): ReplayResult {
  let misses = 0;
  let wait = 0;
  for (const { start, end } of trace.windows) {
    const blocks = trace.reads.slice(start, end).filter((_, i) => missed[start + i]);
    misses += blocks.length;
    for (const { length } of byLayer(trace, blocks)) wait += splitMisses(costs, length).wait;
  }
  return perToken(trace, misses, copies, wait);
}

/** The distinct blocks of each layer that has any, in the order of the layers. */
function byLayer({ experts }: Trace, blocks: readonly number[]): number[][] {
  const layers: number[][] = [];
  for (const block of new Set(blocks)) (layers[Math.floor(block / experts)] ??= []).push(block);
  return Object.values(layers);
}

function perToken({ reads, tokens }: Trace, misses: number, copies: number, wait: number) {
  return { hitRate: 1 - misses / reads.length, copies: copies / tokens, wait: wait / tokens };
}
