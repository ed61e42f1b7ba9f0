// A random layer of experts, as a file holds it and as the cache's blocks do.

import type { TensorType } from "@moraine/gguf";

import type { Pool } from "../../src/backend/addon.ts";
import { multiply } from "./reference.ts";
import { type Buffer, copyOf, from, Random, run, zeros } from "./support.ts";

export const EXPERTS = 6;
export const FIRST_BLOCK = 3;
export const WIDTH = 512;
export const HIDDEN = 320;

export class ExpertLayer {
  readonly bank;
  readonly #types;
  readonly #parts;

  constructor(types: readonly [gate: TensorType, up: TensorType, down: TensorType]) {
    const random = new Random(7);
    let blockBytes = 0;
    this.#types = types;
    this.#parts = types.map((type, i) => {
      const [rows, columns] = i < 2 ? [HIDDEN, WIDTH] : [WIDTH, HIDDEN];
      const matrix = random.matrix(type, rows, columns, EXPERTS);
      const part = { matrix, fileStride: rows * matrix.rowBytes, offset: blockBytes };
      blockBytes += Math.ceil(part.fileStride / 16) * 16;
      return part;
    });
    const [gate, up, down] = this.#parts;
    this.bank = { gate, up, down, experts: EXPERTS, firstBlock: FIRST_BLOCK, blockBytes, index: 0 };
  }

  /** The same bank with zeros for a file, so that only the cache's blocks give right answers. */
  withoutFile() {
    const [gate, up, down] = this.#parts.map((part) => ({
      ...part,
      matrix: { ...part.matrix, data: copyOf(new Uint8Array(part.matrix.bytes.length)) },
    }));
    return { ...this.bank, gate, up, down };
  }

  block(expert: number): Buffer {
    const block = zeros(this.bank.blockBytes / 4);
    this.#parts.forEach(({ offset }, i) => block.bytes.set(this.#weights(i, expert), offset));
    return block;
  }

  /** One expert's output, in doubles. */
  reference(expert: number, x: Float32Array): number[] {
    const apply = (i: number, input: Float32Array) =>
      multiply(this.#types[i], this.#weights(i, expert), input);
    const ups = apply(1, x);
    const hidden = apply(0, x).map((gate, i) => (gate / (1 + Math.exp(-gate))) * ups[i]);
    return apply(2, Float32Array.from(hidden));
  }

  /** Runs the operation on a residual of zeros. */
  async run(pool: Pool, args: { tokens: number; used: number } & Record<string, unknown>) {
    const data = zeros(args.tokens * WIDTH);
    const routes = zeros(args.tokens * args.used);
    const shares = zeros(args.tokens * args.used);
    const residual = { data, gains: null, streams: 1, scale: 1 };
    const defaults = { bank: this.bank, shared: null, cache: null, residual, routes, shares };
    await run(pool, "Experts", { ...defaults, ...args });
    return { out: data.floats, routes: routes.ints, shares: shares.floats };
  }

  /** One expert's output for one token of x, by the operation. */
  async single(pool: Pool, expert: number, x: Buffer, token: number): Promise<Float32Array> {
    const logits = zeros(EXPERTS);
    logits.floats[expert] = 1;
    return (await this.run(pool, { x: from(x, token * WIDTH), logits, tokens: 1, used: 1 })).out;
  }

  #weights(part: number, expert: number): Uint8Array {
    const { matrix, fileStride } = this.#parts[part];
    return matrix.bytes.subarray(expert * fileStride, (expert + 1) * fileStride);
  }
}
