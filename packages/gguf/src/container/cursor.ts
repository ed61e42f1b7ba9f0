// Reads a header front to back through a window, and words its refusals. Reads are synchronous:
// a vocabulary is half a million short fields, far too many to await one by one.

import { readSync } from "node:fs";
import { GgufError, type GgufErrorCode } from "../errors.ts";
import { u32At } from "../formats/bits.ts";
import { FIXED_KINDS, HEADER_LIMITS, type ScalarKind } from "./layout.ts";

const WINDOW_BYTES = 2 ** 18;

export const DOWNLOAD_AGAIN = "Download it again.";

export const withCommas = (count: number): string => count.toLocaleString("en-US");

export class Cursor {
  #window = Buffer.alloc(0);
  /** The file offset of the window's first byte. */
  #start = 0;
  #at = 0;

  constructor(
    readonly path: string,
    private readonly fd: number,
    readonly fileBytes: number,
  ) {}

  get position(): number {
    return this.#start + this.#at;
  }

  refuse(code: GgufErrorCode, predicate: string): never {
    throw new GgufError(code, `${this.path} ${predicate}`);
  }

  corrupt(cause: string): never {
    this.refuse("corrupt", `is corrupt: ${cause}. ${DOWNLOAD_AGAIN}`);
  }

  checkLimit(count: number, limit: number, what: string): number {
    if (count <= limit) return count;
    this.refuse(
      "over-limit",
      `declares ${withCommas(count)} ${what}, over the limit of ${withCommas(limit)}. ` +
        `It is probably damaged. ${DOWNLOAD_AGAIN}`,
    );
  }

  /** Refuses the file unless `bytes` more of header can follow. */
  expect(bytes: number): void {
    const end = this.position + bytes;
    if (end > this.fileBytes) this.#cutShort(end, this.fileBytes);
    this.checkLimit(end, HEADER_LIMITS.bytes, "bytes of header");
  }

  /** Up to `bytes` of what comes next, without moving on. */
  peek(bytes: number): Buffer {
    const available = Math.min(bytes, this.fileBytes - this.position);
    this.#buffer(available);
    return this.#window.subarray(this.#at, this.#at + available);
  }

  u32(): number {
    const at = this.#take(4);
    return u32At(this.#window, at);
  }

  /** A count or an offset. Values past 2^53 lose precision, and fail every later check. */
  u64(): number {
    return this.u32() + this.u32() * 2 ** 32;
  }

  /** They stay valid: a window is replaced, never refilled. */
  bytes(length: number): Buffer {
    const at = this.#take(length);
    return this.#window.subarray(at, at + length);
  }

  string(limit: number): string {
    return this.bytes(this.#stringLength(limit)).toString();
  }

  /** The whole of the next string, with its length, and whatever has been read beyond it. */
  aheadOfString(limit: number): Buffer {
    this.#buffer(8);
    const length = this.#stringLength(limit);
    this.#at -= 8;
    this.#buffer(8 + length);
    return this.#window.subarray(this.#at);
  }

  scalar(kind: ScalarKind): number | bigint | boolean | string {
    if (kind === "string") return this.string(HEADER_LIMITS.stringBytes);
    const fixed = FIXED_KINDS[kind];
    const at = this.#take(fixed.bytes);
    return fixed.read(this.#window, at);
  }

  #stringLength(limit: number): number {
    return this.checkLimit(this.u64(), limit, "bytes in a string");
  }

  /** Moves on by `bytes` and gives their place in the window, which it may replace. */
  #take(bytes: number): number {
    this.#buffer(bytes);
    this.#at += bytes;
    return this.#at - bytes;
  }

  /** Makes sure that the window holds the next `bytes`. */
  #buffer(bytes: number): void {
    if (this.#at + bytes <= this.#window.length) return;
    this.expect(bytes);
    const start = this.position;
    const size = Math.min(Math.max(bytes, WINDOW_BYTES), this.fileBytes - start);
    const window = Buffer.allocUnsafe(size);
    for (let filled = 0; filled < size;) {
      const read = readSync(this.fd, window, filled, size - filled, start + filled);
      if (read === 0) this.#cutShort(start + size, start + filled);
      filled += read;
    }
    this.#window = window;
    this.#start = start;
    this.#at = 0;
  }

  #cutShort(expected: number, actual: number): never {
    this.refuse(
      "incomplete",
      `is incomplete: its header needs at least ${withCommas(expected)} bytes, ` +
        `but the file has ${withCommas(actual)}. ${DOWNLOAD_AGAIN}`,
    );
  }
}
