// Fills the C structs of native/ from plain objects, by the layouts that the compiler reported.
// A field `row_bytes` is taken from the property `rowBytes`; other properties are ignored.

import { addon, type FieldLayout } from "./addon.ts";

type Writer = (view: DataView, offset: number, value: unknown) => void;

const TWO_TO_32 = 2 ** 32;

/** Addresses and sizes stay below 2^53, so a double holds them and no BigInt is needed. */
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
  return (view, base, object) => {
    const value = (object as Record<string, unknown>)[key];
    if (value === undefined) throw new TypeError(`${struct} needs a value for ${key}`);
    const items = field.length ? (value as unknown[]) : [value];
    if (items.length > Math.max(field.length, 1)) throw new RangeError(`${key} is too long`);
    items.forEach((item, index) => {
      if (item !== null) write(view, base + field.offset + index * field.bytes, item);
    });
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

export function sizeOf(struct: string): number {
  return addon().layouts[struct].bytes;
}

export function offsetOf(struct: string, field: string): number {
  return addon().layouts[struct].fields.find(({ name }) => name === field)!.offset;
}

/** A pointer is anything with an `address`. Null leaves a field, or a whole struct, zero. */
export function pack(struct: string, value: object): Uint8Array {
  const bytes = new Uint8Array(sizeOf(struct));
  structWriter(struct)(new DataView(bytes.buffer), 0, value);
  return bytes;
}
