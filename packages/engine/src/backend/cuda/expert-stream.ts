// Brings a prefill chunk's experts to the GPU, through a ring of segments on a stream of its own.
//
// The link sets the pace, so it must never idle. While a layer's dense part runs its routing is
// unknown, and the link carries the absent experts that are likeliest to be needed. Once the routes
// are in, it carries the rest of those that are, and nothing else.

import type {
  CudaDevice,
  CudaStream,
  DeviceEvent,
  HostBuffer,
  HostMemory,
  Memory,
} from "@moraine/cuda-runtime";
import type { BlockSource, ExpertCache } from "@moraine/expert-cache";
import { alignUp } from "../../ops/memory.ts";
import type { ExpertBank } from "../../ops/operations.ts";
import { setUint64 } from "../structs.ts";

/** An ExpertTile of launch_args.h: its size, and its most routes. */
export const TILE_BYTES = 16;
const TILE_ROUTES = 64;
const MAX_SEGMENTS = 10;
/** The link moves one expert in about the time that a layer's dense part takes for these tokens. */
const TOKENS_PER_EXPERT = 32;
/** How many of a chunk's last tokens the cache learns from. */
const OBSERVED_TOKENS = 48;

const clamp = (value: number, low: number, high: number): number =>
  Math.min(Math.max(Math.ceil(value), low), high);

export function ringShape(banks: readonly ExpertBank[], tokens: number) {
  const most = (field: "experts" | "blockBytes") =>
    Math.max(0, ...banks.map((bank) => bank[field]));
  const segments = clamp(2 + tokens / 1024, 3, MAX_SEGMENTS);
  const segmentExperts = Math.min(clamp(tokens / 32, 16, 64), most("experts"));
  const stride = most("blockBytes");
  return { segments, segmentExperts, stride, bytes: segments * segmentExperts * stride };
}

const orderBytes = (bank: ExpertBank, tokens: number): number =>
  alignUp(4 * tokens * bank.used, 16);

/** The routes sorted by expert, then the tiles. */
export function scheduleBytes(bank: ExpertBank, tokens: number): number {
  const tiles = bank.experts + Math.ceil((tokens * bank.used) / TILE_ROUTES);
  return orderBytes(bank, tokens) + tiles * TILE_BYTES;
}

export interface Experts {
  readonly cache: ExpertCache;
  readonly source: BlockSource;
}

/** Pinned, and `scheduleBytes` each: the GPU writes a layer's routes, and reads its schedule. */
export type ScheduleBuffers = Readonly<Record<"routes" | "schedule", HostBuffer>>;

/** Experts that arrive together. Those in slots have no segment. */
interface Batch {
  readonly experts: readonly number[];
  readonly segment?: number;
  sent?: boolean;
  firstTile: number;
  tiles: number;
}

interface Schedule {
  readonly memory: HostMemory;
  readonly tilesOffset: number;
  /** Each batch's readers must be queued before the next batch is asked for. */
  readonly batches: Iterable<{ firstTile: number; tiles: number }>;
}

const int32s = (memory: HostMemory): Int32Array => {
  const bytes = memory.view();
  return new Int32Array(bytes.buffer, bytes.byteOffset, bytes.length >> 2);
};

export class ExpertStream {
  /** Bytes brought to the GPU, and experts read from the file, since loading. */
  readonly counters = { bytesToDevice: 0, sourceReads: 0 };
  private readonly link: CudaStream;
  private readonly routesReady: DeviceEvent;
  private readonly events: { filled: DeviceEvent; read: DeviceEvent }[];
  private chunk!: ReturnType<typeof ringShape> & { tokens: number; ring: Memory };
  private upcoming: ExpertBank[] = [];
  private sentAhead: Batch[] = [];
  private nextSegment = 0;
  /** For each of the chunk's last tokens, the blocks that it used. */
  private recent: number[][] = [];

  constructor(
    device: CudaDevice,
    private readonly stream: CudaStream,
    private readonly experts: Experts,
    private readonly allBanks: readonly ExpertBank[],
    readonly buffers: ScheduleBuffers,
  ) {
    this.link = device.createStream();
    this.routesReady = device.createEvent();
    this.events = Array.from({ length: MAX_SEGMENTS }, () => ({
      filled: device.createEvent(),
      read: device.createEvent(),
    }));
  }

  /** Starts a chunk that will run `banks` in order. A window of the cache must be open. */
  begin(banks: readonly ExpertBank[], tokens: number, ring: Memory): void {
    this.chunk = { ...ringShape(this.allBanks, tokens), tokens, ring };
    this.upcoming = [...banks];
    this.nextSegment = 0;
    this.recent = Array.from({ length: Math.min(tokens, OBSERVED_TOKENS) }, () => []);
    this.sendAhead();
  }

  /** Call once the copy to `routes` is queued. */
  routed(): void {
    this.stream.record(this.routesReady);
  }

  async schedule(bank: ExpertBank): Promise<Schedule> {
    await this.routesReady.synchronize();
    const routes = int32s(this.buffers.routes).subarray(0, this.chunk.tokens * bank.used);
    const starts = new Int32Array(bank.experts + 1);
    for (let route = 0; route < routes.length; route++) starts[routes[route] + 1]++;

    const sent = new Set(this.sentAhead.flatMap((batch) => batch.experts));
    const [present, absent] = this.byPresence(bank, (e) => starts[e + 1] > 0 && !sent.has(e));
    const inSlots: Batch = { experts: present, firstTile: 0, tiles: 0 };
    const batches = [inSlots, ...this.sentAhead, ...this.batch(absent)];
    // The ring's free segments are filled at once, before the sort takes its time.
    for (const batch of batches.slice(1, 1 + this.chunk.segments)) this.send(bank, batch);

    for (let expert = 0; expert < bank.experts; expert++) starts[expert + 1] += starts[expert];
    const [order, next] = [int32s(this.buffers.schedule), starts.slice()];
    for (let route = 0; route < routes.length; route++) order[next[routes[route]]++] = route;
    const tilesOffset = orderBytes(bank, this.chunk.tokens);
    this.writeTiles(bank, batches, starts, tilesOffset);
    this.recent.forEach((blocks, i) => {
      const end = routes.length - (this.recent.length - 1 - i) * bank.used;
      for (let at = end - bank.used; at < end; at++) blocks.push(bank.firstBlock + routes[at]);
    });
    return { memory: this.buffers.schedule, tilesOffset, batches: this.deliver(bank, batches) };
  }

  async end(): Promise<void> {
    for (const blocks of this.recent.splice(0)) this.experts.cache.observe(blocks, 1);
    await this.link.synchronize();
  }

  private *deliver(bank: ExpertBank, batches: readonly Batch[]): Generator<Batch> {
    for (const batch of batches) {
      const events = batch.segment === undefined ? undefined : this.events[batch.segment];
      if (events) this.send(bank, batch);
      if (events) this.stream.wait(events.filled);
      if (batch.tiles > 0) yield batch;
      if (events) this.stream.record(events.read);
    }
    this.sendAhead();
  }

  private sendAhead(): void {
    const bank = this.upcoming.shift();
    this.sentAhead = [];
    if (!bank) return;
    const { tokens, segments, segmentExperts } = this.chunk;
    const [, absent] = this.byPresence(bank, () => true);
    const scores = new Map(absent.map((e) => [e, this.experts.cache.score(bank.firstBlock + e)]));
    absent.sort((a, b) => scores.get(b)! - scores.get(a)!);
    const count = Math.min(Math.floor(tokens / TOKENS_PER_EXPERT), segments * segmentExperts);
    this.sentAhead = this.batch(absent.slice(0, count));
    for (const batch of this.sentAhead) this.send(bank, batch);
  }

  /** The wanted experts that are in a slot, and those that are not. */
  private byPresence(bank: ExpertBank, wanted: (expert: number) => boolean): number[][] {
    const lists: number[][] = [[], []];
    for (let expert = 0; expert < bank.experts; expert++) {
      if (!wanted(expert)) continue;
      const { tier } = this.experts.cache.locate(bank.firstBlock + expert);
      lists[tier === "device" ? 0 : 1].push(expert);
    }
    return lists;
  }

  private batch(experts: readonly number[]): Batch[] {
    const { segments, segmentExperts } = this.chunk;
    return Array.from({ length: Math.ceil(experts.length / segmentExperts) }, (_, i) => ({
      experts: experts.slice(i * segmentExperts, (i + 1) * segmentExperts),
      segment: this.nextSegment++ % segments,
      firstTile: 0,
      tiles: 0,
    }));
  }

  private ringOffset(segment: number, index: number): number {
    return (segment * this.chunk.segmentExperts + index) * this.chunk.stride;
  }

  /** The readers of the segment's last batch must have been queued. */
  private send(bank: ExpertBank, batch: Batch): void {
    if (batch.sent) return;
    batch.sent = true;
    const { cache, source } = this.experts;
    const { filled, read } = this.events[batch.segment!];
    this.link.wait(read);
    batch.experts.forEach((expert, index) => {
      const block = bank.firstBlock + expert;
      const place = cache.locate(block);
      const pieces =
        place.tier === "source" ? source.pieces(block) : [{ offset: 0, source: place.memory }];
      for (const piece of pieces) {
        const offset = this.ringOffset(batch.segment!, index) + piece.offset;
        this.link.copy(this.chunk.ring.slice(offset, piece.source.bytes), piece.source);
      }
      this.counters.bytesToDevice += bank.blockBytes;
      if (place.tier === "source") this.counters.sourceReads++;
    });
    this.link.record(filled);
  }

  private writeTiles(bank: ExpertBank, batches: Batch[], starts: Int32Array, offset: number): void {
    const bytes = this.buffers.schedule.view();
    const view = new DataView(bytes.buffer, bytes.byteOffset + offset);
    let tile = 0;
    for (const batch of batches) {
      batch.firstTile = tile;
      batch.experts.forEach((expert, index) => {
        const place = this.experts.cache.locate(bank.firstBlock + expert);
        const address =
          place.tier === "device"
            ? place.memory.address
            : this.chunk.ring.address + this.ringOffset(batch.segment!, index);
        for (let first = starts[expert]; first < starts[expert + 1]; first += TILE_ROUTES) {
          const at = TILE_BYTES * tile++;
          setUint64(view, at, address);
          view.setInt32(at + 8, first, true);
          view.setInt32(at + 12, Math.min(TILE_ROUTES, starts[expert + 1] - first), true);
        }
      });
      batch.tiles = tile - batch.firstTile;
    }
  }
}
