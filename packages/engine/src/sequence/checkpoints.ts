// Checkpoints in RAM. Each holds the whole recurrent state, and its keys and values as a list of
// segments that it shares with the checkpoints before it.

import type { HostBuffer, HostMemory, Memory } from "@moraine/cuda-runtime";
import { EngineError } from "../errors.ts";
import type { Blueprint } from "../model/blueprint.ts";
import type { Region } from "../ops/memory.ts";
import { sum } from "../plan/sizes.ts";
import type { Checkpoint } from "./contract.ts";
import type { Machine } from "./machine.ts";

/** The caches' entries for the positions from `start` to `end`. */
interface Segment {
  readonly start: number;
  readonly end: number;
  readonly buffer: HostBuffer;
  owners: number;
}

interface Contents {
  readonly state: HostBuffer;
  readonly pending: number;
  readonly segments: readonly Segment[];
}

export class Checkpoints {
  bytes = 0;
  private readonly contents = new WeakMap<Checkpoint, Contents>();
  /** Segments whose entries are known to be on the device, from position 0 on. */
  private onDevice: readonly Segment[] = [];

  constructor(
    private readonly machine: Machine,
    private readonly blueprint: Blueprint,
  ) {}

  forget(): void {
    this.onDevice = [];
  }

  /** Room for the recurrent state. `save` queues the copy of one region; `discard` frees it. */
  async prepare() {
    const state = await this.allocate(this.blueprint.state.bytes);
    const save = ({ offset, bytes, memory }: Region): void =>
      this.machine.stream.copy(state.slice(offset, bytes), memory);
    return { state, save, discard: () => this.free(state) };
  }

  /** Of the device's state as it is. */
  async take(tokens: readonly number[], pending: number): Promise<Checkpoint> {
    const { state } = await this.prepare();
    this.machine.stream.copy(state, this.blueprint.state.memory);
    return this.complete(state, tokens, pending);
  }

  /** Adds the keys and values to a state that was saved after `tokens`. */
  async complete(state: HostBuffer, tokens: readonly number[], pending = 0): Promise<Checkpoint> {
    const usable = this.onDevice.findIndex(({ owners, end }) => !owners || end > tokens.length);
    const segments = this.onDevice.slice(0, usable < 0 ? undefined : usable);
    const [start, end] = [segments.at(-1)?.end ?? 0, tokens.length];
    const bytes = sum(this.runs(start, end).map((run) => run.bytes));
    if (bytes > 0) {
      const buffer = await this.allocate(bytes).catch((error: unknown) => {
        this.free(state);
        throw error;
      });
      const segment = { start, end, buffer, owners: 0 };
      this.pairRuns(segment, (host, device) => this.machine.stream.copy(host, device));
      segments.push(segment);
    }
    for (const segment of segments) segment.owners++;
    await this.machine.stream.synchronize();
    this.onDevice = segments;

    const checkpoint: Checkpoint = {
      tokens: [...tokens],
      dispose: () => {
        if (!this.contents.delete(checkpoint)) return;
        this.free(state);
        for (const segment of segments) if (--segment.owners === 0) this.free(segment.buffer);
      },
    };
    this.contents.set(checkpoint, { state, pending, segments });
    return checkpoint;
  }

  /** Gives the number of pending tokens. */
  async restore(checkpoint: Checkpoint): Promise<number> {
    const contents = this.contents.get(checkpoint);
    if (!contents) throw new Error("this checkpoint was disposed of, or is another model's");
    const { stream } = this.machine;
    stream.copy(this.blueprint.state.memory, contents.state);
    contents.segments.forEach((segment, i) => {
      if (segment === this.onDevice[i]) return;
      this.pairRuns(segment, (host, device) => stream.copy(device, host));
    });
    this.onDevice = contents.segments;
    await stream.synchronize();
    return contents.pending;
  }

  private runs(start: number, end: number): Memory[] {
    return this.blueprint.caches.map(({ data, entryBytes, ratio }) => {
      const [first, last] = [Math.floor(start / ratio), Math.floor(end / ratio)];
      return data.memory.slice(first * entryBytes, (last - first) * entryBytes);
    });
  }

  private pairRuns(segment: Segment, each: (host: HostMemory, device: Memory) => void): void {
    let offset = 0;
    for (const run of this.runs(segment.start, segment.end)) {
      if (run.bytes > 0) each(segment.buffer.slice(offset, run.bytes), run);
      offset += run.bytes;
    }
  }

  private async allocate(bytes: number): Promise<HostBuffer> {
    const buffer = await this.machine.device.allocateHost(bytes, { pin: true }).catch(() => {
      throw new EngineError(
        "no-memory",
        "no RAM is left for a checkpoint; lower --prompt-cache-gib",
      );
    });
    this.bytes += buffer.bytes;
    return buffer;
  }

  private free(buffer: HostBuffer): void {
    this.bytes -= buffer.bytes;
    buffer.free();
  }
}
