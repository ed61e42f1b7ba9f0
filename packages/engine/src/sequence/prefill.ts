// Prefill: a prompt in large chunks, with scratch memory of its own or borrowed from the slots.

import type { Device, Memory } from "@moraine/cuda-runtime";
import type { Loan } from "@moraine/expert-cache";
import type { Pair, Sweep } from "@moraine/hyper-connection";
import { LONGEST_SHORT_PROMPT, type Backend, type Chunk } from "../backend/backend.ts";
import type { Description } from "../model/describe.ts";
import { absorb, forward } from "../model/model.ts";
import { Arena, later, type Region } from "../ops/memory.ts";
import { MAX_USED, MAX_WINDOW, type Recorder } from "../ops/operations.ts";
import { Ops, type Pass, type Stretch } from "../ops/ops.ts";
import { readFloats, type Machine } from "./machine.ts";
import { PassInputs, type Continuation } from "./pass-inputs.ts";

/** Where to save the recurrent state: after `tokens` of the chunk. */
export interface Cut {
  readonly tokens: number;
  readonly save: Stretch["save"];
}

export interface PrefillRoom {
  readonly chunk: number;
  readonly bytes: number;
  /** Absent if the memory is to be borrowed. */
  readonly memory?: Memory;
}

export class Prefill {
  private readonly inputs: PassInputs;
  private live?: PrefillRoom & { machine: Machine };
  private loan?: Loan;
  private sweep?: Sweep;

  constructor(
    private readonly description: Description,
    private readonly backend: Backend,
  ) {
    this.inputs = new PassInputs(description.blueprint.tables);
  }

  /** Enough for chunks of `tokens`, and for a few tokens with their logits. */
  scratchBytes(tokens: number): number {
    return Math.max(
      this.bytesFor({ tokens, short: false }, false),
      this.bytesFor({ tokens: Math.min(tokens, LONGEST_SHORT_PROMPT), short: true }, false),
      ...[false, true].map((short) => this.bytesFor({ tokens: MAX_WINDOW, short }, true)),
    );
  }

  isShort(promptTokens: number): boolean {
    return promptTokens <= LONGEST_SHORT_PROMPT;
  }

  pin(device: Device, chunk: number): Promise<void> {
    return this.inputs.pin(device, Math.max(chunk, MAX_WINDOW));
  }

  open(machine: Machine, room: PrefillRoom): void {
    this.live = { ...room, machine };
  }

  /** The length of equal chunks that cover `tokens`. */
  chunkFor(tokens: number): number {
    return Math.ceil(tokens / Math.ceil(tokens / this.live!.chunk));
  }

  /** The most tokens, up to `wanted`, whose logits fit beside the rest. */
  chunkWithLogits(wanted: number, short: boolean): number {
    const { chunk, bytes } = this.live!;
    let tokens = Math.min(wanted, chunk);
    while (this.bytesFor({ tokens, short }, true) > bytes) tokens >>= 1;
    return tokens;
  }

  /** Reads one chunk. Borrowed slots stay borrowed until `rest`. */
  async run(next: Continuation, short: boolean, cuts: readonly Cut[], withLogits = false) {
    const { machine } = this.live!;
    const filled = this.inputs.fillOn(machine.pool, next);
    const { recorder, logits } = this.record(
      { tokens: next.tokens.length, short },
      cuts,
      withLogits,
    );
    const [memory] = await Promise.all([this.scratch(recorder.scratch.bytes), filled]);
    recorder.scratch.bind(memory);
    const window = machine.cache?.begin();
    this.sweep = machine.pairs?.sweep(machine.stream);
    try {
      await recorder.finish().run();
    } finally {
      this.sweep?.end();
      window?.end();
    }
    return logits && readFloats(machine, logits.memory);
  }

  rest(): void {
    this.loan?.release();
    this.loan = undefined;
  }

  /** Lends out up to `bytes` of the scratch, between chunks. */
  async withScratch<T>(bytes: number, use: (memory: Memory) => Promise<T>): Promise<T> {
    const lent = Math.min(bytes, this.live!.bytes);
    try {
      return await use((await this.scratch(lent)).slice(0, lent));
    } finally {
      this.rest();
    }
  }

  private async scratch(bytes: number): Promise<Memory> {
    const { memory, machine } = this.live!;
    if (memory) return memory;
    if (this.loan && this.loan.memory.bytes < bytes) this.rest();
    this.loan ??= await machine.cache!.lend(bytes);
    return this.loan.memory;
  }

  private bytesFor(chunk: Chunk, withLogits: boolean): number {
    return this.record(chunk, [], withLogits).recorder.scratch.bytes;
  }

  private record(chunk: Chunk, cuts: readonly Cut[], withLogits: boolean) {
    const { model } = this.description;
    const recorder = this.backend.recordPrefill(new Arena(), chunk);
    const ops = new Ops(recorder, this.pass(recorder, chunk.tokens, cuts));
    let logits: Region | undefined;
    if (withLogits) logits = ops.head(forward(ops, model), model.head).region;
    else absorb(ops, model);
    return { recorder, logits };
  }

  private pass(recorder: Recorder, tokens: number, cuts: readonly Cut[]): Pass {
    const { cache, pairs, device } = this.live?.machine ?? {};
    const stepAt = this.inputs.recordSteps(recorder, tokens);
    const ends = cuts.at(-1)?.tokens === tokens ? cuts : [...cuts, { tokens, save: undefined }];
    const stretches = ends.map(({ tokens: end, save }, i) => {
      const first = ends[i - 1]?.tokens ?? 0;
      return { step: stepAt(first), first, tokens: end - first, save };
    });
    const [routes, shares] = [0, 1].map(() => recorder.scratch.reserve(4 * tokens * MAX_USED));
    // The CPU reads each expert wherever it is; CUDA's recorder brings them by itself.
    const view = cache && device?.kind === "host" ? cache : undefined;
    const tables = view && {
      deviceTable: { address: view.deviceTable.hostAddress },
      hostTable: { address: view.hostTable.hostAddress },
      spares: null,
      fetchCounts: null,
      fetched: null,
    };
    return {
      tokens,
      stretches,
      deferred: false,
      gathered: (table) => this.inputs.recordRows(recorder, table, tokens),
      routing: () => ({ cache: tables ?? null, routes, shares }),
      withPair: ({ index, down, up }, read) => {
        if (!pairs) return read(down, up);
        let pair: Pair;
        recorder.call(() => void (pair = this.sweep!.acquire(index)));
        read(
          { ...down, data: later(() => pair.down.memory.address) },
          { ...up, data: later(() => pair.up.memory.address) },
        );
        recorder.call(() => this.sweep!.release(index));
      },
    };
  }
}
