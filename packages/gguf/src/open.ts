// Opens a model: finds its shards, checks that they belong together, and reads tensors on demand.

import { constants } from "node:buffer";
import { open, readlink, realpath, stat, type FileHandle } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { Cursor, DOWNLOAD_AGAIN, withCommas } from "./container/cursor.ts";
import type { MetadataEntry, MetadataValue } from "./container/layout.ts";
import { MetadataValues } from "./container/metadata.ts";
import { readHeader, type Header, type TensorInfo } from "./container/read-header.ts";
import { explainSystemError, GgufError } from "./errors.ts";
import { shardPaths, SPLIT_KEYS } from "./shards.ts";

export interface GgufModel extends AsyncDisposable {
  /** The shards, in order. */
  readonly files: readonly string[];
  /** A long list is decoded when it is first read, which may be after `close`. */
  readonly metadata: ReadonlyMap<string, MetadataValue>;
  /** The same values, each with the kind that it is stored as. */
  readonly storedMetadata: ReadonlyMap<string, MetadataEntry>;
  /** The tensors of all shards, in the order of their headers. */
  readonly tensors: ReadonlyMap<string, TensorInfo>;
  /** A tensor's stored bytes, or a range of them, at the start of a new buffer. */
  read(tensor: TensorInfo | string, byteOffset?: number, byteLength?: number): Promise<Uint8Array>;
  close(): Promise<void>;
}

interface Shard extends Header {
  readonly path: string;
  readonly handle: FileHandle;
}

/** One system call moves less than 2 GiB. */
const READ_BYTES = 2 ** 30;

/** Unlike shards, such pieces have no headers of their own. */
const PIECE_SUFFIX = /\.gguf\.part\d+of\d+$/i;

/** Reads the headers of a GGUF file and, if it is one shard of several, of all the others. */
export async function openGguf(path: string): Promise<GgufModel> {
  const given = await openShard(path);
  const opened = new Set([given]);
  try {
    const paths = await siblingsOf(given);
    const shards: Shard[] = [];
    for (const [index, sibling] of paths.entries()) {
      const shard = sibling === path ? given : await openSibling(sibling, index, paths.length);
      opened.add(shard);
      checkPlace(shard, index, paths.length);
      shards.push(shard);
    }
    return new OpenModel(shards);
  } catch (error) {
    await Promise.all([...opened].map((shard) => shard.handle.close()));
    throw error;
  }
}

async function openShard(path: string): Promise<Shard> {
  if (PIECE_SUFFIX.test(path)) {
    throw new GgufError(
      "incomplete",
      `${path} is one piece of a file that was cut up for uploading. ` +
        "Join the pieces in order with `cat`, and name the result.",
    );
  }
  let handle: FileHandle | undefined;
  try {
    // Asked first, because opening a named pipe would wait for ever.
    const stats = await stat(path);
    if (!stats.isFile()) {
      const what = stats.isDirectory() ? "a folder" : "a pipe or a device";
      throw new GgufError("not-gguf", `${path} is ${what}, not a GGUF file. Name a .gguf file.`);
    }
    handle = await open(path, "r");
    return { path, handle, ...readHeader(new Cursor(path, handle.fd, stats.size)) };
  } catch (error) {
    await handle?.close();
    throw explainSystemError(error, "read", path);
  }
}

async function openSibling(path: string, index: number, count: number): Promise<Shard> {
  try {
    return await openShard(path);
  } catch (error) {
    if (!(error instanceof GgufError) || error.code !== "not-found") throw error;
    throw new GgufError(
      "not-found",
      `${path} is missing: it is shard ${index + 1} of ${count}. Download it to the same folder.`,
    );
  }
}

function splitValue(shard: Shard, key: string): number | undefined {
  const value = shard.metadata.get(key)?.value;
  if (value === undefined) return undefined;
  if (typeof value === "bigint" || Number.isInteger(value)) return Number(value);
  throw new GgufError("corrupt", `${shard.path} is corrupt: ${key} is not an integer.`);
}

/** Links are followed only until a name is a shard's: in a download cache, the last one is not. */
async function siblingsOf(shard: Shard): Promise<string[]> {
  // Tools that merge shards leave a count of 0.
  const count = splitValue(shard, SPLIT_KEYS.count) ?? 1;
  if (count <= 1) return [shard.path];
  for (let path: string | undefined = shard.path; path; path = await linkTarget(path)) {
    const paths = shardPaths(path);
    if (paths.length === count && paths.includes(path)) {
      return paths.map((sibling) => (sibling === path ? shard.path : sibling));
    }
  }
  throw new GgufError(
    "not-found",
    `${shard.path} is one of ${count} shards, but its name does not lead to the others. ` +
      `Give them their original names, such as ${shardPaths("NAME", Math.min(count, 99_999))[0]}.`,
  );
}

async function linkTarget(path: string): Promise<string | undefined> {
  const target = await readlink(path).catch(() => undefined);
  return target && resolve(await realpath(dirname(path)), target);
}

function checkPlace(shard: Shard, index: number, count: number): void {
  if (count === 1) return;
  const storedIndex = splitValue(shard, SPLIT_KEYS.index) ?? 0;
  const storedCount = splitValue(shard, SPLIT_KEYS.count) ?? 1;
  if (storedIndex === index && storedCount === count) return;
  throw new GgufError(
    "corrupt",
    `${shard.path} should be shard ${index + 1} of ${count}, ` +
      `but its header says ${storedIndex + 1} of ${storedCount}. ${DOWNLOAD_AGAIN}`,
  );
}

function joinTensors(shards: readonly Shard[]): Map<string, TensorInfo> {
  const tensors = new Map<string, TensorInfo>();
  for (const tensor of shards.flatMap((shard) => shard.tensors)) {
    if (tensors.has(tensor.name)) {
      const cause = `the tensor ${JSON.stringify(tensor.name)} occurs twice`;
      throw new GgufError("corrupt", `${tensor.file} is corrupt: ${cause}. ${DOWNLOAD_AGAIN}`);
    }
    tensors.set(tensor.name, tensor);
  }
  for (const shard of shards.length > 1 ? shards : []) {
    const expected = splitValue(shard, SPLIT_KEYS.tensors) ?? tensors.size;
    if (expected === tensors.size) continue;
    throw new GgufError(
      "corrupt",
      `${shard.path} says that the model has ${expected} tensors (${SPLIT_KEYS.tensors}), ` +
        `but its shards hold ${tensors.size}. Download all shards from the same release.`,
    );
  }
  return tensors;
}

class OpenModel implements GgufModel {
  readonly files: readonly string[];
  readonly metadata: ReadonlyMap<string, MetadataValue>;
  readonly storedMetadata: ReadonlyMap<string, MetadataEntry>;
  readonly tensors: ReadonlyMap<string, TensorInfo>;
  readonly #handles: Map<string, FileHandle>;

  constructor(shards: readonly Shard[]) {
    this.files = shards.map((shard) => shard.path);
    this.storedMetadata = shards[0].metadata;
    this.metadata = new MetadataValues(this.storedMetadata);
    this.tensors = joinTensors(shards);
    this.#handles = new Map(shards.map((shard) => [shard.path, shard.handle]));
  }

  async read(which: TensorInfo | string, byteOffset = 0, byteLength?: number): Promise<Uint8Array> {
    const tensor = typeof which === "string" ? this.#tensorNamed(which) : which;
    const length = byteLength ?? tensor.bytes - byteOffset;
    checkRange(tensor, byteOffset, length);
    const handle = this.#handles.get(tensor.file);
    if (!handle) throw new GgufError("invalid-argument", `${tensor.file} is not open.`);

    const bytes = new Uint8Array(length);
    for (let filled = 0; filled < length;) {
      const position = tensor.offset + byteOffset + filled;
      const { bytesRead } = await handle
        .read(bytes.subarray(filled, filled + READ_BYTES), { position })
        .catch((error: unknown) => {
          throw explainSystemError(error, "read", tensor.file);
        });
      if (bytesRead === 0) {
        throw new GgufError("incomplete", `${tensor.file} is incomplete: it shrank while open.`);
      }
      filled += bytesRead;
    }
    return bytes;
  }

  async close(): Promise<void> {
    const handles = [...this.#handles.values()];
    this.#handles.clear();
    await Promise.all(handles.map((handle) => handle.close()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #tensorNamed(name: string): TensorInfo {
    const tensor = this.tensors.get(name);
    if (tensor) return tensor;
    throw new GgufError("invalid-argument", `${this.files[0]} has no tensor ${name}.`);
  }
}

function checkRange({ name, bytes }: TensorInfo, offset: number, length: number): void {
  const isWhole = [offset, length].every((value) => Number.isSafeInteger(value) && value >= 0);
  if (!isWhole || offset + length > bytes) {
    throw new GgufError(
      "invalid-argument",
      `Bytes ${offset} to ${offset + length} are not inside ${name}, which has ${bytes}.`,
    );
  }
  if (length > constants.MAX_LENGTH) {
    throw new GgufError(
      "invalid-argument",
      `${withCommas(length)} bytes of ${name} do not fit in one buffer. Read it in ranges.`,
    );
  }
}
