// Fills the C structs of native/ from plain objects, by the layouts that the compiler reported.
// A field `row_bytes` is taken from the property `rowBytes`; other properties are ignored.

import { alignUp } from "../ops/memory.ts";
import type { Structs } from "../ops/native.gen.ts";
import { addon, type FieldLayout } from "./addon.ts";

type Writer = (view: DataView, offset: number, value: unknown) => void;

const TWO_TO_32 = 2 ** 32;

/** Addresses and offsets stay within ±2^53, so a double holds them and no BigInt is needed. */
export function setUint64(view: DataView, offset: number, value: number): void {
  view.setUint32(offset, value % TWO_TO_32, true);
  view.setUint32(offset + 4, Math.floor(value / TWO_TO_32), true);
}

const SCALARS: Readonly<Record<string, Writer>> = {
  int32: (view, offset, value) => view.setInt32(offset, Number(value), true),
  int64: (view, offset, value) => setUint64(view, offset, value as number),
  float: (view, offset, value) => view.setFloat32(offset, value as number, true),
  pointer: (view, offset, value) => setUint64(view, offset, (value as { address: number }).address),
};

const writers = new Map<string, Writer>();

function fieldWriter(struct: string, field: FieldLayout): Writer {
  const key = field.name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
  const write = SCALARS[field.type] ?? structWriter(field.type);
  const { offset, bytes, length } = field;
  return (view, base, object) => {
    const value = (object as Record<string, unknown>)[key];
    if (value === undefined) throw new TypeError(`${struct} needs a value for ${key}`);
    if (value === null) return;
    if (length === 0) return write(view, base + offset, value);
    const items = value as unknown[];
    if (items.length > length) throw new RangeError(`${key} is too long`);
    for (let i = 0; i < items.length; i++) {
      if (items[i] !== null) write(view, base + offset + i * bytes, items[i]);
    }
  };
}

function structWriter(struct: string): Writer {
  let writer = writers.get(struct);
  if (!writer) {
    const fields = addon().layouts[struct].fields.map((field) => fieldWriter(struct, field));
    writer = (view, base, object) => fields.forEach((write) => write(view, base, object));
    writers.set(struct, writer);
  }
  return writer;
}

export function sizeOf(struct: keyof Structs): number {
  return addon().layouts[struct].bytes;
}

export function offsetOf(struct: keyof Structs, field: string): number {
  return addon().layouts[struct].fields.find(({ name }) => name === field)!.offset;
}

/** A prompt packs thousands of structs, and a buffer for each would cost more than filling it. */
const SLAB_BYTES = 64 * 1024;
const newSlab = () => ({ view: new DataView(new ArrayBuffer(SLAB_BYTES)), used: 0 });
let slab = newSlab();

/** A pointer is anything with an `address`. Null leaves a field, or a whole struct, zero. */
export function pack<Name extends keyof Structs>(struct: Name, value: Structs[Name]): Uint8Array {
  const size = sizeOf(struct);
  if (slab.used + size > SLAB_BYTES) slab = newSlab();
  const { view, used: start } = slab;
  slab.used += alignUp(size, 16);
  structWriter(struct)(view, start, value);
  return new Uint8Array(view.buffer, start, size);
}
