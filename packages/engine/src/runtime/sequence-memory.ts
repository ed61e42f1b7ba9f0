// Copies of the sequences' recurrent state and keys and values, within the device and to and from
// RAM. What is worth copying is the prompt cache's business.

import type { HostBuffer, Memory } from "@moraine/cuda-runtime";
import type { Blueprint } from "../model/blueprint.ts";
import { alignUp, type Region } from "../ops/memory.ts";
import { PAGE_POSITIONS } from "../ops/native.gen.ts";
import { PIECE, type SavedBytes, type StateFormat } from "./contract.ts";
import type { Machine } from "./machine.ts";

const RAM_PAGE_BYTES = 4096;

/** A move within the KV cache waits for the device after so many copies, and frees the event loop. */
const COPIES_BETWEEN_WAITS = 512;

export class SequenceMemory implements StateFormat {
  readonly name: string;
  /** A checkpoint is the state, then its number of pending tokens. */
  readonly checkpointBytes: number;
  readonly pieceBytes: number;
  private readonly blueprint: Blueprint;

  constructor(
    private readonly machine: Machine,
    /** Whether it is worth asking for pinned RAM, which copies faster. */
    private pins: boolean,
  ) {
    const { device, passes } = machine;
    const blueprint = (this.blueprint = passes.description.blueprint);
    const { stateBytes, kv } = blueprint;
    this.checkpointBytes = stateBytes && alignUp(stateBytes + 4, RAM_PAGE_BYTES);
    this.pieceBytes = alignUp(blueprint.keyBytes(PIECE), RAM_PAGE_BYTES);
    const processor = device.kind === "cuda" ? device.name : "cpu";
    this.name = [processor, kv, stateBytes, this.pieceBytes].join();
  }

  /** After one refusal to pin, it does not ask again. */
  async allocate(bytes: number): Promise<HostBuffer | undefined> {
    const { device } = this.machine;
    const buffer = await device.allocateHost(bytes, { pin: this.pins }).catch(() => undefined);
    if (buffer && !buffer.pinned) this.pins = false;
    return buffer;
  }

  async saveState(target: SavedBytes, state: Memory, pending: number): Promise<void> {
    this.pendingOf(target)[0] = pending;
    await this.copy((target as HostBuffer).slice(0, state.bytes), state);
  }

  /** For prefill, which saves the state region by region, and leaves no token pending. */
  regionSaver(target: SavedBytes, state: Memory): (region: Region) => void {
    this.pendingOf(target)[0] = 0;
    return ({ offset, bytes }) =>
      this.machine.stream.copy(
        (target as HostBuffer).slice(offset, bytes),
        state.slice(offset, bytes),
      );
  }

  /** Gives the number of pending tokens. */
  async loadState(state: Memory, source: SavedBytes): Promise<number> {
    await this.copy(state, (source as HostBuffer).slice(0, state.bytes));
    return this.pendingOf(source)[0];
  }

  /** Copies the piece that ends at `end`, or its part up to there. */
  async copyPiece(start: number, end: number, saved: SavedBytes, to: "ram" | "device") {
    await this.machine.room.growKeys(start + end);
    const onDevice = this.pagesOf(start, alignUp(end, PIECE) - PIECE, end);
    const inRam = (saved as HostBuffer).slice(0, onDevice.bytes);
    await (to === "ram" ? this.copy(inRam, onDevice) : this.copy(onDevice, inRam));
  }

  /** Copies positions between the ranges that lie at `target` and `source`, which may overlap. */
  async copyKeys(target: number, source: number, from: number, to: number): Promise<void> {
    if (from >= to || target === source) return;
    const { stream, room } = this.machine;
    await room.growKeys(target + to);
    const [into, outOf] = [target, source].map((start) => this.pagesOf(start, from, to));
    // One copy must not overlap itself, so each is as long as the distance, the leading one first.
    const stride = Math.abs(into.address - outOf.address);
    for (let done = 0, copies = 1; done < into.bytes; done += stride, copies++) {
      const bytes = Math.min(stride, into.bytes - done);
      const offset = target < source ? done : into.bytes - done - bytes;
      stream.copy(into.slice(offset, bytes), outOf.slice(offset, bytes));
      if (copies % COPIES_BETWEEN_WAITS === 0) await stream.synchronize();
    }
    await stream.synchronize();
  }

  /** The pages with the positions `from` to `to` of the sequence that lies at `start`. */
  private pagesOf(start: number, from: number, to: number): Memory {
    const first = this.blueprint.keyBytes(start + from - (from % PAGE_POSITIONS));
    return this.machine.room.keys.slice(first, this.blueprint.keyBytes(start + to) - first);
  }

  private async copy(target: Memory, source: Memory): Promise<void> {
    this.machine.stream.copy(target, source);
    await this.machine.stream.synchronize();
  }

  private pendingOf(checkpoint: SavedBytes): Int32Array {
    const { buffer, byteOffset } = checkpoint.view();
    return new Int32Array(buffer, byteOffset + this.blueprint.stateBytes, 1);
  }
}
