// The cache's memory: the arena of slots, the RAM buffers, the staging lanes and the two tables.

import type { Device, HostBuffer, HostMemory, Memory, Resource } from "@moraine/cuda-runtime";
import type { BlockSource } from "./contract.ts";
import { NONE, type PlaceListener } from "./directory.ts";
import { STAGING_LANES, sum, type Layout } from "./layout.ts";

/** RAM is pinned in parts, so that a refusal costs only some of it, and loading overlaps it. */
const MIN_PARTS = 8;
const MAX_PART_BYTES = 2 ** 30;

/** Everything that the cache must give back to the device. */
export class Resources {
  private readonly owned: Resource[] = [];

  add<T extends Resource>(resource: T): T {
    this.owned.push(resource);
    return resource;
  }

  free(): void {
    for (const resource of this.owned.splice(0).reverse()) resource.free();
  }
}

export class Storage implements PlaceListener {
  /** Grows as `allocateBuffers` proceeds. A buffer's two addresses never part. */
  readonly buffers: HostMemory[] = [];
  readonly slotAddresses: Float64Array;
  readonly deviceTable: HostMemory;
  readonly hostTable: HostMemory;
  /** For each buffer, its entry in the device table and its entry in the host table. */
  private readonly entries: Float64Array;
  private readonly words: Uint32Array;

  static async open(device: Device, layout: Layout, resources: Resources): Promise<Storage> {
    const pinned = async (bytes: number) =>
      resources.add(await device.allocateHost(bytes, { pin: true }));
    const arena = resources.add(device.allocate(layout.slotOffsets[layout.poolOfSlot.length]));
    // These two come before the buffers, since they matter most where little can be pinned.
    const tables = await pinned(2 * layout.tableBytes);
    const staging = await pinned(STAGING_LANES * layout.laneBlocks * layout.laneStride);
    return new Storage(layout, arena, staging, tables, pinned);
  }

  private constructor(
    readonly layout: Layout,
    readonly arena: Memory,
    readonly staging: HostMemory,
    tables: HostMemory,
    private readonly allocate: (bytes: number) => Promise<HostBuffer>,
  ) {
    const { address } = arena;
    this.slotAddresses = layout.slotOffsets.map((offset) => address + offset);
    this.deviceTable = tables.slice(0, 8 * layout.poolOfBlock.length);
    this.hostTable = tables.slice(layout.tableBytes, this.deviceTable.bytes);
    this.entries = new Float64Array(2 * sum(layout.pools.map((pool) => pool.buffers)));
    const view = tables.view();
    this.words = new Uint32Array(view.buffer, view.byteOffset, view.length / 4);
  }

  /** Allocates the next part of the buffers. Returns false once there are none left. */
  async allocateBuffers(): Promise<boolean> {
    const { pools } = this.layout;
    const total = sum(pools.map((pool) => pool.buffers * pool.stride));
    const limit = Math.min(MAX_PART_BYTES, total / MIN_PARTS);
    const remaining = pools
      .flatMap((pool) => Array.from({ length: pool.buffers }, () => pool))
      .slice(this.buffers.length);
    let count = 0;
    let bytes = 0;
    while (count < remaining.length && bytes < limit) bytes += remaining[count++].stride;
    if (count === 0) return false;

    const part = await this.allocate(bytes);
    for (let i = 0, offset = 0; i < count; offset += remaining[i++].stride) {
      const buffer = part.slice(offset, remaining[i].size);
      const entries = [buffer.pinned ? buffer.address + 1 : 0, buffer.hostAddress];
      this.entries.set(entries, 2 * this.buffers.length);
      this.buffers.push(buffer);
    }
    return true;
  }

  slot(slot: number): Memory {
    const { pools, poolOfSlot, slotOffsets } = this.layout;
    return this.arena.slice(slotOffsets[slot], pools[poolOfSlot[slot]].size);
  }

  slotChanged(block: number, slot: number, buffer: number): void {
    if (slot !== NONE) this.write(2 * block, this.slotAddresses[slot]);
    else this.write(2 * block, buffer === NONE ? 0 : this.entries[2 * buffer]);
  }

  bufferChanged(block: number, slot: number, buffer: number): void {
    if (slot === NONE) this.slotChanged(block, slot, buffer);
    const hostWord = this.layout.tableBytes / 4 + 2 * block;
    this.write(hostWord, buffer === NONE ? 0 : this.entries[2 * buffer + 1]);
  }

  private write(word: number, address: number): void {
    const high = Math.floor(address / 2 ** 32);
    this.words[word] = address - high * 2 ** 32;
    this.words[word + 1] = high;
  }
}

/** The copies that bring a block from the source to `target`. */
export function copiesFromSource<T extends Memory>(source: BlockSource, block: number, target: T) {
  return source.pieces(block).map((piece) => ({
    target: target.slice(piece.offset, piece.source.bytes) as T,
    source: piece.source,
  }));
}
