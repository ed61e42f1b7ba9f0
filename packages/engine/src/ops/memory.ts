// Addresses that are handed out before the memory exists. A model is described, and a pass is
// recorded, with these; so both can be sized for the memory plan without a device.

import type { HostMemory, Memory } from "@moraine/cuda-runtime";

export interface Pointer {
  readonly address: number;
}

/** F32 activations, [rows, width]. */
export interface Tensor extends Pointer {
  readonly rows: number;
  readonly width: number;
}

export const alignUp = (bytes: number, to: number): number => Math.ceil(bytes / to) * to;

// These are classes because a prompt makes thousands of them, and V8 is slow to make and to collect
// objects that have a getter of their own.

class LatePointer implements Pointer {
  constructor(private readonly find: () => number) {}

  get address(): number {
    return this.find();
  }
}

class PlacedTensor implements Tensor {
  constructor(
    private readonly base: Pointer,
    readonly rows: number,
    readonly width: number,
  ) {}

  get address(): number {
    return this.base.address;
  }
}

/** A pointer whose address is asked for only when it is needed. */
export const later = (address: () => number): Pointer => new LatePointer(address);

export const offsetBy = (base: Pointer, bytes: number): Pointer =>
  later(() => base.address + bytes);

export const tensorAt = (base: Pointer, rows: number, width: number): Tensor =>
  new PlacedTensor(base, rows, width);

/** All of its rows are the tensor itself. */
export function sliceRows(tensor: Tensor, first: number, rows: number): Tensor {
  if (rows === tensor.rows) return tensor;
  return tensorAt(offsetBy(tensor, 4 * first * tensor.width), rows, tensor.width);
}

/** A run of an arena. */
export class Region<M extends Memory = Memory> implements Pointer {
  constructor(
    private readonly arena: Arena<M>,
    readonly offset: number,
    readonly bytes: number,
  ) {}

  get address(): number {
    return this.arena.memory.address + this.offset;
  }

  get memory(): M {
    return this.arena.memory.slice(this.offset, this.bytes) as M;
  }

  part(offset: number, bytes: number): Region<M> {
    return new Region(this.arena, this.offset + offset, bytes);
  }
}

/** RAM through which the host and the device talk. */
export type HostRegion = Region<HostMemory>;

/** Where the CPU finds it. */
export const onHost = (region: HostRegion): Pointer => later(() => region.memory.hostAddress);

export function int32s(region: HostRegion): Int32Array {
  const { buffer, byteOffset, length } = region.memory.view();
  return new Int32Array(buffer, byteOffset, length >> 2);
}

export function float32s(region: HostRegion): Float32Array {
  const { buffer, byteOffset, length } = region.memory.view();
  return new Float32Array(buffer, byteOffset, length >> 2);
}

export function dataView(region: HostRegion): DataView {
  const { buffer, byteOffset, length } = region.memory.view();
  return new DataView(buffer, byteOffset, length);
}

const ALIGNMENT = 256;

/** What a region of so many bytes takes of its arena. */
export const regionBytes = (bytes: number): number => alignUp(bytes, ALIGNMENT);

/** Lays out regions one after another, then is bound to memory of `bytes` or more. */
export class Arena<M extends Memory = Memory> {
  private top = 0;
  private peak = 0;
  private bound?: M;

  get bytes(): number {
    return Math.max(this.peak, ALIGNMENT);
  }

  get isEmpty(): boolean {
    return this.peak === 0;
  }

  get memory(): M {
    if (!this.bound) throw new Error("an arena was used before it had memory");
    return this.bound;
  }

  bind(memory: M): void {
    this.bound = memory.slice(0, this.bytes) as M;
  }

  reserve(bytes: number): Region<M> {
    const region = new Region(this, this.top, bytes);
    this.top += regionBytes(bytes);
    this.peak = Math.max(this.peak, this.top);
    return region;
  }

  tensor(rows: number, width: number): Tensor {
    return tensorAt(this.reserve(4 * rows * width), rows, width);
  }

  /** What `body` reserves is free again afterwards. */
  scope(body: () => void): void {
    const top = this.top;
    body();
    this.top = top;
  }
}
