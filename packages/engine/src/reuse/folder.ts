// Saved state as files, one to an entry. docs/conversations.md gives their format. Nothing here
// throws once the folder is open: a file that cannot be written or trusted only costs a re-read.

import { constants } from "node:fs";
import {
  access,
  type FileHandle,
  lstat,
  mkdir,
  open,
  readdir,
  rename,
  rm,
  utimes,
} from "node:fs/promises";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { EngineError } from "../errors.ts";
import { PIECE } from "../runtime/contract.ts";
import { nameOf, pieceOf } from "./chain.ts";
import type { Kind, Label } from "./store.ts";

const MAGIC = "MORAINES";
const VERSION = 1;
/** Where each field of the header starts. */
const AT = {
  version: 8,
  kind: 10,
  end: 12,
  fingerprint: 16,
  parent: 48,
  symbols: 80,
  body: 1104,
  sum: 1108,
};
const HEADER_BYTES = 4096;
/** So much is moved and summed between two turns of the event loop. */
const SLICE_BYTES = 4 * 2 ** 20;

/** No other file in the folder is ever touched. */
const OWN_NAME = /^[\da-f]{64}\.(keys|state)(\.\d+\.partial)?$/;

export interface FolderOptions {
  readonly path: string;
  readonly limitBytes: number;
  /** 32 bytes in hexadecimal, of the model and of all settings that decide the state's bits. */
  readonly fingerprint: string;
  readonly log: (message: string) => void;
}

/** Makes the folder if need be, and refuses one that cannot be used. */
export async function prepareFolder(path: string): Promise<void> {
  try {
    await mkdir(path, { recursive: true, mode: 0o700 });
    await access(path, constants.R_OK | constants.W_OK | constants.X_OK);
  } catch (error) {
    const message = `cannot keep conversations in ${path}: ${(error as Error).message}`;
    throw new EngineError("invalid-option", message);
  }
}

export class Folder {
  /** The entries that were there at the start, newest first. */
  readonly labels: Label[] = [];
  private total = 0;
  /** The size of every file. */
  private readonly sizes = new Map<string, number>();
  /** The files that nobody here can use, such as another model's, oldest first. */
  private readonly unused = new Set<string>();
  private hasComplained = false;

  private constructor(private readonly options: FolderOptions) {}

  static async open(options: FolderOptions): Promise<Folder> {
    await prepareFolder(options.path);
    const folder = new Folder(options);
    await folder.scan();
    return folder;
  }

  get bytes(): number {
    return this.total;
  }

  /** Says that one of `labels` is in use. */
  keep(label: Label): void {
    this.unused.delete(this.fileOf(label));
  }

  /** Whether a body of this size fits, once unused files have gone for it. */
  async makeRoom(bodyBytes: number): Promise<boolean> {
    const fits = () => this.total + HEADER_BYTES + bodyBytes <= this.options.limitBytes;
    for (const name of this.unused) {
      if (fits()) break;
      await this.delete(name);
    }
    return fits();
  }

  /** A file gets its name only when it is whole. Gives whether that worked. */
  async write(label: Label, body: Uint8Array): Promise<boolean> {
    const name = this.fileOf(label);
    const partial = this.pathOf(`${name}.${process.pid}.partial`);
    try {
      await withFile(open(partial, "wx", 0o600), async (file) => {
        const sum = await transfer(body, file, "write");
        const { bytesWritten } = await file.write(this.header(label, sum), 0, HEADER_BYTES, 0);
        if (bytesWritten < HEADER_BYTES) throw new Error("a write was cut short");
      });
      await rename(partial, this.pathOf(name));
    } catch (error) {
      await rm(partial, { force: true }).catch(() => {});
      const { path, log } = this.options;
      if (!this.hasComplained) log(`prompt cache: cannot write to ${path}: ${String(error)}`);
      this.hasComplained = true;
      return false;
    }
    this.hasComplained = false;
    this.unused.delete(name);
    this.count(name, HEADER_BYTES + body.length);
    return true;
  }

  /** Gives whether `body` now holds what was written. */
  async read(label: Label, body: Uint8Array): Promise<boolean> {
    const name = this.fileOf(label);
    const isWhole = await withFile(open(this.pathOf(name)), async (file) => {
      const header = await readHeader(file);
      return header.equals(this.header(label, await transfer(body, file, "read")));
    }).catch(() => false);
    if (!isWhole) this.options.log(`prompt cache: ${this.pathOf(name)} is damaged or missing`);
    else await this.touch(label);
    return isWhole;
  }

  /** A file's time tells the next start when it was last used. */
  async touch(label: Label): Promise<void> {
    const now = new Date();
    await utimes(this.pathOf(this.fileOf(label)), now, now).catch(() => {});
  }

  remove(label: Label): Promise<void> {
    return this.delete(this.fileOf(label));
  }

  private fileOf({ parent, symbols, kind }: Label): string {
    return `${nameOf({ parent: this.options.fingerprint + parent, symbols })}.${kind}`;
  }

  private pathOf(name: string): string {
    return join(this.options.path, name);
  }

  private count(name: string, bytes: number): void {
    this.total += bytes - (this.sizes.get(name) ?? 0);
    if (bytes > 0) this.sizes.set(name, bytes);
    else this.sizes.delete(name);
  }

  private async delete(name: string): Promise<void> {
    this.unused.delete(name);
    this.count(name, 0);
    await rm(this.pathOf(name), { force: true }).catch(() => {});
  }

  private async scan(): Promise<void> {
    const files = [];
    for (const name of await readdir(this.options.path)) {
      const [, kind, isPartial] = OWN_NAME.exec(name) ?? [];
      const stats = kind && (await lstat(this.pathOf(name)).catch(() => undefined));
      if (!stats || !stats.isFile() || stats.uid !== (process.getuid?.() ?? stats.uid)) continue;
      if (isPartial) await this.delete(name);
      else files.push({ name, kind: kind as Kind, bytes: stats.size, time: stats.mtimeMs });
    }
    // A limit that was lowered holds from the start.
    let total = 0;
    const kept = [];
    for (const file of files.sort((a, b) => b.time - a.time)) {
      if ((total += file.bytes) <= this.options.limitBytes) kept.push(file);
      else await this.delete(file.name);
    }
    for (const { name, kind } of kept) {
      const label = await this.readLabel(name, kind).catch(() => undefined);
      if (label) this.labels.push(label);
    }
    for (const { name, bytes } of kept.reverse()) {
      this.count(name, bytes);
      this.unused.add(name);
    }
  }

  /** Undefined unless the header is the very one that this engine would write under that name. */
  private async readLabel(name: string, kind: Kind): Promise<Label | undefined> {
    const header = await withFile(open(this.pathOf(name)), readHeader);
    const end = header.readUInt32LE(AT.end);
    const symbols = new Int32Array(end - pieceOf(end) * PIECE);
    symbols.forEach((_, i) => (symbols[i] = header.readInt32LE(AT.symbols + 4 * i)));
    const label = { kind, end, symbols, parent: header.toString("hex", AT.parent, AT.symbols) };
    const isOurs = header.equals(this.header(label, header.readUInt32LE(AT.body)));
    return isOurs && this.fileOf(label) === name ? label : undefined;
  }

  private header({ kind, end, parent, symbols }: Label, bodySum: number): Buffer {
    const header = Buffer.alloc(HEADER_BYTES);
    header.write(MAGIC);
    header.writeUInt16LE(VERSION, AT.version);
    header.writeUInt16LE(kind === "keys" ? 0 : 1, AT.kind);
    header.writeUInt32LE(end, AT.end);
    header.write(this.options.fingerprint, AT.fingerprint, "hex");
    header.write(parent, AT.parent, "hex");
    symbols.forEach((symbol, i) => header.writeInt32LE(symbol, AT.symbols + 4 * i));
    header.writeUInt32LE(bodySum, AT.body);
    header.writeUInt32LE(crc32(header.subarray(0, AT.sum)), AT.sum);
    return header;
  }
}

async function withFile<T>(
  opening: Promise<FileHandle>,
  use: (file: FileHandle) => Promise<T>,
): Promise<T> {
  const file = await opening;
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

async function readHeader(file: FileHandle): Promise<Buffer> {
  return (await file.read(Buffer.alloc(HEADER_BYTES), 0, HEADER_BYTES, 0)).buffer;
}

/** Moves a file's body, and gives its checksum. Each slice is summed while the next one moves. */
async function transfer(body: Uint8Array, file: FileHandle, way: "read" | "write") {
  const move = async (at: number): Promise<number> => {
    const length = Math.min(SLICE_BYTES, body.length - at);
    const moved =
      way === "read"
        ? (await file.read(body, at, length, HEADER_BYTES + at)).bytesRead
        : (await file.write(body, at, length, HEADER_BYTES + at)).bytesWritten;
    if (moved === 0) throw new Error("the file ends too soon");
    return at + moved;
  };
  let [sum, summed, moved] = [0, 0, await move(0)];
  while (summed < body.length) {
    const moving = moved < body.length ? move(moved) : moved;
    sum = crc32(body.subarray(summed, moved), sum);
    [summed, moved] = [moved, await moving];
  }
  return sum;
}
