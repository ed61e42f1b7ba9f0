// Brings a prefill chunk's experts to the GPU, through a ring of segments on a stream of its own.
//
// The link sets the pace, so it must never idle. While a layer's dense part runs its routing is
// unknown, and the link carries the absent experts that are likeliest to be needed. Once the routes
// are in, it carries the rest of those that are, and nothing else.

import type { CudaDevice, CudaStream, DeviceEvent, Memory } from "@moraine/cuda-runtime";
import type { BlockSource, ExpertCache } from "@moraine/expert-cache";
import type { ExpertBank } from "../../ops/operations.ts";
import type { CpuShare } from "./cpu-share.ts";
import { Schedule, type ScheduleBuffers, type Tiles } from "./expert-schedule.ts";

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

export interface Experts {
  readonly cache: ExpertCache;
  readonly source: BlockSource;
}

/** Experts that arrive together. Those in slots have no segment. */
interface Batch {
  readonly experts: readonly number[];
  readonly segment?: number;
  sent?: boolean;
}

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

  /**
   * Writes the layer's schedule, and gives its batches of tiles. Each one's readers must be queued
   * before the next is asked for. The experts that `cpu` takes are in none.
   */
  async schedule(bank: ExpertBank, tileRoutes: number, cpu?: CpuShare): Promise<Iterable<Tiles>> {
    await this.routesReady.synchronize();
    await cpu?.end();
    const schedule = new Schedule(bank, this.chunk.tokens, tileRoutes, this.buffers);
    const sent = new Set(this.sentAhead.flatMap((batch) => batch.experts));
    const [present, absent] = this.byPresence(bank, (e) => schedule.countOf(e) > 0 && !sent.has(e));
    const streamed = this.batch(cpu?.start(bank, schedule, absent) ?? absent);
    const batches: Batch[] = [{ experts: present }, ...this.sentAhead, ...streamed];
    // The ring's free segments are filled at once, before the sort takes its time.
    for (const batch of batches.slice(1, 1 + this.chunk.segments)) this.send(bank, batch);

    schedule.sortRoutes();
    const tiles = batches.map((batch) =>
      schedule.addTiles(batch.experts, this.blocksOf(bank, batch)),
    );
    const { routes } = schedule;
    this.recent.forEach((blocks, i) => {
      const end = routes.length - (this.recent.length - 1 - i) * bank.used;
      for (let at = end - bank.used; at < end; at++) blocks.push(bank.firstBlock + routes[at]);
    });
    return this.deliver(bank, batches, tiles);
  }

  async end(): Promise<void> {
    const recent = this.recent.splice(0);
    this.experts.cache.observe(recent.flat(), recent.length);
    await this.link.synchronize();
  }

  private *deliver(
    bank: ExpertBank,
    batches: readonly Batch[],
    tiles: readonly Tiles[],
  ): Generator<Tiles> {
    for (const [i, batch] of batches.entries()) {
      const events = batch.segment === undefined ? undefined : this.events[batch.segment];
      if (events) this.send(bank, batch);
      if (events) this.stream.wait(events.filled);
      if (tiles[i].count > 0) yield tiles[i];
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
    const scores = new Float64Array(bank.experts);
    for (const expert of absent)
      scores[expert] = this.experts.cache.score(bank.firstBlock + expert);
    absent.sort((a, b) => scores[b] - scores[a]);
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

  /** The addresses at which kernels find a batch's experts. */
  private blocksOf(bank: ExpertBank, { experts, segment }: Batch): number[] {
    return experts.map((expert, index) => {
      const place = this.experts.cache.locate(bank.firstBlock + expert);
      if (place.tier === "device") return place.memory.address;
      return this.chunk.ring.address + this.ringOffset(segment!, index);
    });
  }
}
