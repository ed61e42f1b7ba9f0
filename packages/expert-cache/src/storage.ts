// The cache's memory: the arena of slots, the RAM buffers, the staging and the two tables.

import type { HostBuffer, HostMemory, Memory, Resource } from "@moraine/cuda-runtime";
import type { BlockSource, CacheOptions } from "./contract.ts";
import { NONE, type PlaceListener } from "./directory.ts";
import { CacheError } from "./errors.ts";
import { sum, type Layout } from "./layout.ts";
import { Staging } from "./staging.ts";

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
  /** For each buffer, its entry in the device table and its entry in the host table. */
  private readonly entries: Float64Array;
  private readonly deviceWords: Uint32Array;
  private readonly hostWords: Uint32Array;

  static async open(options: CacheOptions, layout: Layout, resources: Resources): Promise<Storage> {
    const { device, slotMemory, deviceTable } = options;
    const [arenaBytes, tableBytes] = [layout.slotOffsets.at(-1)!, 8 * layout.poolOfBlock.length];
    if (
      (slotMemory?.bytes ?? Infinity) < arenaBytes ||
      (deviceTable?.bytes ?? Infinity) < tableBytes
    ) {
      const message = `slotMemory needs ${arenaBytes} bytes, and deviceTable ${tableBytes}`;
      throw new CacheError("invalid-argument", message);
    }
    // After one refusal no more is asked: some drivers fail at other work after each.
    let pin = deviceTable?.pinned ?? true;
    const pinned = async (bytes: number) => {
      const buffer = resources.add(await device.allocateHost(bytes, { pin }));
      pin = buffer.pinned;
      return buffer;
    };
    const arena = slotMemory ?? resources.add(device.allocate(arenaBytes));
    // These come before the buffers, since they matter most where little can be pinned.
    const table = deviceTable ?? (await pinned(layout.tableBytes));
    const staging = await pinned(layout.stagingBlocks * layout.stagingStride);
    const hostTable = resources.add(await device.allocateHost(layout.tableBytes));
    return new Storage(
      layout,
      arena.slice(0, arenaBytes),
      new Staging(staging, layout.stagingBlocks),
      table.slice(0, tableBytes),
      hostTable.slice(0, tableBytes),
      pinned,
    );
  }

  private constructor(
    readonly layout: Layout,
    readonly arena: Memory,
    readonly staging: Staging,
    readonly deviceTable: HostMemory,
    readonly hostTable: HostMemory,
    private readonly allocate: (bytes: number) => Promise<HostBuffer>,
  ) {
    const { address } = arena;
    this.slotAddresses = layout.slotOffsets.map((offset) => address + offset);
    this.entries = new Float64Array(2 * sum(layout.pools.map((pool) => pool.buffers)));
    [this.deviceWords, this.hostWords] = [deviceTable, hostTable].map((table) => {
      const { buffer, byteOffset, length } = table.view();
      return new Uint32Array(buffer, byteOffset, length / 4).fill(0);
    });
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
    const inRam = buffer === NONE ? 0 : this.entries[2 * buffer];
    writeEntry(this.deviceWords, block, slot === NONE ? inRam : this.slotAddresses[slot]);
  }

  bufferChanged(block: number, slot: number, buffer: number): void {
    if (slot === NONE) this.slotChanged(block, slot, buffer);
    writeEntry(this.hostWords, block, buffer === NONE ? 0 : this.entries[2 * buffer + 1]);
  }
}

function writeEntry(words: Uint32Array, block: number, address: number): void {
  const high = Math.floor(address / 2 ** 32);
  words[2 * block] = address - high * 2 ** 32;
  words[2 * block + 1] = high;
}

/** The copies that bring a block from the source to `target`. */
export function copiesFromSource<T extends Memory>(source: BlockSource, block: number, target: T) {
  return source.pieces(block).map((piece) => ({
    target: target.slice(piece.offset, piece.source.bytes) as T,
    source: piece.source,
  }));
}
