// Allocations, their slices and views, and the checks that keep native code inside them.

import type { DeviceBuffer, HostBuffer, HostMemory, Memory } from "./device.ts";
import { checkInteger, DeviceError } from "./errors.ts";
import { native } from "./native.ts";
import { Owned, type Scope } from "./resource.ts";

const GIB = 2 ** 30;
const MAX_VIEW_BYTES = 2 * GIB;

interface Extent {
  bytes: number;
  /** 0 if the device cannot reach it. */
  address: number;
  /** 0 if it is not in RAM. */
  hostAddress: number;
  isFile?: boolean;
}

export class Allocation extends Owned {
  /** Node 20 aborts on a buffer over 4 GiB, so views share buffers of 3 GiB, one GiB apart. */
  readonly #windows = new Map<number, ArrayBuffer>();

  constructor(
    scope: Scope,
    readonly extent: Readonly<Extent>,
    private readonly giveBack: () => void,
  ) {
    super(scope, "memory");
  }

  view(offset: number, bytes: number): Uint8Array {
    this.checkLive();
    checkInteger("A view's size", bytes, MAX_VIEW_BYTES);
    const start = offset - (offset % GIB);
    let window = this.#windows.get(start);
    if (!window) {
      const length = Math.min(GIB + MAX_VIEW_BYTES, this.extent.bytes - start);
      window = native().view(this.extent.hostAddress + start, length);
      this.#windows.set(start, window);
    }
    return new Uint8Array(window, offset - start, bytes);
  }

  protected release(): void {
    for (const window of this.#windows.values()) native().detach(window);
    this.#windows.clear();
    this.giveBack();
  }
}

export class Slice implements Memory {
  constructor(
    readonly allocation: Allocation,
    readonly offset: number,
    readonly bytes: number,
  ) {}

  get address(): number {
    this.allocation.checkLive();
    const { address } = this.allocation.extent;
    if (address === 0) throw new DeviceError("RAM that is not pinned has no device address");
    return address + this.offset;
  }

  slice(offset: number, bytes = this.bytes - offset): Memory {
    return new Slice(this.allocation, this.locate(offset, bytes), bytes);
  }

  /** Where a range of this slice starts in the allocation. */
  protected locate(offset: number, bytes: number): number {
    this.allocation.checkLive();
    const whole = Number.isInteger(offset) && Number.isInteger(bytes);
    if (whole && offset >= 0 && bytes >= 0 && offset + bytes <= this.bytes) {
      return this.offset + offset;
    }
    throw new DeviceError(`${bytes} bytes at ${offset} are out of range of ${this.bytes} bytes`);
  }
}

export class HostSlice extends Slice implements HostMemory {
  get hostAddress(): number {
    this.allocation.checkLive();
    return this.allocation.extent.hostAddress + this.offset;
  }

  get pinned(): boolean {
    return this.allocation.extent.address !== 0;
  }

  override slice(offset: number, bytes = this.bytes - offset): HostSlice {
    return new HostSlice(this.allocation, this.locate(offset, bytes), bytes);
  }

  view(): Uint8Array {
    return this.allocation.view(this.offset, this.bytes);
  }
}

export function deviceBuffer(allocation: Allocation): DeviceBuffer {
  const whole = new Slice(allocation, 0, allocation.extent.bytes);
  return Object.assign(whole, { free: () => allocation.free() });
}

export function hostBuffer(allocation: Allocation): HostBuffer {
  const whole = new HostSlice(allocation, 0, allocation.extent.bytes);
  return Object.assign(whole, { free: () => allocation.free() });
}

export function readable(scope: Scope, memory: Memory): Slice {
  if (!(memory instanceof Slice)) throw new DeviceError("The memory was not made by a device");
  memory.allocation.checkUsableIn(scope);
  return memory;
}

export function writable(scope: Scope, memory: Memory): Slice {
  const slice = readable(scope, memory);
  if (slice.allocation.extent.isFile) throw new DeviceError("A mapped file is read-only");
  return slice;
}

export function checkCopy(target: Slice, source: Slice): void {
  if (target.bytes !== source.bytes) {
    throw new DeviceError(`Cannot copy ${source.bytes} bytes into ${target.bytes} bytes`);
  }
  const distance = Math.abs(target.offset - source.offset);
  if (target.allocation === source.allocation && distance < target.bytes) {
    throw new DeviceError("A copy's target overlaps its source");
  }
}
