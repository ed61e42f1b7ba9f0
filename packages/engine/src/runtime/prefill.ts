// Runs prefill: a prompt in large passes, in scratch memory that is taken while it is read.

import type { Memory } from "@moraine/cuda-runtime";
import { paced } from "../pace.ts";
import type { Continuation } from "../passes/inputs.ts";
import type { PrefillPass } from "../passes/passes.ts";
import type { PrefillShapes } from "../passes/prefill-shapes.ts";
import type { Lease } from "../supply/room.ts";
import type { Machine } from "./machine.ts";

/** Beyond this, arithmetic takes longer than the sweep of the experts that sharing would save. */
const LONGEST_SHARED_PASS = 4096;

export class Prefill {
  private lease?: Lease;

  constructor(
    private readonly machine: Machine,
    private readonly shapes: PrefillShapes,
    /** Whether bringing the experts would take longer than computing a chunk of so many tokens. */
    private readonly waitsForExperts: (chunk: number) => boolean,
  ) {}

  /** The chunks of the first pass over so many tokens: several where one sweep for all pays. */
  firstPass(tokens: number): number[] {
    const { shapes } = this;
    const { scratchBytes } = this.machine.room;
    const chunk = shapes.chunkIn(scratchBytes);
    const pays = tokens > chunk && this.waitsForExperts(chunk);
    const span = pays ? shapes.spanIn(scratchBytes, tokens) : undefined;
    return shapes.firstPass(span ?? { chunk, count: 1 }, tokens);
  }

  /** For a pass that several sequences share. Each waits for all of it. */
  sharedTokens(): number {
    return Math.min(LONGEST_SHARED_PASS, this.shapes.chunkIn(this.machine.room.scratchBytes));
  }

  chunkWithLogits(wanted: number): number {
    return this.shapes.chunkWithLogits(this.machine.room.scratchBytes, wanted);
  }

  /** The scratch memory stays taken until `rest`. */
  async read(next: readonly Continuation[], pass: PrefillPass): Promise<void> {
    await this.run(next, pass);
  }

  /** Reads one chunk, and gives each of its tokens' logits. */
  async logits(next: Continuation): Promise<Float32Array> {
    const { device, stream } = this.machine;
    const { memory } = (await this.run([next], {
      chunks: [next.tokens.length],
      withLogits: true,
    }))!;
    const buffer = await device.allocateHost(memory.bytes);
    try {
      stream.copy(buffer, memory);
      await stream.synchronize();
      return new Float32Array(buffer.view().slice().buffer);
    } finally {
      buffer.free();
    }
  }

  rest(): void {
    this.lease?.release();
    this.lease = undefined;
  }

  /** Lends out up to `bytes` of the scratch, between passes. */
  async withScratch<T>(bytes: number, use: (memory: Memory) => Promise<T>): Promise<T> {
    const lent = Math.floor(Math.min(bytes, this.machine.room.scratchBytes) / 512) * 512;
    try {
      return await use(await this.scratch(lent));
    } finally {
      this.rest();
    }
  }

  private async run(next: readonly Continuation[], pass: PrefillPass) {
    const { machine } = this;
    const { passes, supply } = machine;
    const recording = passes.recordPrefill(pass);
    const { scratch } = recording.recorder;
    await machine.withFiles(async () => {
      passes.inputs.writePlaces(next, recording.starts);
      const gathering = passes.inputs.gather(machine, next);
      const taking = paced(recording.work).then(() => this.scratch(scratch.bytes));
      await Promise.allSettled([gathering, taking]); // neither may go on after the other's failure
      await gathering;
      scratch.bind(await taking);
      recording.sweep = machine.pairs?.sweep(machine.stream);
      await supply.prefill(recording.recorder).finally(() => recording.sweep?.end());
    });
    return recording.logits;
  }

  private async scratch(bytes: number): Promise<Memory> {
    if (this.lease && this.lease.memory.bytes < bytes) this.rest();
    this.lease ??= await this.machine.room.takeScratch(bytes);
    return this.lease.memory;
  }
}
