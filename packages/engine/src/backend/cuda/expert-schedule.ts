// What a layer's expert kernels read in prefill: the routes sorted by expert, then the tiles.

import type { HostBuffer, HostMemory } from "@moraine/cuda-runtime";
import { alignUp } from "../../ops/memory.ts";
import type { ExpertBank } from "../../ops/operations.ts";
import { setUint64 } from "../structs.ts";

/** An ExpertTile of launch_args.h: its size, and its most routes in a long and a short prompt. */
const TILE_BYTES = 16;
export const LONG_TILE_ROUTES = 64;
export const SHORT_TILE_ROUTES = 4;

/** Pinned, and `scheduleBytes` each: the GPU writes a layer's routes, and reads its schedule. */
export type ScheduleBuffers = Readonly<Record<"routes" | "schedule", HostBuffer>>;

/** Consecutive tiles, from so many bytes into the schedule. */
export interface Tiles {
  readonly offset: number;
  readonly count: number;
}

const orderBytes = (bank: ExpertBank, tokens: number): number =>
  alignUp(4 * tokens * bank.used, 16);

export function scheduleBytes(bank: ExpertBank, tokens: number, tileRoutes: number): number {
  const tiles = bank.experts + Math.ceil((tokens * bank.used) / tileRoutes);
  return orderBytes(bank, tokens) + tiles * TILE_BYTES;
}

export function int32s(memory: HostMemory): Int32Array {
  const bytes = memory.view();
  return new Int32Array(bytes.buffer, bytes.byteOffset, bytes.length >> 2);
}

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
    private readonly tileRoutes: number,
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

  /** For experts that kernels find at `addresses`. */
  addTiles(experts: readonly number[], addresses: readonly number[]): Tiles {
    const { starts, tileRoutes, words, end: offset } = this;
    const view = new DataView(words.buffer, words.byteOffset);
    experts.forEach((expert, i) => {
      for (let first = starts[expert]; first < starts[expert + 1]; first += tileRoutes) {
        setUint64(view, this.end, addresses[i]);
        view.setInt32(this.end + 8, first, true);
        view.setInt32(this.end + 12, Math.min(tileRoutes, starts[expert + 1] - first), true);
        this.end += TILE_BYTES;
      }
    });
    return { offset, count: (this.end - offset) / TILE_BYTES };
  }
}
