// What prefill on CUDA asks of the host: in each layer, to sort the routes and bring the experts.
// supply/ring.ts does that. The sizes are here, since a recording reserves the room.

import { alignUp, type HostRegion, type Region } from "../../ops/memory.ts";
import { TILE_SIDE } from "../../ops/native.gen.ts";
import type { ExpertBank } from "../../ops/operations.ts";
import { sizeOf } from "../structs.ts";

const MOST_STREAMING_SEGMENTS = 8;
const MOST_SEGMENT_EXPERTS = 64;

/** The VRAM that experts without a slot pass through. */
export interface RingShape {
  readonly segments: number;
  readonly segmentExperts: number;
  readonly stride: number;
}

export interface FeedRequest {
  /** In the order of the pass, each once. */
  readonly banks: readonly ExpertBank[];
  readonly chunks: readonly number[];
  readonly ring: RingShape & { readonly region: Region };
}

/** The GPU writes a layer's routes, and reads its schedule: the routes by expert, then the tiles. */
export type ScheduleBuffers = Readonly<Record<"routes" | "schedule", HostRegion>>;

/** Consecutive tiles, from so many bytes into the schedule. */
export interface Tiles {
  readonly offset: number;
  readonly count: number;
}

/** It hears of each bank once for each chunk. */
export interface ExpertFeed {
  /** Whether the CPU may compute some experts. */
  readonly canShare: boolean;
  /** Call once the transfer of the routes is queued. */
  routed(): void;
  /** Likewise for the inputs of the CPU's share. */
  sentInputs(): void;
  /**
   * Writes the schedule, and gives its batches of tiles. Each one's readers must be queued before
   * the next is asked for. With `shares`, the experts that the CPU takes are in none.
   */
  schedule(shares: boolean): Promise<AsyncIterable<Tiles>>;
  /** Waits for the CPU's share, and gives its number of routes. */
  answers(): Promise<number>;
}

const clamp = (value: number, low: number, high: number): number =>
  Math.min(Math.max(Math.ceil(value), low), high);

/**
 * One chunk streams a layer through a few segments, about twice what the link brings during a dense
 * part. Several chunks need all of it at once.
 */
export function ringShape(banks: readonly ExpertBank[], chunks: readonly number[]): RingShape {
  const most = (field: "experts" | "blockBytes") => Math.max(0, ...banks.map((b) => b[field]));
  const [tokens, experts, stride] = [chunks[0], most("experts"), most("blockBytes")];
  if (chunks.length === 0) return { segments: 0, segmentExperts: 0, stride };
  const wholeLayer = Math.ceil(experts / MOST_SEGMENT_EXPERTS);
  if (chunks.length > 1) {
    return {
      segments: wholeLayer,
      segmentExperts: Math.min(MOST_SEGMENT_EXPERTS, experts),
      stride,
    };
  }
  return {
    segments: clamp(Math.min(tokens / 32, 2 * wholeLayer), 4, MOST_STREAMING_SEGMENTS),
    segmentExperts: Math.min(clamp(12 + tokens / 64, 16, MOST_SEGMENT_EXPERTS), experts),
    stride,
  };
}

export const orderBytes = (bank: ExpertBank, tokens: number): number =>
  alignUp(4 * tokens * bank.used, 16);

export function scheduleBytes(bank: ExpertBank, tokens: number): number {
  const tiles = bank.experts + Math.ceil((tokens * bank.used) / TILE_SIDE);
  return orderBytes(bank, tokens) + tiles * sizeOf("ExpertTile");
}
