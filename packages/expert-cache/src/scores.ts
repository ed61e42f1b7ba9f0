// How much each block is wanted: its reads, each worth half as much every 16 tokens.

import type { Pool } from "./directory.ts";

const HALF_LIFE_TOKENS = 16;
const GROWTH = 2 ** (1 / HALF_LIFE_TOKENS);
const RESCALE_AT = 2 ** 256;
const GOLDEN_RATIO = (Math.sqrt(5) - 1) / 2;
const PRIOR_SCALE = 1e-200;

export class Scores {
  /** In units of `weight`. New reads weigh more, so that no token has to touch the old ones. */
  readonly values: Float64Array;
  /** What a read adds now. */
  weight = 1;
  private notebook = new Int32Array(0);
  private noted?: { used: Int32Array; tokens: number };

  constructor(private readonly pools: readonly Pool[]) {
    this.values = new Float64Array(pools.reduce((n, pool) => n + pool.blocks.length, 0));
    this.rescale();
  }

  /** Keeps reads for `catchUp`. The copy that it returns lasts until the next call. */
  note(used: ArrayLike<number>, tokens: number): Int32Array {
    this.catchUp();
    if (used.length > this.notebook.length) this.notebook = new Int32Array(2 * used.length);
    this.notebook.set(used);
    this.noted = { used: this.notebook.subarray(0, used.length), tokens };
    return this.noted.used;
  }

  /** Spreads the noted reads over their tokens, oldest first. Call before reading `values`. */
  catchUp(): void {
    if (!this.noted) return;
    const { values } = this;
    const { used, tokens } = this.noted;
    this.noted = undefined;
    const steps = Math.max(tokens, 1);
    for (let step = 1, read = 0; step <= steps; step++) {
      if (tokens > 0) this.weight *= GROWTH;
      if (this.weight > RESCALE_AT) this.rescale();
      const { weight } = this;
      const end = Math.ceil((used.length * step) / steps);
      for (; read < end; read++) values[used[read]] += weight;
    }
  }

  /**
   * Returns to a weight of 1. No score falls below a tiny prior, whose golden-ratio steps spread
   * any number of best unread blocks evenly over the block range.
   */
  private rescale(): void {
    for (const { blocks } of this.pools) {
      for (let rank = 0; rank < blocks.length; rank++) {
        const prior = PRIOR_SCALE * (1 + ((rank * GOLDEN_RATIO) % 1));
        this.values[blocks[rank]] = Math.max(this.values[blocks[rank]] / this.weight, prior);
      }
    }
    this.weight = 1;
  }

  /** The `count` lowest-scored of the eligible candidates, lowest first. */
  worst(count: number, candidates: ArrayLike<number>, eligible: Filter): number[] {
    this.catchUp();
    return lowest(this.values, 1, count, candidates, eligible);
  }

  /** The `count` highest-scored of the eligible candidates, highest first. */
  best(count: number, candidates: ArrayLike<number>, eligible: Filter): number[] {
    this.catchUp();
    return lowest(this.values, -1, count, candidates, eligible);
  }
}

type Filter = (block: number) => boolean;

/**
 * One pass that keeps a heap of the lowest `sign × score`, with the highest of them on top. Most
 * candidates cost one comparison with it. Negative candidates stand for free places.
 */
function lowest(
  scores: Float64Array,
  sign: number,
  count: number,
  candidates: ArrayLike<number>,
  eligible: Filter,
): number[] {
  if (count <= 0) return [];
  const heap: number[] = [];
  let bar = Infinity;
  for (let i = 0; i < candidates.length; i++) {
    const block = candidates[i];
    if (block < 0 || sign * scores[block] >= bar || !eligible(block)) continue;
    if (heap.length < count) siftUp(heap, block, scores, sign);
    else siftDown(heap, block, scores, sign);
    if (heap.length === count) bar = sign * scores[heap[0]];
  }
  for (let size = heap.length - 1; size > 0; size--) {
    const highest = heap[0];
    siftDown(heap, heap[size], scores, sign, size);
    heap[size] = highest;
  }
  return heap;
}

function siftUp(heap: number[], block: number, scores: Float64Array, sign: number): void {
  const key = sign * scores[block];
  let at = heap.push(block) - 1;
  while (at > 0 && sign * scores[heap[(at - 1) >> 1]] < key) {
    heap[at] = heap[(at - 1) >> 1];
    at = (at - 1) >> 1;
  }
  heap[at] = block;
}

/** Replaces the top of the heap's first `size` entries. */
function siftDown(
  heap: number[],
  block: number,
  scores: Float64Array,
  sign: number,
  size = heap.length,
): void {
  const key = sign * scores[block];
  let at = 0;
  for (let child = 1; child < size; child = 2 * at + 1) {
    if (child + 1 < size && sign * scores[heap[child + 1]] > sign * scores[heap[child]]) child++;
    if (sign * scores[heap[child]] <= key) break;
    heap[at] = heap[child];
    at = child;
  }
  heap[at] = block;
}
