// The life of one request: it waits for a lane, resumes from what is saved, reads the rest of its
// prompt and decodes, in turns with the others. If it has to give up its lane, it later comes back
// to exactly the same state.

import type { PlacedPicture } from "../model/picture.ts";
import { MAX_WINDOW } from "../ops/native.gen.ts";
import type { Lane } from "../reuse/lane.ts";
import type { Prompt, PromptCache } from "../reuse/prompt-cache.ts";
import type { Counters, ReadOptions, Runtime, Sampler } from "../runtime/contract.ts";
import type { Lanes, Ticket } from "./lanes.ts";
import { isDeviceFailure } from "./requests.ts";
import type { Task, Turns } from "./turns.ts";

export interface SessionParts {
  readonly runtime: Runtime;
  readonly cache: PromptCache;
  readonly lanes: Lanes;
  readonly turns: Turns;
}

interface Progress {
  onProgress?: (done: number, total: number) => void;
}

export class Session {
  private readonly task: Task;
  private ticket: Ticket | undefined;
  private prompt!: Prompt;
  private pictures: readonly PlacedPicture[] = [];
  private lane!: Lane;
  /** What the sequence has taken in after the prompt. */
  private readonly decoded: number[] = [];

  constructor(
    private readonly parts: SessionParts,
    signal: AbortSignal,
  ) {
    this.task = parts.turns.join(signal);
  }

  /**
   * Leaves the request's sequence holding exactly `tokens`. `boundaries` are the positions at which
   * messages start. Gives how many it did not have to read, and when its waiting ended.
   */
  async read(
    tokens: readonly number[],
    {
      boundaries,
      pictures = [],
    }: { boundaries: readonly number[]; pictures?: readonly PlacedPicture[] },
    { onProgress }: Progress = {},
  ): Promise<{ cachedTokens: number; startedAt: number }> {
    const prompt = (this.prompt = this.parts.cache.prompt(tokens, boundaries));
    this.pictures = pictures;
    const ticket = await this.waitForRoom({ atFront: false });
    const startedAt = performance.now();
    const checkpoints = await this.resume(ticket, prompt);
    const cachedTokens = this.lane.sequence.tokens.length;
    const report = (): void =>
      onProgress?.(this.lane.sequence.tokens.length - cachedTokens, tokens.length - cachedTokens);
    await this.readWithOthers(checkpoints);
    if (this.lane.sequence.tokens.length > cachedTokens) report();
    await this.readUpTo(tokens, { checkpoints, onProgress: report });
    return { cachedTokens, startedAt };
  }

  /** Reads `last`, then yields sampled tokens until the consumer stops or the context is full. */
  async *generate(last: number, sampler: Sampler): AsyncGenerator<number, void> {
    const { runtime, lanes, turns } = this.parts;
    while (this.length < runtime.contextLength) {
      const positions = this.length + MAX_WINDOW;
      if (!lanes.hasRoom(this.ticket!, positions)) {
        // Others may have yet to sample from the last window, so this takes a turn of its own.
        await turns.wait(this.task, { isUrgent: true });
        if (!(await lanes.grow(this.ticket!, this.lane, positions))) await this.makeWay();
      }
      const { sequence } = this.lane;
      const isUrgent = this.decoded.length === 0;
      const failure = await turns.wait(this.task, { row: { sequence, last }, isUrgent });
      if (failure) {
        if (!failure.wasShared || isDeviceFailure(failure.error)) throw failure.error;
        this.task.runsAlone = true;
        await this.makeWay();
        continue;
      }
      for await (const token of sequence.sample(sampler)) {
        this.decoded.push(last);
        yield (last = token);
      }
    }
  }

  /** By how much this request has moved the runtime's. */
  counters(): Counters {
    return this.parts.turns.countersOf(this.task);
  }

  /** After an error, what the lane holds is not trusted. */
  end({ hasFailed }: { hasFailed: boolean }): void {
    const lane = this.ticket && this.parts.lanes.leave(this.ticket);
    if (lane && hasFailed) lane.abandon();
    // No prompt can go on from such a state, and its memory is worth more to the experts.
    if (lane && lane.settled < lane.sequence.tokens.length) lane.sequence.dropState();
    this.parts.turns.leave(this.task);
  }

  private get length(): number {
    return this.prompt.tokens.length + this.decoded.length;
  }

  private async waitForRoom(place: { atFront: boolean }): Promise<Ticket> {
    const { lanes, turns } = this.parts;
    const ticket = { prompt: this.prompt, positions: this.length + MAX_WINDOW, passes: 0 };
    lanes.enqueue((this.ticket = ticket), place);
    await turns.wait(this.task, { isReady: () => lanes.admits(ticket) });
    return ticket;
  }

  private async resume(ticket: Ticket, prompt: Prompt): Promise<ReadOptions["checkpoints"]> {
    const { cache, lanes } = this.parts;
    const lane = (this.lane = await lanes.enter(ticket, prompt));
    const others = lanes.all.filter((other) => other !== lane);
    lane.sequence.pictures = this.pictures;
    return cache.resume(lane, others, prompt);
  }

  /** Short prompts that come together are read together, since each would sweep the same experts. */
  private async readWithOthers(checkpoints: ReadOptions["checkpoints"]): Promise<void> {
    const { runtime, turns } = this.parts;
    const { sequence } = this.lane;
    const tokens = this.prompt.tokens.slice(sequence.tokens.length);
    const isShort = tokens.length > 0 && 2 * tokens.length <= runtime.sharedTokens();
    if (!isShort || !turns.isWanted || tokens.some((token) => token < 0)) return;
    const reading = { sequence, tokens, checkpoints };
    const failure = await turns.wait(this.task, { reading });
    if (failure && isDeviceFailure(failure.error)) throw failure.error;
    // It starts afresh and alone, where the error comes again if it is its own.
    if (failure) this.task.runsAlone = true;
  }

  /** Reads what the sequence lacks of `tokens`, and lets others in between chunks. */
  private async readUpTo(tokens: readonly number[], options: ReadOptions): Promise<void> {
    const { turns } = this.parts;
    const { sequence } = this.lane;
    const { signal } = this.task;
    const all = { signal, shouldYield: () => turns.isWanted };
    while (sequence.tokens.length < tokens.length) {
      await sequence.read(tokens.slice(sequence.tokens.length), { ...all, ...options });
      if (sequence.tokens.length < tokens.length) await turns.wait(this.task);
    }
  }

  /** Leaves the device until there is room again, and then makes up for whatever was lost. */
  private async makeWay(): Promise<void> {
    const { runtime, cache, lanes } = this.parts;
    const { lane, prompt } = this;
    const { usedAt } = lane;
    lanes.leave(this.ticket!);
    const ticket = await this.waitForRoom({ atFront: true });
    const isUntouched = lane.usedAt === usedAt && lane.held === this.length;
    if (isUntouched && lanes.idle.includes(lane)) return lanes.reenter(ticket, lane);

    // On a GPU, prefill rounds differently from decoding, so decoded tokens are read again in
    // windows.
    const tokens = [...prompt.tokens, ...this.decoded];
    const known = runtime.decodesAsItReads ? cache.prompt(tokens, prompt.boundaries) : prompt;
    const checkpoints = await this.resume(ticket, known);
    await this.readUpTo(prompt.tokens, { checkpoints });
    await this.readUpTo(tokens, { asDecoded: true });
  }
}
