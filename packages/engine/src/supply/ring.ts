// Brings one prefill pass its experts, through a ring of segments on a stream of its own.
//
// The link or the disk sets the pace, so neither must idle. While a layer's dense part runs its
// routing is unknown, and they carry the absent experts that are likeliest to be needed. Once the
// routes are in, they carry the rest of those that are, and nothing else.

import { setImmediate } from "node:timers/promises";
import type { CudaDevice, CudaStream, DeviceEvent } from "@moraine/cuda-runtime";
import type { CacheWindow, ExpertCache } from "@moraine/expert-cache";
import type {
  ExpertFeed,
  FeedRequest,
  ScheduleBuffers,
  Tiles,
} from "../backend/cuda/expert-feed.ts";
import type { ExpertBank } from "../ops/operations.ts";
import { sum } from "../sizes.ts";
import type { HandOff } from "./hand-off.ts";
import { type Rates, splitExperts } from "./rates.ts";
import { Schedule } from "./schedule.ts";

/** A first guess: the link moves one expert while a layer's dense part takes so many tokens. */
const TOKENS_PER_EXPERT = 12;
/** By this factor the guess changes from one layer to the next. */
const AHEAD_STEP = 1.15;
/** With so many routes to an expert on average, nearly every expert has one. */
const ROUTES_THAT_NEED_ALL = 32;
/** How many of a pass's last tokens choose what the slots hold. */
const OBSERVED_TOKENS = 48;

/** The link's stream and its events, which last from pass to pass. */
export class RingLink {
  readonly stream: CudaStream;
  readonly routesReady: DeviceEvent;
  readonly timers: readonly DeviceEvent[];
  private readonly events: Record<"filled" | "read", DeviceEvent>[] = [];

  constructor(private readonly device: CudaDevice) {
    this.stream = device.createStream();
    this.routesReady = device.createEvent();
    this.timers = [0, 1].map(() => device.createEvent({ timing: true }));
  }

  eventsOf(segment: number): Record<"filled" | "read", DeviceEvent> {
    const { device } = this;
    return (this.events[segment] ??= { filled: device.createEvent(), read: device.createEvent() });
  }
}

export interface RingParts {
  readonly cache: ExpertCache;
  readonly stream: CudaStream;
  readonly link: RingLink;
  readonly buffers: ScheduleBuffers;
  readonly rates: Rates;
  /** Absent if the CPU can take no share. */
  readonly handOff?: HandOff;
}

/** Experts that arrive together in one segment. Their reads of the file have begun. */
interface Batch {
  readonly experts: readonly number[];
  readonly segment: number;
  /**
   * Lets its copies start. Call it once the kernels that read the segment's previous batch are
   * queued.
   */
  release(): void;
  cancel(): void;
  /** Resolves when its copies are queued, with the segment's `filled` behind them. */
  readonly queued: Promise<void>;
}

export class Ring implements ExpertFeed {
  readonly canShare: boolean;
  private bankIndex = 0;
  private chunkIndex = 0;
  private nextSegment = 0;
  /** The current layer's, in the order in which they are read. */
  private batches: Batch[] = [];
  private sharing = Promise.resolve(0);
  private timedBytes = 0;
  /** How many experts the link can carry before a layer's routes are known. */
  private ahead: number;
  /** If they are there by then, the link has idled. */
  private aheadFilled?: DeviceEvent;
  /** Each block's routes, and for each of the last tokens the blocks that it used. */
  private readonly totals: Float64Array;
  private readonly recent: number[][];

  constructor(
    private readonly parts: RingParts,
    private readonly window: CacheWindow,
    private readonly request: FeedRequest,
  ) {
    this.canShare = parts.handOff !== undefined;
    this.totals = new Float64Array(parts.cache.hostTable.bytes / 8);
    const length = Math.min(request.chunks[request.chunks.length - 1], OBSERVED_TOKENS);
    this.recent = Array.from({ length }, () => []);
    this.ahead = request.chunks[0] / TOKENS_PER_EXPERT;
    this.sendAhead();
  }

  routed(): void {
    this.parts.stream.record(this.parts.link.routesReady);
  }

  async schedule(shares: boolean): Promise<AsyncIterable<Tiles>> {
    const { link, buffers } = this.parts;
    const bank = this.request.banks[this.bankIndex];
    await link.routesReady.synchronize();
    const schedule = new Schedule(bank, this.request.chunks[this.chunkIndex], buffers);
    const sent = new Set(this.batches.flatMap(({ experts }) => experts));
    const tiers = this.byTier(bank, (expert) => schedule.countOf(expert) > 0 && !sent.has(expert));
    const streamed = shares ? this.shareOut(bank, schedule, tiers.host) : tiers.host;
    if (this.aheadFilled) this.ahead *= this.aheadFilled.done ? AHEAD_STEP : 1 / AHEAD_STEP;
    this.ship(bank, streamed);
    this.ship(bank, tiers.source);
    // The free segments start to fill before the sort takes its time.
    await setImmediate();

    schedule.sortRoutes();
    const inSlots = schedule.addTiles(
      tiers.device,
      tiers.device.map((e) => this.slotOf(bank, e)),
    );
    const inRing = this.batches.map(({ experts, segment }) =>
      schedule.addTiles(
        experts,
        experts.map((_, i) => this.placeIn(segment, i).address),
      ),
    );
    this.observe(bank, schedule);
    return this.deliver(inSlots, inRing);
  }

  answers(): Promise<number> {
    const { sharing } = this;
    this.sharing = Promise.resolve(0);
    return sharing;
  }

  /** Waits until nothing reads the cache or writes the ring, also after a failure. */
  async end(): Promise<void> {
    const { cache, link, rates } = this.parts;
    for (const batch of this.batches) batch.cancel();
    await Promise.allSettled([this.sharing, ...this.batches.map(({ queued }) => queued)]);
    await link.stream.synchronize();
    const [start, end] = link.timers;
    if (this.timedBytes > 0) rates.link.add(this.timedBytes, 1000 * end.millisecondsSince(start));
    cache.observeTotals(this.totals, sum(this.request.chunks));
    cache.observe(this.recent.flat(), this.recent.length);
  }

  private async *deliver(inSlots: Tiles, inRing: readonly Tiles[]): AsyncGenerator<Tiles> {
    const [{ stream, link }, { chunks, ring }] = [this.parts, this.request];
    const isLast = ++this.chunkIndex === chunks.length;
    if (inSlots.count > 0) yield inSlots;
    for (const [i, { segment, queued }] of this.batches.entries()) {
      await queued;
      stream.wait(link.eventsOf(segment).filled);
      if (inRing[i].count > 0) yield inRing[i];
      if (isLast) stream.record(link.eventsOf(segment).read);
      this.batches.at(i + ring.segments)?.release();
    }
    if (!isLast) return;
    [this.bankIndex, this.chunkIndex, this.batches] = [this.bankIndex + 1, 0, []];
    this.sendAhead();
  }

  private sendAhead(): void {
    const { banks, chunks, ring } = this.request;
    const bank = banks.at(this.bankIndex);
    if (!bank) return;
    const { host, source } = this.byTier(bank, () => true);
    if (chunks.length > 1) return this.ship(bank, [...host, ...source]);
    const scoreOf = (expert: number) => this.parts.cache.score(bank.firstBlock + expert);
    const ranked = host.map((expert) => [expert, scoreOf(expert)]).sort((a, b) => b[1] - a[1]);
    this.ahead = Math.max(1, Math.min(this.ahead, ring.segments * ring.segmentExperts));
    this.ship(
      bank,
      ranked.slice(0, this.ahead).map(([expert]) => expert),
    );
    const last = this.batches.at(-1);
    this.aheadFilled = last && this.parts.link.eventsOf(last.segment).filled;
    if (chunks[0] * bank.used >= ROUTES_THAT_NEED_ALL * bank.experts) this.ship(bank, source);
  }

  /**
   * Gives the CPU the experts with the fewest routes. Its time grows with the routes, while the
   * link's is the same for every expert.
   */
  private shareOut(bank: ExpertBank, schedule: Schedule, inRam: number[]): number[] {
    const { handOff, rates } = this.parts;
    if (!handOff) return inRam;
    inRam.sort((a, b) => schedule.countOf(a) - schedule.countOf(b));
    const counts = inRam.map((expert) => schedule.countOf(expert));
    const own = inRam.splice(0, splitExperts(counts, rates.readsPerFetch));
    if (own.length === 0) rates.noteCpu({ requests: 0, experts: 0, routes: 0 }, 0);
    else (this.sharing = handOff.share(bank, schedule, own)).catch(() => {}); // `answers` throws it
    return inRam;
  }

  private ship(bank: ExpertBank, experts: readonly number[]): void {
    const { segments, segmentExperts } = this.request.ring;
    for (let first = 0; first < experts.length; first += segmentExperts) {
      const batch = this.batch(bank, experts.slice(first, first + segmentExperts));
      if (this.batches.push(batch) <= segments) batch.release();
    }
  }

  private batch(bank: ExpertBank, experts: readonly number[]): Batch {
    const { cache, link } = this.parts;
    const segment = this.nextSegment++ % this.request.ring.segments;
    const { filled, read } = link.eventsOf(segment);
    const blocks = experts.map((expert) => bank.firstBlock + expert);
    const targets = experts.map((_, i) => this.placeIn(segment, i));
    const isInRam = (block: number) => cache.locate(block).tier === "host";
    const isTimed = this.timedBytes === 0 && experts.length >= 16 && blocks.every(isInRam);
    if (isTimed) this.timedBytes = experts.length * bank.blockBytes;

    let open!: { resolve: () => void; reject: (reason: Error) => void };
    const released = new Promise<void>((resolve, reject) => (open = { resolve, reject }));
    const ready = Promise.all([released, this.batches.at(-1)?.queued]).then(() => {
      link.stream.wait(read);
      if (isTimed) link.stream.record(link.timers[0]);
    });
    const queued = this.window.ship(blocks, targets, link.stream, ready).then(() => {
      link.stream.record(filled);
      if (isTimed) link.stream.record(link.timers[1]);
    });
    queued.catch(() => void (isTimed && (this.timedBytes = 0))); // `deliver` throws it
    const cancel = () => open.reject(new Error("the pass has ended"));
    return { experts, segment, queued, release: open.resolve, cancel };
  }

  private observe(bank: ExpertBank, schedule: Schedule): void {
    for (let expert = 0; expert < bank.experts; expert++) {
      this.totals[bank.firstBlock + expert] += schedule.countOf(expert);
    }
    if (this.chunkIndex < this.request.chunks.length - 1) return;
    const { routes } = schedule;
    this.recent.forEach((blocks, i) => {
      const end = routes.length - (this.recent.length - 1 - i) * bank.used;
      for (let at = end - bank.used; at < end; at++) blocks.push(bank.firstBlock + routes[at]);
    });
  }

  private byTier(bank: ExpertBank, wanted: (expert: number) => boolean) {
    const tiers: Record<"device" | "host" | "source", number[]> = {
      device: [],
      host: [],
      source: [],
    };
    for (let expert = 0; expert < bank.experts; expert++) {
      if (wanted(expert))
        tiers[this.parts.cache.locate(bank.firstBlock + expert).tier].push(expert);
    }
    return tiers;
  }

  private slotOf(bank: ExpertBank, expert: number): number {
    const place = this.parts.cache.locate(bank.firstBlock + expert);
    return place.tier === "device" ? place.memory.address : 0;
  }

  private placeIn(segment: number, index: number) {
    const { region, segmentExperts, stride } = this.request.ring;
    return region.memory.slice((segment * segmentExperts + index) * stride, stride);
  }
}
