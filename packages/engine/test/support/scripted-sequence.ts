// A sequence of the scripted runtime. Its state is hashes in place of tensors, kept where a real
// sequence keeps them, so that state which is lost, misplaced or another's changes the digest.

import { setImmediate, setTimeout } from "node:timers/promises";
import { PIECE } from "../../src/runtime/contract.ts";
import type { ReadOptions, Sampler, SavedBytes, Sequence } from "../../src/runtime/contract.ts";
import type { ScriptedRuntime } from "./scripted-engine.ts";

export const CHUNK = 64;

export const pause = (milliseconds?: number) =>
  milliseconds ? setTimeout(milliseconds) : setImmediate();

const mix = (hash: number, value: number) =>
  Math.imul(hash ^ (hash >>> 15) ^ value, 0x2c1b3c6d) + 1;
const wordsOf = (saved: SavedBytes) => new Int32Array(saved.view().buffer);

export class ScriptedSequence implements Sequence {
  tokens: number[] = [];
  start = 0;
  last = 0;
  #state = 0;

  constructor(private readonly runtime: ScriptedRuntime) {}

  /** Of all that the next token would depend on. */
  get digest(): number {
    return this.#keys(0, this.tokens.length).reduce(mix, this.#state) >>> 8;
  }

  clear(): void {
    this.tokens = [];
    this.#state = 0;
  }

  dropState(): void {
    if (this.runtime.options.recurrent !== false) this.#state = -1;
  }

  async read(tokens: readonly number[], options: ReadOptions = {}): Promise<void> {
    const { runtime } = this;
    using _ = runtime.use();
    for (let done = 0; done < tokens.length && !(done > 0 && options.shouldYield?.());) {
      await pause(runtime.options.readDelay);
      options.signal?.throwIfAborted();
      const [first, part] = [this.tokens.length, tokens.slice(done, done + CHUNK)];
      const wanted = (await options.checkpoints?.(first, first + part.length)) ?? [];
      for (const token of part) {
        this.#take(token, options.asDecoded);
        for (const { length, target } of wanted) {
          if (length === this.tokens.length) wordsOf(target)[0] = this.#state;
        }
      }
      for (const checkpoint of wanted) checkpoint.finish(true);
      runtime.tokensRead += part.length;
      done += part.length;
      options.onProgress?.(done);
    }
  }

  async *sample(sampler: Sampler): AsyncGenerator<number, void> {
    using _ = this.runtime.use();
    this.#take(this.last, true);
    yield await this.runtime.pick(this, sampler);
  }

  async *generate(last: number, sampler: Sampler): AsyncGenerator<number, void> {
    while (this.tokens.length < this.runtime.contextLength) {
      await this.runtime.decode([{ sequence: this, last }]);
      for await (last of this.sample(sampler)) yield last;
    }
  }

  async *logits(tokens: readonly number[]): AsyncGenerator<Float32Array, void> {
    using _ = this.runtime.use();
    const row = new Float32Array(this.runtime.vocabularySize);
    for (const token of tokens) {
      await pause();
      this.#take(token, true);
      yield row.fill(token);
    }
  }

  moveTo(start: number, positions: number): Promise<void> {
    const keys = this.#keys(0, positions);
    this.start = start;
    return this.#copy(() => this.#keys(0, positions).set(keys));
  }

  copyKeys(source: ScriptedSequence, from: number, to: number): Promise<void> {
    return this.#copy(() => this.#keys(from, to).set(source.#keys(from, to)));
  }

  saveKeys(end: number, target: SavedBytes): Promise<void> {
    return this.#copy(() => wordsOf(target).set(this.#piece(end)));
  }

  loadKeys(end: number, source: SavedBytes): Promise<void> {
    const piece = this.#piece(end);
    return this.#copy(() => piece.set(wordsOf(source).subarray(0, piece.length)));
  }

  saveState(target: SavedBytes): Promise<void> {
    return this.#copy(() => (wordsOf(target)[0] = this.#state));
  }

  restore(tokens: readonly number[], state?: SavedBytes): Promise<void> {
    this.tokens = [...tokens];
    return this.#copy(() => (this.#state = state ? wordsOf(state)[0] : 0));
  }

  #take(token: number, isDecoded = false): void {
    const { options, keys } = this.runtime;
    const position = this.tokens.push(token) - 1;
    const earlier = position > 0 ? keys[this.start + position - 1] : 0;
    const rounding = Number(isDecoded && !this.runtime.decodesAsItReads);
    const key = [token, rounding, this.#state].reduce(mix, earlier) | 0;
    this.#keys(position, position + 1)[0] = key;
    if (options.recurrent !== false) this.#state = mix(this.#state, key) | 0;
  }

  #keys(from: number, to: number): Int32Array {
    return new Int32Array(this.runtime.keys.buffer, 4 * (this.start + from), to - from);
  }

  #piece(end: number): Int32Array {
    return this.#keys(end - 1 - ((end - 1) % PIECE), end);
  }

  async #copy(copy: () => unknown): Promise<void> {
    using _ = this.runtime.use();
    await Promise.resolve();
    copy();
  }
}
