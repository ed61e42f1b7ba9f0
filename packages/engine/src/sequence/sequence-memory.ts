// Where the sequences' recurrent state and keys and values lie on the device, and their copies to
// and from RAM. What is worth copying is the prompt cache's business.

import type { HostBuffer, Memory } from "@moraine/cuda-runtime";
import { addon } from "../backend/addon.ts";
import type { Blueprint, GrowingCache } from "../model/blueprint.ts";
import { alignUp, type Region } from "../ops/memory.ts";
import { sum } from "../plan/sizes.ts";
import { PIECE, type SavedBytes, type StateFormat } from "./contract.ts";
import type { Machine } from "./machine.ts";

const PAGE_BYTES = 4096;

/** A move within the KV cache waits for the device after so many copies, and frees the event loop. */
const COPIES_BETWEEN_WAITS = 512;

/** A cache's share of a piece in RAM. */
const pieceBytesOf = ({ ratio, entryBytes }: GrowingCache): number =>
  Math.ceil(PIECE / ratio) * entryBytes;

/** A cache's entries for the positions `from` to `to` of the sequence that lies at `start`. */
function entriesOf(cache: GrowingCache, start: number, from: number, to: number): Memory {
  const { data, ratio, entryBytes } = cache;
  const [first, end] = [Math.floor(from / ratio), Math.floor(to / ratio)];
  const offset = Math.ceil(start / ratio) + first;
  return data.memory.slice(offset * entryBytes, (end - first) * entryBytes);
}

export class SequenceMemory implements StateFormat {
  readonly name: string;
  /** A checkpoint is the state, then its number of pending tokens. */
  readonly checkpointBytes: number;
  readonly pieceBytes: number;
  private pins: boolean;

  constructor(
    private readonly machine: Machine,
    private readonly blueprint: Blueprint,
  ) {
    const { device } = machine;
    const { state, caches, kv } = blueprint;
    this.checkpointBytes = state.isEmpty ? 0 : alignUp(state.bytes + 4, PAGE_BYTES);
    this.pieceBytes = alignUp(Math.max(1, sum(caches.map(pieceBytesOf))), PAGE_BYTES);
    const processor = device.kind === "cuda" ? device.name : addon().instructionSets[0];
    this.name = [processor, kv, state.bytes, caches.length, this.pieceBytes].join();
    this.pins = device.kind === "cuda";
  }

  /** Pinned RAM copies faster. After one refusal it is not asked for again. */
  async allocate(bytes: number): Promise<HostBuffer | undefined> {
    const { device } = this.machine;
    const buffer = await device.allocateHost(bytes, { pin: this.pins }).catch(() => undefined);
    if (buffer && !buffer.pinned) this.pins = false;
    return buffer;
  }

  clearState(): void {
    this.machine.stream.fill(this.blueprint.state.memory, 0);
  }

  async saveState(target: SavedBytes, pending: number): Promise<void> {
    const { stream } = this.machine;
    const { memory } = this.blueprint.state;
    stream.copy((target as HostBuffer).slice(0, memory.bytes), memory);
    this.pendingOf(target)[0] = pending;
    await stream.synchronize();
  }

  /** For a chunk, which saves the state region by region, and leaves no token pending. */
  regionSaver(target: SavedBytes): (region: Region) => void {
    this.pendingOf(target)[0] = 0;
    return ({ offset, bytes, memory }) =>
      this.machine.stream.copy((target as HostBuffer).slice(offset, bytes), memory);
  }

  /** Gives the number of pending tokens. */
  async loadState(source: SavedBytes): Promise<number> {
    const { stream } = this.machine;
    const { memory } = this.blueprint.state;
    stream.copy(memory, (source as HostBuffer).slice(0, memory.bytes));
    await stream.synchronize();
    return this.pendingOf(source)[0];
  }

  /** Copies the piece that ends at `end`, or its part up to there. */
  async copyPiece(start: number, end: number, saved: SavedBytes, to: "ram" | "device") {
    const { stream } = this.machine;
    const from = alignUp(end, PIECE) - PIECE;
    let offset = 0;
    for (const cache of this.blueprint.caches) {
      const onDevice = entriesOf(cache, start, from, end);
      const inRam = (saved as HostBuffer).slice(offset, onDevice.bytes);
      if (to === "ram") stream.copy(inRam, onDevice);
      else stream.copy(onDevice, inRam);
      offset += pieceBytesOf(cache);
    }
    await stream.synchronize();
  }

  /** Copies positions between the ranges that lie at `target` and `source`, which may overlap. */
  async copyKeys(target: number, source: number, from: number, to: number): Promise<void> {
    const { stream } = this.machine;
    let copies = 0;
    for (const cache of this.blueprint.caches) {
      const [into, outOf] = [target, source].map((start) => entriesOf(cache, start, from, to));
      // One copy must not overlap itself, so each is as long as the distance, the leading one first.
      const stride = Math.abs(into.address - outOf.address);
      for (let done = 0; stride > 0 && done < into.bytes; done += stride) {
        const bytes = Math.min(stride, into.bytes - done);
        const offset = target < source ? done : into.bytes - done - bytes;
        stream.copy(into.slice(offset, bytes), outOf.slice(offset, bytes));
        if (++copies % COPIES_BETWEEN_WAITS === 0) await stream.synchronize();
      }
    }
    await stream.synchronize();
  }

  private pendingOf(checkpoint: SavedBytes): Int32Array {
    const { buffer, byteOffset } = checkpoint.view();
    return new Int32Array(buffer, byteOffset + this.blueprint.state.bytes, 1);
  }
}
