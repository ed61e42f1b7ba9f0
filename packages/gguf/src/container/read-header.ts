// Parses and checks one file's header. Whatever it returns lies inside that file.

import {
  blockFormat,
  hasKnownSize,
  tensorBytes,
  typeWithId,
  type TensorType,
} from "../formats/block-format.ts";
import { DOWNLOAD_AGAIN, withCommas, type Cursor } from "./cursor.ts";
import { describeImpostor, TELLING_BYTES } from "./impostors.ts";
import {
  ALIGNMENT_RULE,
  alignmentOf,
  alignUp,
  FIXED_KINDS,
  HEADER_LIMITS,
  KINDS,
  MAGIC,
  type MetadataEntry,
} from "./layout.ts";
import { passList } from "./lists.ts";
import { deferred } from "./metadata.ts";

export interface TensorInfo {
  readonly name: string;
  /** In GGUF order: the row's length comes first. */
  readonly shape: readonly number[];
  readonly type: TensorType;
  /** The path of the shard that holds it. */
  readonly file: string;
  /** From the start of that file. */
  readonly offset: number;
  /** For a type that is known only by its number, all up to the next tensor or the file's end. */
  readonly bytes: number;
}

export interface Header {
  readonly metadata: ReadonlyMap<string, MetadataEntry>;
  readonly tensors: readonly TensorInfo[];
}

/** From this length on, a list waits to be read. In practice those are the tokenizer's. */
const LONG_LIST = 1024;

export function readHeader(cursor: Cursor): Header {
  checkSignature(cursor);
  const tensorCount = cursor.checkLimit(cursor.u64(), HEADER_LIMITS.tensors, "tensors");
  const keyCount = cursor.checkLimit(cursor.u64(), HEADER_LIMITS.metadataKeys, "metadata keys");
  const metadata = readMetadata(cursor, keyCount);
  const alignment = alignmentOf(metadata) ?? cursor.corrupt(ALIGNMENT_RULE);

  const listed = Array.from({ length: tensorCount }, () => readTensor(cursor, alignment));
  const dataStart = alignUp(cursor.position, alignment);
  const tensors = listed.map((tensor) => ({ ...tensor, offset: dataStart + tensor.offset }));
  settleExtents(cursor, tensors);
  return { metadata, tensors };
}

function checkSignature(cursor: Cursor): void {
  const start = cursor.peek(TELLING_BYTES).toString("latin1");
  if (!MAGIC.startsWith(start.slice(0, MAGIC.length))) {
    cursor.refuse("not-gguf", describeImpostor(start));
  }
  cursor.u32();
  const version = cursor.u32();
  if (version !== 0 && version % 2 ** 24 === 0) {
    cursor.refuse(
      "unsupported",
      "is big-endian, an unsupported byte order. Use the little-endian file.",
    );
  }
  // Version 3 only added big-endian files to version 2.
  if (version !== 2 && version !== 3) {
    cursor.refuse(
      "unsupported",
      `has the unsupported GGUF version ${version}. Use a file of version 2 or 3.`,
    );
  }
}

function readMetadata(cursor: Cursor, keyCount: number): Map<string, MetadataEntry> {
  let items = 0;

  function readKind(): (typeof KINDS)[number] {
    const id = cursor.u32();
    return KINDS[id] ?? cursor.corrupt(`a metadata value has the unknown kind ${id}`);
  }

  function readArray(depth: number): MetadataEntry {
    cursor.checkLimit(depth, HEADER_LIMITS.arrayDepth, "levels of nested arrays");
    const kind = readKind();
    const length = cursor.u64();
    items = cursor.checkLimit(items + length, HEADER_LIMITS.arrayItems, "array items");
    cursor.expect(length * (kind === "array" || kind === "string" ? 8 : FIXED_KINDS[kind].bytes));
    if (kind !== "array") {
      const decode = passList(cursor, kind, length);
      return length < LONG_LIST ? { kind, value: decode() } : deferred(kind, decode);
    }

    const inner = Array.from({ length }, () => readArray(depth + 1));
    return { kind: inner.map((entry) => entry.kind), value: inner.map((entry) => entry.value) };
  }

  const metadata = new Map<string, MetadataEntry>();
  while (metadata.size < keyCount) {
    const key = cursor.string(HEADER_LIMITS.nameBytes);
    if (metadata.has(key)) cursor.corrupt(`the metadata key ${JSON.stringify(key)} occurs twice`);
    const kind = readKind();
    metadata.set(key, kind === "array" ? readArray(1) : { kind, value: cursor.scalar(kind) });
  }
  return metadata;
}

/** The offset of the result counts from the data section, whose start is not known yet. */
function readTensor(cursor: Cursor, alignment: number): TensorInfo {
  const name = cursor.string(HEADER_LIMITS.nameBytes);
  const tensor = `tensor ${JSON.stringify(name)}`;
  const rank = cursor.checkLimit(cursor.u32(), HEADER_LIMITS.dimensions, `dimensions in ${tensor}`);
  const shape = Array.from({ length: rank }, () => cursor.u64());
  const id = cursor.u32();
  const offset = cursor.u64();

  const type = typeWithId(id);
  const weights = hasKnownSize(type) ? blockFormat(type).weights : 1;
  const [rowLength = 1] = shape;
  if (!Number.isSafeInteger(shape.reduce((count, size) => count * Math.max(size, 1), 1))) {
    cursor.corrupt(`${tensor} has the impossible shape ${shape.join(" x ")}`);
  }
  if (rowLength % weights !== 0) {
    cursor.corrupt(`${tensor} has rows of ${rowLength}, but a ${type} block holds ${weights}`);
  }
  if (offset % alignment !== 0) {
    cursor.corrupt(`${tensor} starts at ${offset}, which is not a multiple of ${alignment}`);
  }
  const bytes = hasKnownSize(type) ? tensorBytes(type, shape) : 0;
  return { name, shape, type, file: cursor.path, offset, bytes };
}

/** Checks where the tensors lie, and gives those of an unknown size the room that is left. */
function settleExtents(cursor: Cursor, tensors: (TensorInfo & { bytes: number })[]): void {
  const inOrder = tensors.toSorted((a, b) => a.offset - b.offset || a.bytes - b.bytes);
  let end = 0;
  for (const [index, tensor] of inOrder.entries()) {
    if (!hasKnownSize(tensor.type)) {
      tensor.bytes = Math.max(0, (inOrder[index + 1]?.offset ?? cursor.fileBytes) - tensor.offset);
    }
    if (tensor.offset < end) {
      cursor.corrupt(`tensor ${JSON.stringify(tensor.name)} overlaps the one before it`);
    }
    end = tensor.offset + tensor.bytes;
  }
  if (end > cursor.fileBytes) {
    cursor.refuse(
      "incomplete",
      `is incomplete: its tensors need ${withCommas(end)} bytes, ` +
        `but the file has ${withCommas(cursor.fileBytes)}. ${DOWNLOAD_AGAIN}`,
    );
  }
}
