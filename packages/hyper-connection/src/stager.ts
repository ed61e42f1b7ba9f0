// Brings originals from RAM through two device slots, on a stream of its own: one slot is filled
// while the other is read. Two waits keep that safe. A reader waits for its slot's fill, and a fill
// waits for the slot's earlier readers.

import type { Device, DeviceEvent, HostMemory, Memory, Stream } from "@moraine/cuda-runtime";
import type { Range } from "./layout.ts";
import { WaitTimer } from "./wait-timer.ts";

/** The parts of a pair that live in RAM, and where each goes in a slot. */
export type Cargo = readonly { source: HostMemory; place: Range }[];

interface Slot {
  readonly memory: Memory;
  readonly filled: DeviceEvent;
  /** The pair that it holds, or will once `filled` is done. */
  index?: number;
  /** Whether readers may still be queued on it. */
  held: boolean;
}

export class Stager {
  stagedBytes = 0;
  readonly timer: WaitTimer;
  readonly #stream: Stream;
  readonly #read: DeviceEvent;
  readonly #slots: Slot[];

  constructor(
    device: Device,
    slots: readonly Memory[],
    private readonly cargoes: readonly Cargo[],
  ) {
    this.timer = new WaitTimer(device);
    this.#stream = device.createStream();
    this.#read = device.createEvent();
    this.#slots = slots.map((memory) => ({ memory, filled: device.createEvent(), held: false }));
  }

  /** Starts staging the first pair from `index` on that needs it, if a slot is free. */
  prefetch(index: number): void {
    while (index < this.cargoes.length && this.cargoes[index].length === 0) index++;
    if (index < this.cargoes.length) this.#stage(index);
  }

  /** The slot with the pair, as work that is queued on `reader` from now on will see it. */
  hold(index: number, reader: Stream): Memory {
    const slot = this.#stage(index);
    if (!slot)
      throw new RangeError(`Release a pair before acquiring ${index}: both slots are held`);
    this.timer.wait(reader, slot.filled);
    slot.held = true;
    return slot.memory;
  }

  release(index: number, reader: Stream): void {
    const slot = this.#slots.find((each) => each.held && each.index === index);
    if (!slot) return;
    slot.held = false;
    slot.index = undefined;
    // The next pair's fill is queued already, so only the fills after it wait for these readers.
    reader.record(this.#read);
    this.#stream.wait(this.#read);
  }

  /** Forgets what was prefetched. Resolves when the stream has run dry, however that went. */
  async reset(): Promise<void> {
    for (const slot of this.#slots) Object.assign(slot, { index: undefined, held: false });
    this.timer.collect();
    // A failed fill has failed its reader too. Taking the error here lets the next sweep start anew.
    await this.#stream.synchronize().catch(() => {});
  }

  async close(): Promise<void> {
    await this.reset();
    const events = [this.#read, ...this.#slots.map(({ filled }) => filled)];
    for (const resource of [this.timer, this.#stream, ...events]) resource.free();
  }

  #stage(index: number): Slot | undefined {
    const present = this.#slots.find((slot) => slot.index === index);
    const slot = present ?? this.#slots.find(({ held }) => !held);
    if (present || !slot) return slot;

    slot.index = undefined;
    for (const { source, place } of this.cargoes[index]) {
      this.#stream.copy(slot.memory.slice(place.offset, place.bytes), source);
      this.stagedBytes += place.bytes;
    }
    this.#stream.record(slot.filled);
    slot.index = index;
    return slot;
  }
}
