// What a layer's expert kernels read in prefill: the routes sorted by expert, then the tiles.

import { orderBytes, type ScheduleBuffers, type Tiles } from "../backend/cuda/expert-feed.ts";
import { setUint64, sizeOf } from "../backend/structs.ts";
import { int32s } from "../ops/memory.ts";
import { TILE_SIDE } from "../ops/native.gen.ts";
import type { ExpertBank } from "../ops/operations.ts";

export class Schedule {
  /** Each route's expert. */
  readonly routes: Int32Array;
  /** Where each expert's routes start in the order. */
  private readonly starts: Int32Array;
  private readonly words: Int32Array;
  private end: number;

  constructor(
    bank: ExpertBank,
    readonly tokens: number,
    buffers: ScheduleBuffers,
  ) {
    const routes = (this.routes = int32s(buffers.routes).subarray(0, tokens * bank.used));
    const starts = (this.starts = new Int32Array(bank.experts + 1));
    for (let route = 0; route < routes.length; route++) starts[routes[route] + 1]++;
    for (let expert = 0; expert < bank.experts; expert++) starts[expert + 1] += starts[expert];
    this.words = int32s(buffers.schedule);
    this.end = orderBytes(bank, tokens);
  }

  countOf(expert: number): number {
    return this.starts[expert + 1] - this.starts[expert];
  }

  sortRoutes(): void {
    const [{ routes, words }, next] = [this, this.starts.slice()];
    for (let route = 0; route < routes.length; route++) words[next[routes[route]]++] = route;
  }

  /** Writes a Miss for each of the experts' routes, an expert's together, and counts them. */
  listMisses(experts: readonly number[], misses: Int32Array): number {
    const next = new Int32Array(this.starts.length).fill(-1);
    let count = 0;
    for (const expert of experts) {
      next[expert] = count;
      count += this.countOf(expert);
    }
    for (let route = 0, { routes } = this; route < routes.length; route++) {
      const expert = routes[route];
      if (next[expert] >= 0) misses.set([expert, route], 2 * next[expert]++);
    }
    return count;
  }

  /** Kernels find `experts[i]` at `addressOf(i)`. */
  addTiles(experts: readonly number[], addressOf: (i: number) => number): Tiles {
    const { starts, words, end: offset } = this;
    const tileBytes = sizeOf("ExpertTile");
    const view = new DataView(words.buffer, words.byteOffset);
    experts.forEach((expert, i) => {
      for (let first = starts[expert]; first < starts[expert + 1]; first += TILE_SIDE) {
        setUint64(view, this.end, addressOf(i));
        view.setInt32(this.end + 8, first, true);
        view.setInt32(this.end + 12, Math.min(TILE_SIDE, starts[expert + 1] - first), true);
        this.end += tileBytes;
      }
    });
    return { offset, count: (this.end - offset) / tileBytes };
  }
}
