// What the reader and the writer agree on: the kinds of metadata, alignment and limits.

export const MAGIC = "GGUF";
export const VERSION = 3;
const ALIGNMENT_KEY = "general.alignment";
const DEFAULT_ALIGNMENT = 32;

/** A header that asks for more is refused before anything is allocated for it. */
export const HEADER_LIMITS = Object.freeze({
  bytes: 256 * 2 ** 20,
  metadataKeys: 2 ** 16,
  tensors: 2 ** 18,
  /** Of a metadata key or a tensor's name. */
  nameBytes: 2 ** 16 - 1,
  stringBytes: 64 * 2 ** 20,
  /** Of all arrays together. */
  arrayItems: 2 ** 23,
  arrayDepth: 8,
  dimensions: 4,
  alignment: 2 ** 24,
});

/** The kinds of value, each at the index that stands for it in a file. */
export const KINDS = [
  "u8",
  "i8",
  "u16",
  "i16",
  "u32",
  "i32",
  "f32",
  "bool",
  "string",
  "array",
  "u64",
  "i64",
  "f64",
] as const;

export type ScalarKind = Exclude<(typeof KINDS)[number], "array">;

/** How a value, or every item of an array, is stored. An array of arrays has a kind for each. */
export type MetadataKind = ScalarKind | readonly MetadataKind[];

/** The 64-bit integer kinds are bigints. */
export type MetadataValue = number | bigint | boolean | string | readonly MetadataValue[];

export interface MetadataEntry {
  readonly kind: MetadataKind;
  readonly value: MetadataValue;
}

interface FixedKind {
  readonly bytes: number;
  read(buffer: Buffer, at: number): number | bigint | boolean;
  write(buffer: Buffer, at: number, value: MetadataValue): void;
}

const unsigned = (bytes: number): FixedKind => ({
  bytes,
  read: (buffer, at) => buffer.readUIntLE(at, bytes),
  write: (buffer, at, value) => buffer.writeUIntLE(Number(value), at, bytes),
});

const signed = (bytes: number): FixedKind => ({
  bytes,
  read: (buffer, at) => buffer.readIntLE(at, bytes),
  write: (buffer, at, value) => buffer.writeIntLE(Number(value), at, bytes),
});

export const FIXED_KINDS: Readonly<Record<Exclude<ScalarKind, "string">, FixedKind>> = {
  u8: unsigned(1),
  u16: unsigned(2),
  u32: unsigned(4),
  i8: signed(1),
  i16: signed(2),
  i32: signed(4),
  bool: { ...unsigned(1), read: (buffer, at) => buffer[at] !== 0 },
  u64: {
    bytes: 8,
    read: (buffer, at) => buffer.readBigUInt64LE(at),
    write: (buffer, at, value) => buffer.writeBigUInt64LE(BigInt(value as number | bigint), at),
  },
  i64: {
    bytes: 8,
    read: (buffer, at) => buffer.readBigInt64LE(at),
    write: (buffer, at, value) => buffer.writeBigInt64LE(BigInt(value as number | bigint), at),
  },
  f32: {
    bytes: 4,
    read: (buffer, at) => buffer.readFloatLE(at),
    write: (buffer, at, value) => buffer.writeFloatLE(Number(value), at),
  },
  f64: {
    bytes: 8,
    read: (buffer, at) => buffer.readDoubleLE(at),
    write: (buffer, at, value) => buffer.writeDoubleLE(Number(value), at),
  },
};

export const ALIGNMENT_RULE = `${ALIGNMENT_KEY} must be a u32 power of two, at most ${HEADER_LIMITS.alignment}`;

/** The alignment that the metadata asks for, or undefined if it breaks `ALIGNMENT_RULE`. */
export function alignmentOf(metadata: ReadonlyMap<string, MetadataEntry>): number | undefined {
  const { kind, value } = metadata.get(ALIGNMENT_KEY) ?? { kind: "u32", value: DEFAULT_ALIGNMENT };
  if (kind !== "u32" || typeof value !== "number") return undefined;
  const isPowerOfTwo = value > 0 && (value & (value - 1)) === 0;
  return isPowerOfTwo && value <= HEADER_LIMITS.alignment ? value : undefined;
}

export function alignUp(offset: number, alignment: number): number {
  return Math.ceil(offset / alignment) * alignment;
}
