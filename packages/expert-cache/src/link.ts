// Moves bytes between slots, RAM and the source. Copies with pinned RAM go straight onto a stream
// and are polled. The others pass through pinned staging, because a driver's copy with unpinned
// memory blocks its caller; so do write-backs without rotation.

import type { Device, DeviceEvent, HostMemory, Stream } from "@moraine/cuda-runtime";
import type { BlockSource } from "./contract.ts";
import { NONE } from "./directory.ts";
import { STAGING_LANES } from "./layout.ts";
import { copiesFromSource, type Resources, type Storage } from "./storage.ts";
import type { Link, Move } from "./transfers.ts";

/** Moves that share an event. Fewer would publish sooner, at the price of more polling. */
const FLIGHT_MOVES = 32;

interface LinkOptions {
  device: Device;
  source: BlockSource;
  rotate: boolean;
  duplex: boolean;
  log: (message: string) => void;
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
  /** For each staging lane, the end of the work queued on it. */
  private readonly lanes = Array.from({ length: STAGING_LANES }, () => Promise.resolve());
  private nextLane = 0;
  private readonly tasks = new Set<Promise<void>>();
  private ended: Move[] = [];
  private failure?: { error: unknown };

  constructor(
    readonly options: LinkOptions,
    private readonly storage: Storage,
    private readonly resources: Resources,
  ) {
    const queue = () => ({ stream: resources.add(options.device.createStream()), flights: [] });
    this.refills = queue();
    this.evictions = options.duplex ? queue() : this.refills;
    this.queues = [...new Set([this.refills, this.evictions])];
  }

  get refillStream(): Stream {
    return this.refills.stream;
  }

  /** The refill stream too, without duplex. */
  get evictionStream(): Stream {
    return this.evictions.stream;
  }

  /** Whether `rethrow` has something to throw. */
  get failed(): boolean {
    return this.failure !== undefined;
  }

  takeEvent(): DeviceEvent {
    return this.idleEvents.pop() ?? this.resources.add(this.options.device.createEvent());
  }

  returnEvent(event: DeviceEvent): void {
    this.idleEvents.push(event);
  }

  send(moves: readonly Move[]): void {
    const { kind } = moves[0];
    if (kind === "load") return this.track(moves, "direct", this.load(moves));
    const queue = kind === "writeBack" ? this.evictions : this.refills;
    const direct = moves.filter((move) => !this.needsStaging(move));
    const staged = moves.filter((move) => this.needsStaging(move));
    for (const group of groups(direct, FLIGHT_MOVES)) this.launch(queue, group);
    for (const group of groups(staged, this.storage.layout.laneBlocks)) {
      const lane = this.nextLane++ % STAGING_LANES;
      const work = this.lanes[lane].then(() => this.stage(queue.stream, group, lane));
      this.lanes[lane] = work.catch(() => {});
      this.track(group, "staged", work);
    }
  }

  landed(): readonly Move[] {
    for (const queue of this.queues) this.poll(queue);
    const { ended } = this;
    if (ended.length > 0) this.ended = [];
    return ended;
  }

  /** Resolves once every move sent so far has ended, well or not. */
  async drain(): Promise<void> {
    for (const { stream, flights } of this.queues) {
      for (const flight of flights.splice(0)) this.follow(stream, flight);
    }
    await Promise.all(this.tasks);
  }

  /** Throws the first failure since the last call. */
  rethrow(): void {
    const { failure } = this;
    this.failure = undefined;
    if (failure) throw failure.error;
  }

  private needsStaging({ kind, from, to }: Move): boolean {
    const { buffers, staging } = this.storage;
    if (kind === "writeBack") return !(this.options.rotate && buffers[to].pinned);
    return kind === "fill" && (from === NONE || (staging.pinned && !buffers[from].pinned));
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
      this.track(moves, "direct", drainThenThrow([queue.stream], error));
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

  /** Waits for a flight instead of polling it. Only its own event tells whether it went well. */
  private follow(stream: Stream, { moves, event }: Flight): void {
    const work = event
      .synchronize()
      .catch((error: unknown) => drainThenThrow([stream], error))
      .finally(() => this.returnEvent(event));
    this.track(moves, "direct", work);
  }

  private async load(moves: readonly Move[]): Promise<void> {
    const { device, source } = this.options;
    const { buffers } = this.storage;
    await device.copyHost(moves.flatMap((m) => copiesFromSource(source, m.block, buffers[m.to])));
  }

  private async stage(stream: Stream, moves: readonly Move[], lane: number): Promise<void> {
    const { device, source } = this.options;
    const { storage } = this;
    const { laneBlocks, laneStride } = storage.layout;
    const stops = moves.map(({ block }, i): HostMemory =>
      storage.staging.slice((lane * laneBlocks + i) * laneStride, source.sizes[block]),
    );
    if (moves[0].kind === "writeBack") {
      await runOn([stream], () =>
        moves.forEach(({ from }, i) => stream.copy(stops[i], storage.slot(from))),
      );
      await device.copyHost(
        moves.map(({ to }, i) => ({ target: storage.buffers[to], source: stops[i] })),
      );
      return;
    }
    await device.copyHost(
      moves.flatMap(({ block, from }, i) =>
        from === NONE
          ? copiesFromSource(source, block, stops[i])
          : { target: stops[i], source: storage.buffers[from] },
      ),
    );
    await runOn([stream], () =>
      moves.forEach(({ to }, i) => stream.copy(storage.slot(to), stops[i])),
    );
  }

  private track(moves: readonly Move[], outcome: Move["outcome"], work: Promise<void>): void {
    const task = work
      .then(
        () => this.end(moves, outcome),
        (error: unknown) => {
          this.end(moves, "failed");
          if (!this.failure) this.options.log(`an expert cache copy failed: ${String(error)}`);
          this.failure ??= { error };
        },
      )
      .finally(() => this.tasks.delete(task));
    this.tasks.add(task);
  }

  private end(moves: readonly Move[], outcome: Move["outcome"]): void {
    for (const move of moves) {
      move.outcome = outcome;
      this.ended.push(move);
    }
  }
}

/** Queues work and waits for it. Even after an error, none of it is still running on return. */
export async function runOn(streams: readonly Stream[], enqueue: () => void): Promise<void> {
  try {
    enqueue();
    await Promise.all(streams.map((stream) => stream.synchronize()));
  } catch (error) {
    await drainThenThrow(streams, error);
  }
}

async function drainThenThrow(streams: readonly Stream[], error: unknown): Promise<never> {
  await Promise.allSettled(streams.map(async (stream) => stream.synchronize()));
  throw error;
}

export function groups<T>(items: readonly T[], size: number): T[][] {
  const result: T[][] = [];
  for (let at = 0; at < items.length; at += size) result.push(items.slice(at, at + size));
  return result;
}
