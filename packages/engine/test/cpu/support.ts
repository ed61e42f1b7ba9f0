// Memory, random weights and one-off programs for the tests of the native CPU code.

import { openHostDevice } from "@moraine/cuda-runtime";
import { blockFormat, dequantize, rowBytes, toHalf, type TensorType } from "@moraine/gguf";
import { afterAll } from "vitest";

import { addon, type Pool } from "../../src/backend/addon.ts";
import { pack } from "../../src/backend/structs.ts";

export const { instructionSets } = addon();

export const device = openHostDevice();
const pools = new Map<string, Pool>();
afterAll(async () => {
  for (const pool of pools.values()) pool.close();
  await device.close();
});

export function poolFor(threads: number, set = instructionSets[0]): Pool {
  const key = `${set} ${threads}`;
  if (!pools.has(key)) pools.set(key, new (addon().Pool)(threads, set));
  return pools.get(key)!;
}

export async function run(pool: Pool, name: string, args: object): Promise<void> {
  await pool.run(addon().compile([{ name, args: pack(`${name}Args`, args) }]));
}

export interface Buffer {
  readonly address: number;
  readonly bytes: Uint8Array;
  readonly floats: Float32Array;
  readonly ints: Int32Array;
}

export function zeros(words: number): Buffer {
  const memory = device.allocate(4 * words);
  const bytes = memory.view().fill(0);
  return {
    address: memory.address,
    bytes,
    floats: new Float32Array(bytes.buffer, bytes.byteOffset, words),
    ints: new Int32Array(bytes.buffer, bytes.byteOffset, words),
  };
}

export function copyOf(data: ArrayBufferView): Buffer {
  const buffer = zeros(Math.ceil(data.byteLength / 4));
  buffer.bytes.set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
  return buffer;
}

/** A pointer to a later word of the buffer. */
export function from(buffer: Buffer, word: number): { address: number } {
  return { address: buffer.address + 4 * word };
}

/** The places of so many tokens of one sequence, which has the first state. */
export function placesOf(position: number, tokens: number, pending = 0, firstPage = 0): Buffer {
  const places = Array.from({ length: tokens }, (_, before) =>
    pack("Place", {
      position: position + before,
      before,
      pending,
      firstPage,
      state: 0,
      shift: null,
      blockShift: null,
    }),
  );
  return copyOf(Uint8Array.from(places.flatMap((place) => [...place])));
}

export function addresses(values: readonly number[]): Buffer {
  return copyOf(BigUint64Array.from(values, (value) => BigInt(value)));
}

export class Random {
  #state: number;

  constructor(seed: number) {
    this.#state = Math.imul(seed, 0x9e3779b1) | 1;
  }

  below(limit: number): number {
    this.#state ^= this.#state << 13;
    this.#state ^= this.#state >>> 17;
    this.#state ^= this.#state << 5;
    return (this.#state >>> 8) % limit;
  }

  /** Between -1 and 1. */
  float(): number {
    return this.below(2 ** 24) / 2 ** 23 - 1;
  }

  floats(count: number): Buffer {
    const buffer = zeros(count);
    for (let i = 0; i < count; i++) buffer.floats[i] = this.float();
    return buffer;
  }

  /** Blocks of random bits, drawn again until all their weights are below 1 in size. */
  weights(type: TensorType, count: number): Uint8Array {
    const values = () => Array.from({ length: count }, () => this.float() / 4);
    if (type === "F16") return new Uint8Array(Uint16Array.from(values(), toHalf).buffer);
    if (type === "F32") return new Uint8Array(Float32Array.from(values()).buffer);
    if (type === "BF16") {
      const halves = new Uint16Array(Float32Array.from(values()).buffer);
      return new Uint8Array(halves.filter((_, i) => i % 2 === 1).buffer);
    }
    const size = blockFormat(type).bytes;
    const bytes = new Uint8Array(rowBytes(type, count));
    const scratch = new Float32Array(256);
    for (let at = 0; at < bytes.length; at += size) {
      const block = bytes.subarray(at, at + size);
      do for (let i = 0; i < size; i++) block[i] = this.below(256);
      while (!dequantize(type, block, scratch).every((weight) => Math.abs(weight) < 1));
    }
    return bytes;
  }

  /** The fields of a `Matrix`, over `copies` such matrices in a row. */
  matrix(type: TensorType, rows: number, columns: number, copies = 1) {
    const bytes = this.weights(type, copies * rows * columns);
    const format = blockFormat(type).id;
    return { data: copyOf(bytes), bytes, format, rows, columns, rowBytes: rowBytes(type, columns) };
  }
}

/** The largest difference, as a share of the largest expected value. */
export function relativeError(actual: ArrayLike<number>, expected: ArrayLike<number>): number {
  let error = actual.length === expected.length ? 0 : Infinity;
  let size = 0;
  for (let i = 0; i < expected.length; i++) {
    error = Math.max(error, Math.abs(actual[i] - expected[i]));
    size = Math.max(size, Math.abs(expected[i]));
  }
  return error / size;
}
