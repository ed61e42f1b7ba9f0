// The cache's geometry: its pools, where each slot lies, and how much RAM each mode takes.
// Pure arithmetic, shared by opening and by `cacheFootprint` so that the two cannot disagree.

import type { CacheOptions } from "./contract.ts";
import { CacheError, requireInteger } from "./errors.ts";

export interface CacheShape extends Pick<
  CacheOptions,
  "slots" | "mode" | "budgetBytes" | "maxLoanBytes"
> {
  /** Bytes of each block. */
  sizes: ArrayLike<number>;
}

/** The blocks of one size. Any of its slots and buffers can hold any of them. */
export interface PoolLayout {
  readonly size: number;
  readonly stride: number;
  readonly blocks: number;
  /** Its fraction of all blocks, by which it shares every cache-wide allowance. */
  readonly share: number;
  readonly slots: number;
  readonly buffers: number;
  /** How many of the buffers are left free at opening, for write-backs. */
  readonly spareBuffers: number;
  /** How many are kept free under a budget, for write-backs and for reads of the source. */
  readonly reserve: number;
  /** Whether RAM has room for every block without a slot, so that none is left to the source. */
  readonly complete: boolean;
}

export interface Layout {
  readonly mode: CacheShape["mode"];
  readonly pools: readonly PoolLayout[];
  readonly poolOfBlock: Int32Array;
  readonly poolOfSlot: Int32Array;
  /** Where each slot starts in the arena; one more entry marks the end. */
  readonly slotOffsets: Float64Array;
  /** Staging is so many buffers that fit the largest block. */
  readonly stagingBlocks: number;
  readonly stagingStride: number;
  /** Bytes of one table, padded. */
  readonly tableBytes: number;
}

const ALIGNMENT = 16;
const MAX_STAGING_BLOCKS = 64;
/** A disk reads this far ahead of a reader that is not yet ready for its blocks. */
const MAX_READ_AHEAD_BYTES = 256 * 2 ** 20;
const MAX_SPARE_BUFFERS = 768;

const aligned = (bytes: number) => Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
export const sum = (values: readonly number[]) => values.reduce((a, b) => a + b, 0);

/** The bytes of device memory and of RAM that opening such a cache allocates. */
export function cacheFootprint(shape: CacheShape): { deviceBytes: number; hostBytes: number } {
  const { pools, stagingBlocks, stagingStride, tableBytes } = planLayout(shape);
  const overhead = stagingBlocks * stagingStride + 2 * tableBytes;
  return {
    deviceBytes: sum(pools.map((pool) => pool.slots * pool.stride)),
    hostBytes: sum(pools.map((pool) => pool.buffers * pool.stride)) + overhead,
  };
}

export function planLayout(shape: CacheShape): Layout {
  checkShape(shape);
  const { mode, budgetBytes = Infinity, maxLoanBytes = 0 } = shape;
  const total = shape.sizes.length;
  const slots = Math.min(shape.slots, total);
  const { poolOfBlock, sizes, counts } = groupBySize(shape.sizes);
  const strides = sizes.map(aligned);
  const arena = dealSlots(slots, counts, strides);
  const slotCounts = slotsByPool(arena, counts.length, [0, slots]);
  const lendable = slotsByPool(arena, counts.length, slotsUnder(arena, 0, maxLoanBytes));

  // Every empty or lent slot puts one more block in RAM. The largest loans are short, so one
  // reserve serves both.
  const turnovers = counts.map((blocks, pool) => {
    const most = slotCounts[pool] < blocks ? (MAX_SPARE_BUFFERS * blocks) / total : 0;
    return Math.ceil(Math.min(slotCounts[pool] / 8, most));
  });
  const needs = counts.map(
    (blocks, pool) => blocks - slotCounts[pool] + Math.max(turnovers[pool], lendable[pool]),
  );
  const neededBytes = sum(needs.map((buffers, pool) => buffers * strides[pool]));
  const complete = mode !== "budget" || budgetBytes >= neededBytes;

  const pools = counts.map((blocks, pool): PoolLayout => {
    const afforded = complete ? needs[pool] : Math.floor((needs[pool] * budgetBytes) / neededBytes);
    const reserve = Math.min(turnovers[pool], afforded >> 4);
    const buffers = mode === "mirror" ? blocks : afforded;
    const absent = blocks - slotCounts[pool];
    return {
      size: sizes[pool],
      stride: strides[pool],
      blocks,
      share: blocks / total,
      slots: slotCounts[pool],
      buffers,
      spareBuffers: mode === "mirror" ? 0 : Math.max(reserve, buffers - absent),
      reserve,
      complete,
    };
  });
  const stagingStride = strides.reduce((a, b) => Math.max(a, b));
  const readAhead = complete ? 0 : Math.min(MAX_READ_AHEAD_BYTES / stagingStride, total / 64);
  const stagingBlocks = Math.min(MAX_STAGING_BLOCKS, 2 * Math.ceil(slots / 16));
  return {
    mode,
    pools,
    poolOfBlock,
    ...arena,
    stagingBlocks: Math.max(stagingBlocks, Math.floor(readAhead)),
    stagingStride,
    tableBytes: aligned(8 * total),
  };
}

type Arena = Pick<Layout, "poolOfSlot" | "slotOffsets">;

/** Consecutive slots: the first, and the one after the last. */
export type SlotRange = readonly [first: number, end: number];

/** The slots that some bytes of the arena touch. */
export function slotsUnder({ slotOffsets }: Arena, offset: number, bytes: number): SlotRange {
  const first = slotOffsets.findLastIndex((start) => start <= offset);
  const end = slotOffsets.findIndex((start) => start >= offset + bytes);
  return [first, end < 0 ? slotOffsets.length - 1 : end];
}

function slotsByPool({ poolOfSlot }: Arena, pools: number, range: SlotRange): number[] {
  const counts = Array.from({ length: pools }, () => 0);
  for (const pool of poolOfSlot.subarray(...range)) counts[pool]++;
  return counts;
}

function checkShape({ sizes, slots, mode, budgetBytes, maxLoanBytes = 0 }: CacheShape): void {
  const refuse = (message: string) => new CacheError("invalid-argument", message);
  requireInteger("the number of blocks", sizes.length, 1);
  requireInteger("slots", slots, 1);
  if (!["mirror", "resident", "budget"].includes(mode)) {
    throw refuse(`mode must be "mirror", "resident" or "budget", not "${mode}"`);
  }
  if (mode === "budget" && !(budgetBytes !== undefined && budgetBytes >= 0)) {
    throw refuse(`budget mode needs budgetBytes of 0 or more, not ${budgetBytes}`);
  }
  if (!(maxLoanBytes >= 0)) throw refuse(`maxLoanBytes must be 0 or more, not ${maxLoanBytes}`);
}

function groupBySize(blockSizes: ArrayLike<number>) {
  const poolOfBlock = new Int32Array(blockSizes.length);
  const sizes: number[] = [];
  const counts: number[] = [];
  for (let block = 0, pool = -1; block < blockSizes.length; block++) {
    const size = blockSizes[block];
    if (pool < 0 || size !== sizes[pool]) pool = sizes.indexOf(size);
    if (pool < 0) {
      requireInteger(`the size of block ${block}`, size, 1);
      pool = sizes.push(size) - 1;
      counts.push(0);
    }
    poolOfBlock[block] = pool;
    counts[pool]++;
  }
  return { poolOfBlock, sizes, counts };
}

/**
 * Gives each next slot to the pool furthest behind its share. So every prefix of the arena is
 * shared in proportion too: a loan starves no pool, and one more slot never shrinks the footprint.
 */
function dealSlots(slots: number, counts: readonly number[], strides: readonly number[]): Arena {
  const poolOfSlot = new Int32Array(slots);
  const slotOffsets = new Float64Array(slots + 1);
  const dealt = new Int32Array(counts.length);
  for (let slot = 0; slot < slots; slot++) {
    let next = 0;
    for (let pool = 1; pool < counts.length; pool++) {
      if ((dealt[pool] + 0.5) * counts[next] < (dealt[next] + 0.5) * counts[pool]) next = pool;
    }
    dealt[next]++;
    poolOfSlot[slot] = next;
    slotOffsets[slot + 1] = slotOffsets[slot] + strides[next];
  }
  return { poolOfSlot, slotOffsets };
}
