// The device whose memory is RAM and whose streams are queues in this process.

import { cpus, freemem, totalmem } from "node:os";
import { BaseDevice, mapAnonymous } from "../base-device.ts";
import type { DeviceEvent, HostBuffer, HostDevice, HostStream } from "../device.ts";
import { DeviceError } from "../errors.ts";
import { Allocation, hostBuffer } from "../memory.ts";
import { native } from "../native.ts";
import { Queue, Scheduler } from "./scheduler.ts";
import { type CopyFault, copyInline, pass, QueueEvent, QueueStream } from "./stream.ts";

export interface HostDeviceOptions {
  /**
   * For tests: runs queued work as late or as early as the events allow, in an order that this
   * seed decides, and fills new device memory with garbage.
   */
  hostileSeed?: number;
  /** The size of the device's memory. Default: the machine's RAM. */
  memoryBytes?: number;
  /** `allocateHost` pins no more than this at a time. */
  pinLimitBytes?: number;
  /** Asked as each `Stream.copy` is queued. */
  failCopy?: CopyFault;
}

export function openHostDevice(options: HostDeviceOptions = {}): HostDevice {
  return new RamDevice(options);
}

class RamDevice extends BaseDevice implements HostDevice {
  readonly kind = "host";
  readonly #scheduler: Scheduler;
  #allocatedBytes = 0;
  #pinnedBytes = 0;

  constructor(private readonly options: HostDeviceOptions) {
    super();
    this.#scheduler = new Scheduler(options.hostileSeed);
  }

  get name(): string {
    return cpus()[0]?.model.trim() || "CPU";
  }

  memory(): { free: number; total: number } {
    this.scope.checkOpen();
    const total = this.options.memoryBytes;
    if (total === undefined) return { free: freemem(), total: totalmem() };
    return { free: total - this.#allocatedBytes, total };
  }

  allocate(bytes: number): HostBuffer {
    this.scope.checkOpen();
    const free = (this.options.memoryBytes ?? Infinity) - this.#allocatedBytes;
    if (bytes > free) {
      throw new DeviceError(`Out of device memory: ${bytes} bytes wanted, ${free} free`);
    }
    const address = mapAnonymous(bytes);
    this.#allocatedBytes += bytes;
    const buffer = hostBuffer(
      new Allocation(this.scope, { bytes, address, hostAddress: address }, () => {
        this.#allocatedBytes -= bytes;
        this.whenUnused(() => native().unmap(address, bytes));
      }),
    );
    if (this.#scheduler.random) fillWithGarbage(buffer, this.#scheduler.random);
    return buffer;
  }

  createStream(): HostStream {
    this.scope.checkOpen();
    return new QueueStream(this.scope, this.#scheduler, this.options.failCopy);
  }

  createEvent({ timing = false } = {}): DeviceEvent {
    this.scope.checkOpen();
    return new QueueEvent(this.scope, this.#scheduler, timing);
  }

  protected pin(hostAddress: number, bytes: number): Promise<number> {
    const fits = this.#pinnedBytes + bytes <= (this.options.pinLimitBytes ?? Infinity);
    if (fits) this.#pinnedBytes += bytes;
    return Promise.resolve(fits ? hostAddress : 0);
  }

  protected unpin(_hostAddress: number, bytes: number): void {
    this.#pinnedBytes -= bytes;
  }

  protected override runHostCopies(fields: Float64Array, background: boolean): Promise<void> {
    if (!this.#scheduler.random) return super.runHostCopies(fields, background);
    const queue = new Queue();
    this.#scheduler.push(queue, { run: () => copyInline(fields) });
    return pass(this.#scheduler, this.#scheduler.fence(queue));
  }

  protected afterQueuedWork(action: () => void): void {
    // Listening, unlike waiting, leaves the hostile order as lazy as it was.
    const fences = this.#scheduler.fenceAll().filter((fence) => !fence.done);
    let left = fences.length;
    if (left === 0) action();
    for (const fence of fences) fence.listeners.push(() => --left === 0 && action());
  }

  protected finishQueuedWork(): Promise<unknown> {
    return Promise.all(this.#scheduler.fenceAll().map((fence) => this.#scheduler.reach(fence)));
  }
}

function fillWithGarbage(buffer: HostBuffer, random: () => number): void {
  const period = 251; // a prime, so that neighbouring blocks differ
  const stride = period * 2 ** 20;
  for (let offset = 0; offset < buffer.bytes; offset += stride) {
    const view = buffer.slice(offset, Math.min(stride, buffer.bytes - offset)).view();
    const pattern = Uint8Array.from({ length: period }, () => 1 + random() * 255);
    Buffer.from(view.buffer, view.byteOffset, view.length).fill(pattern);
  }
}
