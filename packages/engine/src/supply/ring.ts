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
import type { HandOff } from "./hand-off.ts";
import { ObservedRoutes } from "./observed-routes.ts";
import { Guess, type Rates, splitExperts } from "./rates.ts";
import { Schedule } from "./schedule.ts";

/** A first guess: the link moves one expert while a layer's dense part takes so many tokens. */
const TOKENS_PER_EXPERT = 12;
/** An idle link is worse than one that brings an expert which may not be needed. */
const AHEAD_STEPS = { up: 1.15, down: 0.93, least: 1 };
/** With so many routes to an expert on average, nearly every expert has one. */
const ROUTES_THAT_NEED_ALL = 32;

/** The link's stream and its events, which last from pass to pass. */
export class RingLink {
  readonly stream: CudaStream;
  /** These three are recorded on the GPU's own stream, in each layer. */
  readonly routesReady: DeviceEvent;
  readonly inputsReady: DeviceEvent;
  readonly expertsDone: DeviceEvent;
  readonly timers: readonly DeviceEvent[];
  private readonly events: Record<"filled" | "read", DeviceEvent>[] = [];

  constructor(private readonly device: CudaDevice) {
    this.stream = device.createStream();
    [this.routesReady, this.inputsReady, this.expertsDone] = [0, 1, 2].map(() =>
      device.createEvent(),
    );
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
  hasArrived(): boolean;
}

/** Where a layer's experts are. That stays so while the pass's window is open. */
interface Places {
  /** Each expert's address, or 0. */
  readonly slots: Float64Array;
  readonly device: number[];
  /** Those that are not on their way yet. */
  readonly host: number[];
  readonly source: number[];
}

export class Ring implements ExpertFeed {
  readonly canShare: boolean;
  private bankIndex = 0;
  private chunkIndex = 0;
  private nextSegment = 0;
  /** The current layer's, in the order in which they are read. */
  private batches: Batch[] = [];
  private places?: Places;
  private sharing = Promise.resolve(0);
  private timedBytes = 0;
  /** How many experts the link can carry before a layer's routes are known. */
  private readonly ahead: Guess;
  /** The last of them. If it is there by then, the link has idled. */
  private lastAhead?: Batch;
  private readonly observed: ObservedRoutes;

  constructor(
    private readonly parts: RingParts,
    private readonly window: CacheWindow,
    private readonly request: FeedRequest,
  ) {
    const most = request.ring.segments * request.ring.segmentExperts;
    this.canShare = parts.handOff !== undefined;
    this.observed = new ObservedRoutes(parts.cache, request);
    this.ahead = new Guess(request.chunks[0] / TOKENS_PER_EXPERT, { ...AHEAD_STEPS, most });
    this.sendAhead();
  }

  routed(): void {
    this.parts.stream.record(this.parts.link.routesReady);
  }

  sentInputs(): void {
    this.parts.stream.record(this.parts.link.inputsReady);
  }

  async schedule(shares: boolean): Promise<AsyncIterable<Tiles>> {
    const { link, buffers } = this.parts;
    const { banks, chunks } = this.request;
    const bank = banks[this.bankIndex];
    await link.routesReady.synchronize();
    const schedule = new Schedule(bank, chunks[this.chunkIndex], buffers);
    const { slots, ...tiers } = this.places!;
    const [device, host, source] = [tiers.device, tiers.host, tiers.source].map((experts) =>
      experts.filter((expert) => schedule.countOf(expert) > 0),
    );
    this.ship(bank, shares ? this.shareOut(bank, schedule, host) : host);
    this.ship(bank, source);
    if (this.lastAhead) this.ahead.correct(this.lastAhead.hasArrived());
    // The free segments start to fill before the sort takes its time.
    await setImmediate();

    schedule.sortRoutes();
    const inSlots = schedule.addTiles(device, (i) => slots[device[i]]);
    const inRing = this.batches.map(({ experts, segment }) =>
      schedule.addTiles(experts, (i) => this.placeIn(segment, i).address),
    );
    this.observed.add(bank, schedule, this.chunkIndex === chunks.length - 1);
    return this.deliver(inSlots, inRing);
  }

  async answers(): Promise<number> {
    const { link, rates } = this.parts;
    const count = await this.sharing;
    this.sharing = Promise.resolve(0);
    if (count > 0) rates.chunkShare.correct(!link.expertsDone.done);
    return count;
  }

  /** Waits until nothing reads the cache or writes the ring, also after a failure. */
  async end(): Promise<void> {
    const { link, rates } = this.parts;
    for (const batch of this.batches) batch.cancel();
    await Promise.allSettled([this.sharing, ...this.batches.map(({ queued }) => queued)]);
    await link.stream.synchronize();
    const [start, end] = link.timers;
    if (this.timedBytes > 0) rates.link.add(this.timedBytes, 1000 * end.millisecondsSince(start));
    this.observed.report();
  }

  /**
   * A small launch leaves much of the card idle, so a batch takes along those after it that have
   * arrived. It stops at half of the ring, so that the link has the other half meanwhile.
   */
  private async *deliver(inSlots: Tiles, inRing: readonly Tiles[]): AsyncGenerator<Tiles> {
    const [{ stream, link }, { chunks, ring }, { batches }] = [this.parts, this.request, this];
    const isLast = ++this.chunkIndex === chunks.length;
    for (let first = 0, end = 0, tiles = inSlots; ; first = end++) {
      if (end > first) {
        await batches[first].queued;
        stream.wait(link.eventsOf(batches[first].segment).filled);
        tiles = inRing[first];
      }
      let { count } = tiles;
      while (2 * (end - first) < ring.segments && batches.at(end)?.hasArrived()) {
        count += inRing[end++].count;
      }
      if (count > 0) yield { offset: tiles.offset, count };
      for (let i = first; isLast && i < end; i++) {
        stream.record(link.eventsOf(batches[i].segment).read);
        batches.at(i + ring.segments)?.release();
      }
      if (end === batches.length) break;
    }
    stream.record(link.expertsDone);
    if (!isLast) return;
    [this.bankIndex, this.chunkIndex, this.batches] = [this.bankIndex + 1, 0, []];
    this.sendAhead();
  }

  private sendAhead(): void {
    const { banks, chunks } = this.request;
    const bank = banks.at(this.bankIndex);
    if (!bank) return;
    const { host, source } = (this.places = this.locate(bank));
    if (chunks.length > 1) return this.ship(bank, [...host.splice(0), ...source.splice(0)]);
    const scores = new Float64Array(bank.experts);
    for (const expert of host) scores[expert] = this.parts.cache.score(bank.firstBlock + expert);
    host.sort((a, b) => scores[b] - scores[a]);
    this.ship(bank, host.splice(0, this.ahead.value));
    this.lastAhead = this.batches.at(-1);
    if (chunks[0] * bank.used >= ROUTES_THAT_NEED_ALL * bank.experts) {
      this.ship(bank, source.splice(0));
    }
  }

  /**
   * Gives the CPU the experts with the fewest routes. Its time grows with the routes, while the
   * link's is the same for every expert.
   */
  private shareOut(bank: ExpertBank, schedule: Schedule, inRam: number[]): number[] {
    const { handOff, link, rates } = this.parts;
    if (!handOff) return inRam;
    inRam.sort((a, b) => schedule.countOf(a) - schedule.countOf(b));
    const counts = inRam.map((expert) => schedule.countOf(expert));
    const own = inRam.splice(0, splitExperts(counts, rates.readsPerFetch * rates.chunkShare.value));
    if (own.length === 0) {
      rates.noteCpu({ requests: 0, experts: 0, routes: 0 }, 0);
    } else {
      this.sharing = link.inputsReady.synchronize().then(() => handOff.share(bank, schedule, own));
      this.sharing.catch(() => {}); // `answers` throws it
    }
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

    let isQueued = false;
    let open!: { resolve: () => void; reject: (reason: Error) => void };
    const released = new Promise<void>((resolve, reject) => (open = { resolve, reject }));
    const ready = Promise.all([released, this.batches.at(-1)?.queued]).then(() => {
      link.stream.wait(read);
      if (isTimed) link.stream.record(link.timers[0]);
    });
    const queued = this.window.ship(blocks, targets, link.stream, ready).then(() => {
      link.stream.record(filled);
      if (isTimed) link.stream.record(link.timers[1]);
      isQueued = true;
    });
    queued.catch(() => void (isTimed && (this.timedBytes = 0))); // `deliver` throws it
    const cancel = () => open.reject(new Error("the pass has ended"));
    const hasArrived = () => isQueued && filled.done;
    return { experts, segment, queued, release: open.resolve, cancel, hasArrived };
  }

  private locate({ experts, firstBlock }: ExpertBank): Places {
    const places: Places = { slots: new Float64Array(experts), device: [], host: [], source: [] };
    for (let expert = 0; expert < experts; expert++) {
      const place = this.parts.cache.locate(firstBlock + expert);
      places[place.tier].push(expert);
      if (place.tier === "device") places.slots[expert] = place.memory.address;
    }
    return places;
  }

  private placeIn(segment: number, index: number) {
    const { region, segmentExperts, stride } = this.request.ring;
    return region.memory.slice((segment * segmentExperts + index) * stride, stride);
  }
}
