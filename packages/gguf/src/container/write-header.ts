// Encodes a header and decides where each tensor goes. It touches no file.

import { GgufError } from "../errors.ts";
import { blockFormat, tensorBytes, type TensorType } from "../formats/block-format.ts";
import {
  ALIGNMENT_RULE,
  alignmentOf,
  alignUp,
  FIXED_KINDS,
  HEADER_LIMITS,
  KINDS,
  MAGIC,
  VERSION,
  type MetadataEntry,
  type MetadataKind,
  type MetadataValue,
  type ScalarKind,
} from "./layout.ts";

export interface TensorDescription {
  readonly name: string;
  /** In GGUF order: the row's length comes first. */
  readonly shape: readonly number[];
  readonly type: TensorType;
}

/** Keys are written in order. A model's `storedMetadata` can be passed as it is. */
export type MetadataSource =
  ReadonlyMap<string, MetadataEntry> | Readonly<Record<string, MetadataEntry>>;

export interface GgufLayout {
  /** The start of the file, padded up to the first tensor. */
  readonly header: Uint8Array;
  /** Where each tensor lies in the file, in the order given. */
  readonly extents: readonly { readonly offset: number; readonly bytes: number }[];
  /** The size of the file. Whatever is neither header nor tensor is zero. */
  readonly bytes: number;
}

/** Plans a file, for callers that fill its tensors themselves, in any order or in parallel. */
export function layOutGguf(
  metadata: MetadataSource,
  tensors: readonly TensorDescription[],
): GgufLayout {
  const entries = new Map<string, MetadataEntry>(
    metadata instanceof Map ? metadata : Object.entries(metadata),
  );
  const alignment = alignmentOf(entries) ?? refuse(ALIGNMENT_RULE);
  checkTensors(tensors);

  const out = new Encoder();
  out.text(MAGIC);
  out.scalar("u32", VERSION);
  out.scalar("u64", tensors.length);
  out.scalar("u64", entries.size);
  for (const [key, entry] of entries) encodeEntry(out, key, entry);

  let dataBytes = 0;
  const placed = tensors.map(({ name, shape, type }) => {
    const extent = { offset: dataBytes, bytes: tensorBytes(type, shape) };
    out.scalar("string", name);
    out.scalar("u32", shape.length);
    for (const size of shape) out.scalar("u64", size);
    out.scalar("u32", blockFormat(type).id);
    out.scalar("u64", extent.offset);
    dataBytes += alignUp(extent.bytes, alignment);
    return extent;
  });

  const header = out.finish(alignment);
  const extents = placed.map(({ offset, bytes }) => ({ offset: header.length + offset, bytes }));
  return { header, extents, bytes: header.length + dataBytes };
}

function refuse(cause: string): never {
  throw new GgufError("invalid-argument", `Cannot write GGUF: ${cause}.`);
}

function checkTensors(tensors: readonly TensorDescription[]): void {
  const names = new Set<string>();
  for (const { name, shape, type } of tensors) {
    if (names.has(name)) refuse(`the tensor ${name} occurs twice`);
    names.add(name);
    const isWhole = shape.every((size) => Number.isSafeInteger(size) && size >= 0);
    if (!isWhole || shape.length > HEADER_LIMITS.dimensions) {
      refuse(`the shape of ${name} must be up to ${HEADER_LIMITS.dimensions} whole numbers`);
    }
    const { weights } = blockFormat(type);
    if ((shape[0] ?? 1) % weights !== 0) {
      refuse(`the rows of ${name} must be a multiple of ${weights} long to be stored as ${type}`);
    }
  }
}

function encodeEntry(out: Encoder, key: string, entry: MetadataEntry): void {
  function mismatch(): never {
    refuse(`${key} does not match its kind`);
  }

  function encodeKind(kind: (typeof KINDS)[number]): void {
    if (!KINDS.includes(kind)) mismatch();
    out.scalar("u32", KINDS.indexOf(kind));
  }

  function encodeScalar(kind: MetadataKind, value: MetadataValue): void {
    if (typeof kind !== "string" || typeof value === "object") mismatch();
    if (!fits(kind, value)) refuse(`${key} holds ${value}, which is not a valid ${kind}`);
    out.scalar(kind, value);
  }

  function encodeArray(kind: MetadataKind, items: MetadataValue): void {
    if (typeof items !== "object") mismatch();
    encodeKind(typeof kind === "object" ? "array" : kind);
    out.scalar("u64", items.length);
    for (const [index, item] of items.entries()) {
      if (typeof kind === "string") encodeScalar(kind, item);
      else encodeArray(kind[index], item);
    }
  }

  const { kind, value } = entry;
  out.scalar("string", key);
  if (typeof kind === "string" && typeof value !== "object") {
    encodeKind(kind);
    encodeScalar(kind, value);
  } else {
    encodeKind("array");
    encodeArray(kind, value);
  }
}

function fits(kind: ScalarKind, value: number | bigint | boolean | string): boolean {
  if (kind === "string") return typeof value === "string";
  if (kind === "bool") return typeof value === "boolean";
  if (kind === "f32" || kind === "f64") return typeof value === "number";
  if (!Object.hasOwn(FIXED_KINDS, kind)) return false;
  if (typeof value !== "bigint" && !Number.isSafeInteger(value)) return false;
  const [integer, bits] = [BigInt(value), 8 * FIXED_KINDS[kind].bytes];
  const wrapped = kind[0] === "u" ? BigInt.asUintN(bits, integer) : BigInt.asIntN(bits, integer);
  return wrapped === integer;
}

class Encoder {
  #buffer = Buffer.alloc(4096);
  #length = 0;

  text(value: string): void {
    const at = this.#claim(Buffer.byteLength(value));
    this.#buffer.write(value, at);
  }

  scalar(kind: ScalarKind, value: number | bigint | boolean | string): void {
    if (kind === "string") {
      this.scalar("u64", Buffer.byteLength(String(value)));
      return this.text(String(value));
    }
    const at = this.#claim(FIXED_KINDS[kind].bytes);
    FIXED_KINDS[kind].write(this.#buffer, at, value);
  }

  finish(alignment: number): Uint8Array {
    this.#claim(alignUp(this.#length, alignment) - this.#length);
    return this.#buffer.subarray(0, this.#length);
  }

  /** Reserves zeroed bytes and gives their place in the buffer, which it may replace. */
  #claim(bytes: number): number {
    this.#length += bytes;
    if (this.#length > this.#buffer.length) {
      this.#buffer = Buffer.concat([this.#buffer], 2 * this.#length);
    }
    return this.#length - bytes;
  }
}
