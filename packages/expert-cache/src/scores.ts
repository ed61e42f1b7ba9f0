// How much each block is wanted: an estimate of its reads a token. It blends two moving averages,
// a quick one that follows the text and a slow one that knows which blocks are always popular.
// RAM changes at the pace of a disk, so its "heat" adds a third average, over far more tokens.

import type { Pool } from "./directory.ts";

/** Half-lives are in tokens. They and the weights were chosen on replays of routing traces. */
const RECENT = { halfLife: 8, weight: 0.7 };
const LASTING = { halfLife: 256, weight: 0.3 };
const ENDURING = { halfLife: 8192, weight: 1 };
const GOLDEN_RATIO = (Math.sqrt(5) - 1) / 2;
const PRIOR_SCALE = 1e-200;

export class Scores {
  readonly values: Float64Array;
  private readonly recent: Float64Array;
  private readonly lasting: Float64Array;
  private readonly enduring: Float64Array;
  private readonly heats: Float64Array;
  /** What `enduring` has faded by since it was last brought up to date, and `heats` with it. */
  private enduringKept = 1;
  private isHeatStale = true;
  /**
   * A tiny floor under the averages, which keeps them from the slow denormal numbers. Its
   * golden-ratio steps spread any number of best unread blocks evenly over the block range.
   */
  private readonly priors: Float64Array;
  private notebook = new Int32Array(0);
  private noted?: { used: Int32Array; tokens: number };

  constructor(pools: readonly Pool[]) {
    this.priors = new Float64Array(pools.reduce((n, pool) => n + pool.blocks.length, 0));
    for (const { blocks } of pools) {
      blocks.forEach((block, rank) => {
        this.priors[block] = PRIOR_SCALE * (1 + ((rank * GOLDEN_RATIO) % 1));
      });
    }
    this.values = this.priors.slice();
    this.recent = this.priors.slice();
    this.lasting = this.priors.slice();
    this.enduring = this.priors.slice();
    this.heats = this.priors.slice();
  }

  get heat(): Float64Array {
    this.catchUp();
    if (this.isHeatStale) this.updateHeat();
    return this.heats;
  }

  /** Takes each block's reads over many tokens, as if they were spread evenly. */
  noteTotals(reads: ArrayLike<number>, tokens: number): void {
    const share = kept(ENDURING, tokens);
    this.enduringKept *= share;
    this.updateHeat();
    const each = (ENDURING.weight * (1 - share)) / Math.max(tokens, 1);
    for (let block = 0; block < reads.length; block++) this.enduring[block] += each * reads[block];
    this.isHeatStale = true;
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
    const { used, tokens } = this.noted;
    this.noted = undefined;
    this.fade(kept(RECENT, tokens), kept(LASTING, tokens));
    if ((this.enduringKept *= kept(ENDURING, tokens)) < 0.5) this.updateHeat();
    this.isHeatStale = true;
    const toEnduring = worth(ENDURING, 0) / this.enduringKept;
    for (const block of used) this.enduring[block] += toEnduring;
    const steps = Math.max(tokens, 1);
    const readsBefore = (step: number) => Math.ceil((used.length * step) / steps);
    for (let step = 0; step < steps; step++) {
      const reads = used.subarray(readsBefore(step), readsBefore(step + 1));
      const age = steps - 1 - step;
      this.add(reads, worth(RECENT, age), worth(LASTING, age));
    }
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

  /** `worst` and `best`, by heat. */
  coldest(count: number, candidates: ArrayLike<number>, eligible: Filter): number[] {
    return lowest(this.heat, 1, count, candidates, eligible);
  }

  hottest(count: number, candidates: ArrayLike<number>, eligible: Filter): number[] {
    return lowest(this.heat, -1, count, candidates, eligible);
  }

  private updateHeat(): void {
    const { heats, enduring, enduringKept, priors, values } = this;
    for (let block = 0; block < heats.length; block++) {
      enduring[block] = enduring[block] * enduringKept + priors[block];
      heats[block] = values[block] + enduring[block];
    }
    this.enduringKept = 1;
    this.isHeatStale = false;
  }

  private fade(keptRecent: number, keptLasting: number): void {
    const { values, recent, lasting, priors } = this;
    for (let block = 0; block < values.length; block++) {
      recent[block] = recent[block] * keptRecent + priors[block];
      lasting[block] = lasting[block] * keptLasting + priors[block];
      values[block] = recent[block] + lasting[block];
    }
  }

  private add(reads: Int32Array, toRecent: number, toLasting: number): void {
    const { values, recent, lasting } = this;
    for (const block of reads) {
      recent[block] += toRecent;
      lasting[block] += toLasting;
      values[block] = recent[block] + lasting[block];
    }
  }
}

type Filter = (block: number) => boolean;
type Average = typeof RECENT;

/** The fraction of an average that is left after some tokens. */
function kept({ halfLife }: Average, tokens: number): number {
  return 2 ** (-tokens / halfLife);
}

/** What a read of `age` tokens ago adds to an average. */
function worth(average: Average, age: number): number {
  return average.weight * (1 - kept(average, 1)) * kept(average, age);
}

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
