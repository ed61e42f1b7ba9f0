// The one mover of bytes between slots, RAM and the source. Copies with pinned RAM go straight onto
// a stream and are polled. The others pass through staging; so do write-backs without rotation.

import type { Device, DeviceEvent, HostMemory, Memory, Stream } from "@moraine/cuda-runtime";
import type { BlockSource } from "./contract.ts";
import { copiesFromSource, type Resources, type Storage } from "./storage.ts";
import type { Link, Move } from "./transfers.ts";

/** Moves that share an event. Fewer would publish sooner, at the price of more polling. */
const FLIGHT_MOVES = 32;
/** Units of staging that are read at once. With more, the first would arrive no sooner. */
const READERS = 2;

interface LinkOptions {
  device: Device;
  source: BlockSource;
  rotate: boolean;
  duplex: boolean;
  log: (message: string) => void;
}

/** A block on its way to the device, from its buffer or else from the source. */
export interface Parcel {
  readonly block: number;
  readonly home: HostMemory | undefined;
  readonly target: Memory;
}

interface Flight {
  readonly moves: readonly Move[];
  readonly event: DeviceEvent;
}

/** A stream, and its direct copies in the order in which they will land. */
interface Queue {
  readonly stream: Stream;
  readonly flights: Flight[];
}

export class DeviceLink implements Link {
  private readonly refills: Queue;
  private readonly evictions: Queue;
  private readonly queues: readonly Queue[];
  private readonly idleEvents: DeviceEvent[] = [];
  /** For each reader, the end of the reads that it has been given. */
  private readonly readers = Array.from({ length: READERS }, () => Promise.resolve());
  private nextReader = 0;
  /** Loads wait until a disk has nothing more urgent to do, except while the cache opens. */
  isOpening = true;
  private readonly tasks = new Set<Promise<void>>();
  private ended: Move[] = [];
  private failure?: { error: unknown };

  constructor(
    private readonly options: LinkOptions,
    private readonly storage: Storage,
    private readonly resources: Resources,
  ) {
    const queue = () => ({ stream: resources.add(options.device.createStream()), flights: [] });
    this.refills = queue();
    this.evictions = options.duplex ? queue() : this.refills;
    this.queues = [...new Set([this.refills, this.evictions])];
  }

  /** Whether `rethrow` has something to throw. */
  get failed(): boolean {
    return this.failure !== undefined;
  }

  private takeEvent(): DeviceEvent {
    return this.idleEvents.pop() ?? this.resources.add(this.options.device.createEvent());
  }

  private returnEvent(event: DeviceEvent): void {
    this.idleEvents.push(event);
  }

  send(moves: readonly Move[]): void {
    const { kind } = moves[0];
    if (kind === "load") return this.track(moves, "direct", this.load(moves));
    const queue = kind === "writeBack" ? this.evictions : this.refills;
    const direct = moves.filter((move) => !this.needsStaging(move));
    const staged = moves.filter((move) => this.needsStaging(move));
    for (const group of groups(direct, FLIGHT_MOVES)) this.launch(queue, group);
    for (const unit of groups(staged, this.storage.staging.unit)) {
      this.track(
        unit,
        "staged",
        kind === "fill" ? this.stageFills(unit) : this.stageWriteBacks(unit),
      );
    }
  }

  /** See `CacheWindow.ship`. */
  async ship(parcels: readonly Parcel[], stream: Stream, ready: Promise<void>): Promise<void> {
    const staged = parcels.filter(({ home }) => !this.isDirect(home));
    const queued = groups(staged, this.storage.staging.unit).map(
      (unit) =>
        new Promise<void>((resolve, reject) => {
          this.watch(this.stageUp(unit, stream, ready, resolve).catch(reject));
        }),
    );
    const direct = ready.then(() => {
      for (const { home, target } of parcels) if (this.isDirect(home)) stream.copy(target, home);
    });
    for (const result of await Promise.allSettled([direct, ...queued])) {
      if (result.status === "rejected") throw result.reason;
    }
  }

  /** Brings a block into ordinary memory, from its slot or its buffer if it has one. */
  async read(block: number, slot: Memory | undefined, home: HostMemory | undefined) {
    const bytes = new Uint8Array(this.options.source.sizes[block]);
    const { stream } = this.evictions;
    await this.storage.staging.with([bytes.length], async ([stop]) => {
      if (slot && !home) await runOn(stream, () => stream.copy(stop, slot));
      else await this.gather([{ block, home }], [stop]);
      bytes.set(stop.view());
    });
    return bytes;
  }

  landed(): readonly Move[] {
    for (const queue of this.queues) this.poll(queue);
    const { ended } = this;
    if (ended.length > 0) this.ended = [];
    return ended;
  }

  /** Resolves once every move sent so far has ended, well or not. */
  async drain(): Promise<void> {
    this.followAll();
    await Promise.all(this.tasks);
  }

  /** Resolves once `landed` has a move to give, or at once if none is in flight. */
  async anyEnded(): Promise<void> {
    this.followAll();
    while (this.ended.length === 0 && this.tasks.size > 0) await Promise.race(this.tasks);
  }

  /** Throws the first failure since the last call. */
  rethrow(): void {
    const { failure } = this;
    this.failure = undefined;
    if (failure) throw failure.error;
  }

  private needsStaging({ kind, from, to }: Move): boolean {
    const { buffers } = this.storage;
    if (kind === "writeBack") return !(this.options.rotate && buffers[to].pinned);
    return kind === "fill" && !this.isDirect(buffers[from]);
  }

  private isDirect(home: HostMemory | undefined): home is HostMemory {
    return home !== undefined && (home.pinned || !this.storage.staging.pinned);
  }

  private launch(queue: Queue, moves: readonly Move[]): void {
    const { storage } = this;
    try {
      for (const { kind, from, to } of moves) {
        const target = kind === "writeBack" ? storage.buffers[to] : storage.slot(to);
        queue.stream.copy(target, kind === "fill" ? storage.buffers[from] : storage.slot(from));
      }
      const event = this.takeEvent();
      queue.stream.record(event);
      queue.flights.push({ moves, event });
    } catch (error) {
      this.track(moves, "direct", drainThenThrow(queue.stream, error));
    }
  }

  private poll({ stream, flights }: Queue): void {
    while (flights.length > 0) {
      const [flight] = flights;
      try {
        if (!flight.event.done) return;
        this.end(flight.moves, "direct");
        this.returnEvent(flight.event);
      } catch {
        this.follow(stream, flight); // meets the same error, and drains the stream
      }
      flights.shift();
    }
  }

  private followAll(): void {
    for (const { stream, flights } of this.queues) {
      for (const flight of flights.splice(0)) this.follow(stream, flight);
    }
  }

  /** Waits for a flight instead of polling it. Only its own event tells whether it went well. */
  private follow(stream: Stream, { moves, event }: Flight): void {
    const work = event
      .synchronize()
      .catch((error: unknown) => drainThenThrow(stream, error))
      .finally(() => this.returnEvent(event));
    this.track(moves, "direct", work);
  }

  private async load(moves: readonly Move[]): Promise<void> {
    const { device, source } = this.options;
    const { buffers } = this.storage;
    const copies = moves.flatMap(({ block, to }) => copiesFromSource(source, block, buffers[to]));
    await device.copyHost(copies, { background: !this.isOpening });
  }

  private stageFills(moves: readonly Move[]): Promise<void> {
    const { storage } = this;
    const parcels = moves.map(({ block, from, to }) => {
      return { block, home: storage.buffers[from], target: storage.slot(to) };
    });
    return this.stageUp(parcels, this.refills.stream);
  }

  /** Resolves when the parcels have arrived, and calls `onQueued` when they are on the stream. */
  private stageUp(
    parcels: readonly Parcel[],
    stream: Stream,
    ready?: Promise<void>,
    onQueued?: () => void,
  ): Promise<void> {
    return this.storage.staging.with(this.sizesOf(parcels), async (stops) => {
      await this.gather(parcels, stops);
      await ready;
      await runOn(stream, () => {
        parcels.forEach(({ target }, i) => stream.copy(target, stops[i]));
        onQueued?.();
      });
    });
  }

  private stageWriteBacks(moves: readonly Move[]): Promise<void> {
    const { storage } = this;
    const { stream } = this.evictions;
    return storage.staging.with(this.sizesOf(moves), async (stops) => {
      await runOn(stream, () => {
        moves.forEach(({ from }, i) => stream.copy(stops[i], storage.slot(from)));
      });
      const copies = moves.map(({ to }, i) => ({ target: storage.buffers[to], source: stops[i] }));
      await this.options.device.copyHost(copies);
    });
  }

  /** Fills staging from RAM and the source, in the order of the calls. */
  private gather(parcels: readonly Omit<Parcel, "target">[], stops: HostMemory[]): Promise<void> {
    const { device, source } = this.options;
    const copies = parcels.flatMap(({ block, home }, i) =>
      home ? { target: stops[i], source: home } : copiesFromSource(source, block, stops[i]),
    );
    const reader = this.nextReader++ % READERS;
    const reading = this.readers[reader].then(() => device.copyHost(copies));
    this.readers[reader] = reading.catch(() => {});
    return reading;
  }

  private sizesOf(items: readonly { block: number }[]): number[] {
    return items.map(({ block }) => this.options.source.sizes[block]);
  }

  /** `drain` waits for it. It must not reject. */
  private watch(work: Promise<void>): void {
    const task = work.finally(() => this.tasks.delete(task));
    this.tasks.add(task);
  }

  private track(moves: readonly Move[], outcome: Move["outcome"], work: Promise<void>): void {
    const fail = (error: unknown): void => {
      this.end(moves, "failed");
      if (!this.failure) this.options.log(`an expert cache copy failed: ${String(error)}`);
      this.failure ??= { error };
    };
    this.watch(work.then(() => this.end(moves, outcome), fail));
  }

  private end(moves: readonly Move[], outcome: Move["outcome"]): void {
    for (const move of moves) {
      move.outcome = outcome;
      this.ended.push(move);
    }
  }
}

/** Queues work and waits for it. Even after an error, none of it is still running on return. */
async function runOn(stream: Stream, enqueue: () => void): Promise<void> {
  try {
    enqueue();
    await stream.synchronize();
  } catch (error) {
    await drainThenThrow(stream, error);
  }
}

async function drainThenThrow(stream: Stream, error: unknown): Promise<never> {
  await Promise.allSettled([(async () => stream.synchronize())()]);
  throw error;
}

export function groups<T>(items: readonly T[], size: number): T[][] {
  const result: T[][] = [];
  for (let at = 0; at < items.length; at += size) result.push(items.slice(at, at + size));
  return result;
}
