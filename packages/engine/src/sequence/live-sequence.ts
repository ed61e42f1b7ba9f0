// One sequence on the device. It runs windows and prefill, and keeps its tokens and its state in step.

import { EngineError } from "../errors.ts";
import type { Description } from "../model/describe.ts";
import { checkLogits } from "../model/logits.ts";
import { MAX_WINDOW } from "../ops/operations.ts";
import type { ReadOptions, Sampler, SavedBytes, Sequence } from "./contract.ts";
import type { Machine } from "./machine.ts";
import type { Continuation } from "./pass-inputs.ts";
import type { Prefill } from "./prefill.ts";
import type { SequenceMemory } from "./sequence-memory.ts";
import type { Speculator } from "./speculation.ts";
import type { Windows } from "./windows.ts";

/** What reads a prompt: decode windows, or prefill in a short or a long prompt's arithmetic. */
export type PassKind = "windows" | "short" | "long";

export interface SequenceParts {
  readonly description: Description;
  readonly machine: Machine;
  readonly memory: SequenceMemory;
  readonly windows: Windows;
  readonly prefill: Prefill;
  readonly speculator: Speculator;
  readonly passFor: (tokens: number, promptLength: number) => PassKind;
}

export class LiveSequence implements Sequence {
  tokens: number[] = [];
  start = 0;
  private pending = 0;
  /** Its tokens in the last decode window, until they are sampled. */
  private window: readonly number[] = [];

  constructor(private readonly parts: SequenceParts) {
    this.clear();
  }

  clear(): void {
    this.tokens = [];
    this.pending = 0;
    this.parts.memory.clearState();
  }

  async read(tokens: readonly number[], options: ReadOptions = {}): Promise<void> {
    this.check(tokens);
    const { prefill, passFor } = this.parts;
    const { signal, onProgress, shouldYield, promptLength = tokens.length } = options;
    const first = this.tokens.length;
    const pass = passFor(tokens.length, promptLength);
    const step = pass === "windows" ? MAX_WINDOW : prefill.chunkFor(tokens.length);
    try {
      for (let done = 0; done < tokens.length && !(done > 0 && shouldYield?.());) {
        signal?.throwIfAborted();
        await this.readPart(tokens.slice(done, done + step), pass, options);
        done = this.tokens.length - first;
        onProgress?.(done);
      }
    } finally {
      prefill.rest();
    }
  }

  /** Runs a window of `last` and the guesses at what follows it. */
  async decode(last: number): Promise<void> {
    const { description, windows, speculator } = this.parts;
    this.check([last]);
    const room = description.blueprint.contextLength - this.tokens.length - 1;
    const window = [last, ...(await this.guard(speculator.propose(this.tokens, last, room)))];
    const started = performance.now();
    await this.guard(windows.run("decode", this.continuation(window)));
    speculator.timeWindow(window.length, performance.now() - started);
    this.window = window;
    this.pending = 0;
  }

  async *sample(sampler: Sampler): AsyncGenerator<number, void> {
    const { windows, speculator } = this.parts;
    // A token joins the sequence only when its successor is handed out, so that the consumer may
    // stop anywhere.
    for (let i = 0, accepted = true; accepted; i++) {
      this.tokens.push(this.window[i]);
      this.pending = i + 1;
      const [candidates, position] = [windows.candidates(i), this.tokens.length];
      const token =
        (candidates && (await sampler.pick(candidates, position))) ??
        (await sampler.pickFromAll(await windows.logits(i), position));
      sampler.accept(token);
      accepted = speculator.accepts(i, token);
      yield token;
    }
  }

  async *generate(last: number, sampler: Sampler): AsyncGenerator<number, void> {
    do {
      await this.decode(last);
      for await (last of this.sample(sampler)) yield last;
    } while (this.tokens.length < this.parts.description.blueprint.contextLength);
  }

  async *logits(tokens: readonly number[], batch: number): AsyncGenerator<Float32Array, void> {
    this.check(tokens);
    const { description, windows, prefill } = this.parts;
    const inWindows = batch <= MAX_WINDOW || tokens.length === 0;
    const short = prefill.isShort(tokens.length);
    const step = inWindows ? batch : prefill.chunkWithLogits(Math.min(batch, tokens.length), short);
    const { rows } = description.model.head;
    try {
      for (let done = 0; done < tokens.length; done += step) {
        const part = tokens.slice(done, done + step);
        if (inWindows) {
          await this.advanceInWindow("decode", part);
          for (let i = 0; i < part.length; i++) yield (await windows.logits(i)).slice();
        } else {
          const all = await this.guard(prefill.run(this.continuation(part), short, [], true));
          checkLogits(all!);
          this.append(part, 0);
          for (let i = 0; i < part.length; i++) yield all!.slice(i * rows, (i + 1) * rows);
        }
      }
    } finally {
      prefill.rest();
    }
  }

  async moveTo(start: number, positions: number): Promise<void> {
    const source = this.start;
    this.start = start;
    await this.guard(this.parts.memory.copyKeys(start, source, 0, positions));
  }

  copyKeys(source: Sequence, from: number, to: number): Promise<void> {
    return this.parts.memory.copyKeys(this.start, source.start, from, to);
  }

  saveKeys(end: number, target: SavedBytes): Promise<void> {
    return this.parts.memory.copyPiece(this.start, end, target, "ram");
  }

  loadKeys(end: number, source: SavedBytes): Promise<void> {
    return this.parts.memory.copyPiece(this.start, end, source, "device");
  }

  saveState(target: SavedBytes): Promise<void> {
    return this.parts.memory.saveState(target, this.pending);
  }

  async restore(tokens: readonly number[], state?: SavedBytes): Promise<void> {
    this.pending = state ? await this.guard(this.parts.memory.loadState(state)) : 0;
    this.tokens = [...tokens];
  }

  /** Reads a window's or a chunk's worth, and saves the checkpoints that are wanted in it. */
  private async readPart(part: readonly number[], pass: PassKind, { checkpoints }: ReadOptions) {
    const { memory, prefill } = this.parts;
    const first = this.tokens.length;
    const wanted = [...((await checkpoints?.(first, first + part.length)) ?? [])];
    wanted.sort((a, b) => a.length - b.length);
    let saved = false;
    try {
      if (pass === "windows") {
        for (const { length, target } of [
          ...wanted,
          { length: first + part.length, target: null },
        ]) {
          const stretch = part.slice(this.tokens.length - first, length - first);
          if (stretch.length > 0) await this.advanceInWindow("absorb", stretch);
          if (target) await this.saveState(target);
        }
      } else {
        const cuts = wanted.map(({ length, target }) => ({
          tokens: length - first,
          save: memory.regionSaver(target),
        }));
        await this.guard(prefill.run(this.continuation(part), pass === "short", cuts));
        this.append(part, 0);
      }
      saved = true;
    } finally {
      for (const checkpoint of wanted) checkpoint.finish(saved);
    }
  }

  private async advanceInWindow(kind: "absorb" | "decode", tokens: readonly number[]) {
    await this.guard(this.parts.windows.run(kind, this.continuation(tokens)));
    this.append(tokens, tokens.length);
  }

  private continuation(tokens: readonly number[]): Continuation {
    return { tokens, position: this.tokens.length, earlier: this.tokens, pending: this.pending };
  }

  private append(tokens: readonly number[], pending: number): void {
    for (const token of tokens) this.tokens.push(token);
    this.pending = pending;
  }

  /** After a failed pass the state is unknown, so the sequence starts again. */
  private guard<T>(pass: Promise<T>): Promise<T> {
    return pass.catch((error: unknown) => {
      this.clear();
      throw error;
    });
  }

  private check(tokens: readonly number[]): void {
    const { model, blueprint } = this.parts.description;
    const bad = tokens.find((id) => !Number.isInteger(id) || id < 0 || id >= model.head.rows);
    if (bad !== undefined) {
      const message = `${bad} is not a token id: the vocabulary has ${model.head.rows} tokens`;
      throw new EngineError("invalid-input", message);
    }
    const total = this.tokens.length + tokens.length;
    if (total > blueprint.contextLength) {
      const message = `${total} tokens do not fit in a context of ${blueprint.contextLength}; raise --context`;
      throw new EngineError("context-exceeded", message);
    }
  }
}
