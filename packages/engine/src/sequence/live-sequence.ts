// The one running sequence: it chooses between windows and prefill, and keeps the tokens and the
// device's state in step.

import { EngineError } from "../errors.ts";
import type { Description } from "../model/describe.ts";
import { checkLogits } from "../model/logits.ts";
import { MAX_WINDOW } from "../ops/operations.ts";
import { Checkpoints } from "./checkpoints.ts";
import type { Checkpoint, ReadOptions, Sampler, Sequence } from "./contract.ts";
import type { Machine } from "./machine.ts";
import type { Continuation } from "./pass-inputs.ts";
import type { Prefill } from "./prefill.ts";
import type { Speculator } from "./speculation.ts";
import type { Windows } from "./windows.ts";

/**
 * Up to this many tokens are read in decode windows. The two paths round differently, so the length
 * alone decides: the cache and the memory budget must not change a result.
 */
const LONGEST_READ_IN_WINDOWS = 3 * MAX_WINDOW;

export class LiveSequence implements Sequence {
  tokens: number[] = [];
  private pending = 0;
  private readonly checkpoints: Checkpoints;

  constructor(
    private readonly description: Description,
    private readonly machine: Machine,
    private readonly windows: Windows,
    private readonly prefill: Prefill,
    private readonly speculator: Speculator,
  ) {
    this.checkpoints = new Checkpoints(machine, description.blueprint);
    this.clear();
  }

  get checkpointBytes(): number {
    return this.checkpoints.bytes;
  }

  clear(): void {
    this.tokens = [];
    this.pending = 0;
    this.checkpoints.forget();
    this.machine.stream.fill(this.description.blueprint.state.memory, 0);
  }

  async read(tokens: readonly number[], options: ReadOptions = {}): Promise<void> {
    this.check(tokens);
    const { signal, onProgress, checkpointAt = [], onCheckpoint } = options;
    const start = this.tokens.length;
    const stops = onCheckpoint ? [...new Set(checkpointAt)].sort((a, b) => a - b) : [];
    if (stops.includes(start)) onCheckpoint!(await this.checkpoint());
    const inWindows = tokens.length <= LONGEST_READ_IN_WINDOWS;
    const step = inWindows ? MAX_WINDOW : this.prefill.chunkFor(tokens.length);
    try {
      for (let done = 0; done < tokens.length; done = this.tokens.length - start) {
        signal?.throwIfAborted();
        const part = tokens.slice(done, done + step);
        const cuts = stops.map((at) => at - start - done).filter((n) => n > 0 && n <= part.length);
        if (inWindows) {
          await this.advanceInWindow("absorb", part.slice(0, cuts[0]));
          if (cuts.length > 0) onCheckpoint!(await this.checkpoint());
        } else {
          await this.readChunk(part, this.prefill.isShort(tokens.length), cuts, onCheckpoint);
        }
        onProgress?.(this.tokens.length - start);
      }
    } finally {
      this.prefill.rest();
    }
  }

  async *generate(last: number, sampler: Sampler): AsyncGenerator<number, void> {
    this.check([last]);
    const { contextLength } = this.description.blueprint;
    while (this.tokens.length < contextLength) {
      const room = contextLength - this.tokens.length - 1;
      const window = [last, ...(await this.speculator.propose(this.tokens, last, room))];
      const started = performance.now();
      await this.guard(this.windows.run("decode", this.continuation(window)));
      this.speculator.timeWindow(window.length, performance.now() - started);
      // A token joins the sequence only when its successor is handed out, so that the consumer
      // may stop anywhere.
      for (let i = 0, accepted = true; accepted; i++) {
        this.tokens.push(window[i]);
        this.pending = i + 1;
        const [candidates, position] = [this.windows.candidates(i), this.tokens.length];
        last =
          (candidates && (await sampler.pick(candidates, position))) ??
          (await sampler.pickFromAll(await this.windows.logits(i), position));
        sampler.accept(last);
        accepted = this.speculator.accepts(i, last);
        yield last;
      }
    }
  }

  async *logits(tokens: readonly number[], batch: number): AsyncGenerator<Float32Array, void> {
    this.check(tokens);
    const inWindows = batch <= MAX_WINDOW || tokens.length === 0;
    const short = this.prefill.isShort(tokens.length);
    const step = inWindows
      ? batch
      : this.prefill.chunkWithLogits(Math.min(batch, tokens.length), short);
    const { rows } = this.description.model.head;
    try {
      for (let done = 0; done < tokens.length; done += step) {
        const part = tokens.slice(done, done + step);
        if (inWindows) {
          await this.advanceInWindow("decode", part);
          for (let i = 0; i < part.length; i++) yield (await this.windows.logits(i)).slice();
        } else {
          const all = await this.guard(this.prefill.run(this.continuation(part), short, [], true));
          checkLogits(all!);
          this.append(part, 0);
          for (let i = 0; i < part.length; i++) yield all!.slice(i * rows, (i + 1) * rows);
        }
      }
    } finally {
      this.prefill.rest();
    }
  }

  checkpoint(): Promise<Checkpoint> {
    return this.checkpoints.take(this.tokens, this.pending);
  }

  async restore(checkpoint: Checkpoint): Promise<void> {
    this.pending = await this.guard(this.checkpoints.restore(checkpoint));
    this.tokens = [...checkpoint.tokens];
  }

  private async advanceInWindow(kind: "absorb" | "decode", tokens: readonly number[]) {
    await this.guard(this.windows.run(kind, this.continuation(tokens)));
    this.append(tokens, tokens.length);
  }

  private async readChunk(
    tokens: readonly number[],
    short: boolean,
    cuts: readonly number[],
    onCheckpoint: ReadOptions["onCheckpoint"],
  ): Promise<void> {
    const start = this.tokens.length;
    const saves = await Promise.all(
      cuts.map(async (count) => ({ tokens: count, ...(await this.checkpoints.prepare()) })),
    );
    try {
      await this.guard(this.prefill.run(this.continuation(tokens), short, saves));
      this.append(tokens, 0);
      for (let save; (save = saves.shift());) {
        const prefix = this.tokens.slice(0, start + save.tokens);
        onCheckpoint!(await this.checkpoints.complete(save.state, prefix));
      }
    } finally {
      for (const { discard } of saves) discard();
    }
  }

  private continuation(tokens: readonly number[]): Continuation {
    return { tokens, position: this.tokens.length, earlier: this.tokens, pending: this.pending };
  }

  private append(tokens: readonly number[], pending: number): void {
    this.tokens.push(...tokens);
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
    const { model, blueprint } = this.description;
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
