// One sequence on the device. It runs windows and prefill, and keeps its tokens and its state in step.

import { EngineError } from "../errors.ts";
import type { Description } from "../model/describe.ts";
import { checkLogits } from "../model/logits.ts";
import { picturesIn, type PlacedPicture } from "../model/picture.ts";
import { MAX_WINDOW } from "../ops/native.gen.ts";
import type { Continuation } from "../passes/inputs.ts";
import type { Cut, PrefillPass } from "../passes/passes.ts";
import { sum } from "../sizes.ts";
import type { Room } from "../supply/room.ts";
import type {
  Checkpoint,
  Reading,
  ReadOptions,
  Sampler,
  SavedBytes,
  Sequence,
} from "./contract.ts";
import type { Machine } from "./machine.ts";
import type { PictureRows } from "./picture-rows.ts";
import type { Prefill } from "./prefill.ts";
import { finishing, groupsOf, wantedBy } from "./readings.ts";
import type { SequenceMemory } from "./sequence-memory.ts";
import type { Speculator } from "./speculation.ts";
import type { Windows } from "./windows.ts";

/** Where windows give the bits of prefill, they read up to this many tokens, and do so sooner. */
const LONGEST_READ_IN_WINDOWS = 3 * MAX_WINDOW;

export interface SequenceParts {
  readonly description: Description;
  readonly machine: Machine;
  readonly memory: SequenceMemory;
  readonly windows: Windows;
  readonly prefill: Prefill;
  readonly speculator: Speculator;
  /** Absent without a projector. */
  readonly pictureRows?: PictureRows;
  readonly decodesAsItReads: boolean;
}

export type OwnReading = Reading & { readonly sequence: LiveSequence };

export class LiveSequence implements Sequence {
  tokens: number[] = [];
  pictures: readonly PlacedPicture[] = [];
  start = 0;
  private pending = 0;
  /** Taken when it is first needed. A model without one takes no bytes. */
  private state: Awaited<ReturnType<Room["takeState"]>> | undefined;
  /** Its tokens in the last decode window, until they are sampled, and the row of the first. */
  private window: readonly number[] = [];
  private firstRow = 0;

  constructor(readonly parts: SequenceParts) {}

  clear(): void {
    this.tokens = [];
    this.dropState();
  }

  dropState(): void {
    this.state?.release();
    this.state = undefined;
    this.pending = 0;
  }

  async read(tokens: readonly number[], options: ReadOptions = {}): Promise<void> {
    const { prefill, pictureRows, decodesAsItReads } = this.parts;
    const { signal, onProgress, shouldYield, asDecoded, checkpoints } = options;
    await this.makeRoomFor(tokens);
    const first = this.tokens.length;
    const isShort = tokens.length <= LONGEST_READ_IN_WINDOWS && this.isText(tokens.length);
    const inWindows = decodesAsItReads ? isShort : asDecoded;
    try {
      for (let done = 0; done < tokens.length && !(done > 0 && shouldYield?.());) {
        signal?.throwIfAborted();
        const chunks = inWindows ? undefined : prefill.firstPass(this.reach(tokens.length - done));
        const part = tokens.slice(done, done + (chunks ? sum(chunks) : MAX_WINDOW));
        const reading = { sequence: this, tokens: part, checkpoints };
        const given = await pictureRows?.within(this.pictures, first + done, part.length, signal);
        await (chunks
          ? LiveSequence.readInPass([reading], { chunks, given })
          : this.readInWindows(reading));
        done = this.tokens.length - first;
        onProgress?.(done);
      }
    } finally {
      prefill.rest();
    }
  }

  static async readTogether(readings: readonly OwnReading[]): Promise<void> {
    const { prefill } = readings[0].sequence.parts;
    try {
      for (const { sequence, tokens } of readings) await sequence.makeRoomFor(tokens);
      // Their states and keys may have left less scratch memory than there was.
      for (const group of groupsOf(readings, prefill.sharedTokens())) {
        await LiveSequence.readInPass(group, {
          chunks: [sum(group.map(({ tokens }) => tokens.length))],
        });
      }
    } catch (error) {
      for (const { sequence } of readings) sequence.clear();
      throw error;
    } finally {
      prefill.rest();
    }
  }

  /** Runs a window of `last` and the guesses at what follows it. */
  async decode(last: number): Promise<void> {
    const { description, windows, speculator } = this.parts;
    const room = description.blueprint.contextLength - this.start - this.tokens.length - 1;
    await this.makeRoomFor([last], Math.min(room, MAX_WINDOW - 1));
    const guesses = await this.guard(speculator.propose(this.continuation([last]), room));
    const started = performance.now();
    await this.guard(windows.run("decode", [this.continuation([last, ...guesses])]));
    speculator.timeWindow(1 + guesses.length, performance.now() - started);
    this.decoded([last, ...guesses], 0);
  }

  /** Runs one window with a token of each. */
  static async decodeTogether(rows: readonly { sequence: LiveSequence; last: number }[]) {
    const { windows, speculator } = rows[0].sequence.parts;
    try {
      for (const { sequence, last } of rows) await sequence.makeRoomFor([last]);
      speculator.proposeNothing();
      await windows.run(
        "shared",
        rows.map(({ sequence, last }) => sequence.continuation([last])),
      );
    } catch (error) {
      for (const { sequence } of rows) sequence.clear();
      throw error;
    }
    rows.forEach(({ sequence, last }, row) => sequence.decoded([last], row));
  }

  async *sample(sampler: Sampler): AsyncGenerator<number, void> {
    const { windows, speculator } = this.parts;
    // A token joins the sequence only when its successor is handed out, so that the consumer may
    // stop anywhere.
    for (let i = 0, accepted = true; accepted; i++) {
      this.tokens.push(this.window[i]);
      this.pending = i + 1;
      const [candidates, position] = [windows.candidates(this.firstRow + i), this.tokens.length];
      const token =
        (candidates && (await sampler.pick(candidates, position))) ??
        (await sampler.pickFromAll(await windows.logits(this.firstRow + i), position));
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
    await this.makeRoomFor(tokens);
    const { description, windows, prefill } = this.parts;
    const inWindows = batch <= MAX_WINDOW || tokens.length === 0;
    const step = inWindows ? batch : prefill.chunkWithLogits(Math.min(batch, tokens.length));
    const { rows } = description.model.head;
    try {
      for (let done = 0; done < tokens.length; done += step) {
        const part = tokens.slice(done, done + step);
        if (inWindows) {
          await this.advanceInWindow("decode", part);
          for (let i = 0; i < part.length; i++) yield (await windows.logits(i)).slice();
        } else {
          const all = await this.guard(prefill.logits(this.continuation(part)).then(checkLogits));
          this.append(part, 0);
          for (let i = 0; i < part.length; i++) yield all.slice(i * rows, (i + 1) * rows);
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

  async saveState(target: SavedBytes): Promise<void> {
    const { memory } = await this.ownState();
    await this.parts.memory.saveState(target, memory, this.pending);
  }

  async restore(tokens: readonly number[], saved?: SavedBytes): Promise<void> {
    const { memory } = (this.state ??= await this.parts.machine.room.takeState());
    this.pending = saved ? await this.guard(this.parts.memory.loadState(memory, saved)) : 0;
    this.tokens = [...tokens];
  }

  /** What a pass needs in order to read these tokens next. */
  continuation(tokens: readonly number[]): Continuation {
    const { tokens: earlier, pending, start, pictures } = this;
    const stateOffset = this.state?.offset ?? 0;
    return { tokens, position: earlier.length, earlier, pending, start, stateOffset, pictures };
  }

  private async readInWindows(reading: OwnReading): Promise<void> {
    const [first, wanted] = [this.tokens.length, await wantedBy(reading)];
    const readUpTo = async (length: number): Promise<void> => {
      const stretch = reading.tokens.slice(this.tokens.length - first, length - first);
      if (stretch.length > 0) await this.advanceInWindow("absorb", stretch);
    };
    await finishing(wanted, async () => {
      for (const { length, target } of wanted) {
        await readUpTo(length);
        await this.saveState(target);
      }
      await readUpTo(Infinity);
    });
  }

  private static async readInPass(
    readings: readonly OwnReading[],
    pass: PrefillPass,
  ): Promise<void> {
    const { memory, prefill } = readings[0].sequence.parts;
    const wanted: Checkpoint[] = [];
    await finishing(wanted, async () => {
      const cuts: Cut[] = [];
      for (const reading of readings) {
        const { sequence, tokens } = reading;
        const start = (cuts.at(-1)?.tokens ?? 0) - sequence.tokens.length;
        const [state, own] = [await sequence.ownState(), await wantedBy(reading)];
        wanted.push(...own);
        for (const { length, target } of own) {
          cuts.push({ tokens: start + length, save: memory.regionSaver(target, state.memory) });
        }
        const end = start + sequence.tokens.length + tokens.length;
        if (cuts.at(-1)?.tokens !== end) cuts.push({ tokens: end });
      }
      const next = readings.map(({ sequence, tokens }) => sequence.continuation(tokens));
      await prefill.read(next, { ...pass, cuts }).catch((error: unknown) => {
        for (const { sequence } of readings) sequence.clear();
        throw error;
      });
    });
    for (const { sequence, tokens } of readings) sequence.append(tokens, 0);
  }

  private async advanceInWindow(kind: "absorb" | "decode", tokens: readonly number[]) {
    await this.guard(this.parts.windows.run(kind, [this.continuation(tokens)]));
    this.append(tokens, tokens.length);
  }

  /** Whether no picture is among the next so many tokens. */
  private isText(count: number): boolean {
    const { length } = this.tokens;
    return picturesIn(this.pictures, length, length + count).length === 0;
  }

  private reach(count: number): number {
    return this.parts.pictureRows?.reach(this.pictures, this.tokens.length, count) ?? count;
  }

  private decoded(window: readonly number[], firstRow: number): void {
    [this.window, this.firstRow, this.pending] = [window, firstRow, 0];
  }

  /** Checks the tokens, and takes the state and the KV cache for them and so many guesses. */
  private async makeRoomFor(tokens: readonly number[], guesses = 0): Promise<void> {
    this.check(tokens);
    await this.ownState();
    await this.parts.machine.room.growKeys(
      this.start + this.tokens.length + tokens.length + guesses,
    );
  }

  private async ownState(): Promise<NonNullable<LiveSequence["state"]>> {
    if (this.state) return this.state;
    const { room, stream } = this.parts.machine;
    const state = (this.state = await room.takeState());
    if (this.tokens.length > 0 && state.memory.bytes > 0) {
      this.clear();
      throw new Error("a sequence was used after its state was dropped");
    }
    stream.fill(state.memory, 0);
    await stream.synchronize();
    return state;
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
    const least = this.isText(tokens.length) ? 0 : -Infinity;
    const bad = tokens.find((id) => !Number.isInteger(id) || id < least || id >= model.head.rows);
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
