// Opening a cache: allocate its memory, load RAM and the slots, and say what could not be pinned.

import { Cache } from "./cache.ts";
import type { CacheOptions, ExpertCache } from "./contract.ts";
import { Directory } from "./directory.ts";
import { Gate } from "./gate.ts";
import { planLayout, sum } from "./layout.ts";
import { DeviceLink, groups } from "./link.ts";
import { finishCopies, type Parts } from "./parts.ts";
import { Policy } from "./policy.ts";
import { Resources, Storage } from "./storage.ts";
import { Transfers, zeroCounters, type MoveKind } from "./transfers.ts";

/** Between two of these steps, loading reports progress and notices an abort. */
const BLOCKS_PER_STEP = 256;

/** Allocates and fills a cache. If it fails or is aborted, nothing stays allocated. */
export async function openExpertCache(options: CacheOptions): Promise<ExpertCache> {
  const { device, source, rotate = true, duplex = true, log = () => {} } = options;
  const layout = planLayout({ ...options, sizes: source.sizes });
  options.signal?.throwIfAborted();
  const resources = new Resources();
  try {
    const storage = await Storage.open(options, layout, resources);
    const directory = new Directory(layout, storage);
    const link = new DeviceLink({ device, source, rotate, duplex, log }, storage, resources);
    const transfers = new Transfers(directory, link);
    const policy = new Policy(directory, transfers);
    const parts = { storage, directory, link, transfers, policy, gate: new Gate() };
    await load(parts, options);
    link.isOpening = false;
    Object.assign(transfers.counters, zeroCounters());
    logPinning(storage, options);
    return new Cache(parts, resources);
  } catch (error) {
    resources.free();
    throw error;
  }
}

async function load(parts: Parts, { source, signal, onProgress }: CacheOptions): Promise<void> {
  const { directory, policy, storage, transfers } = parts;
  const { inSlots, inRam } = policy.firstPlaces();
  const bytesOf = (blocks: readonly number[]) => sum(blocks.map((block) => source.sizes[block]));
  const total = bytesOf(inSlots) + bytesOf(inRam);
  let done = 0;
  const copy = async (kind: MoveKind, blocks: readonly number[]) => {
    for (const step of groups(blocks, BLOCKS_PER_STEP)) {
      signal?.throwIfAborted();
      transfers.start(kind, step);
      await finishCopies(parts);
      done += bytesOf(step);
      onProgress?.(done, total);
    }
  };

  // Blocks take their pools' buffers in order, so a part's blocks are known before it exists.
  const nextBuffer = directory.pools.map((pool) => pool.firstBuffer);
  const buffers = inRam.map((block) => nextBuffer[directory.poolOf(block).index]++);
  let allocation = storage.allocateBuffers();
  try {
    for (let first = 0; await allocation;) {
      signal?.throwIfAborted();
      const end = storage.buffers.length;
      allocation = storage.allocateBuffers();
      allocation.catch(() => {}); // awaited after this part's copies
      await copy(
        "load",
        inRam.filter((_, i) => buffers[i] >= first && buffers[i] < end),
      );
      first = end;
    }
  } finally {
    await Promise.allSettled([allocation]);
  }
  await copy("fill", inSlots);
}

function logPinning(storage: Storage, { log = () => {}, deviceTable: given }: CacheOptions): void {
  const { buffers, deviceTable, layout } = storage;
  const total = sum(buffers.map((buffer) => buffer.bytes));
  const pinned = sum(buffers.map((buffer) => (buffer.pinned ? buffer.bytes : 0)));
  if (!given && !deviceTable.pinned)
    log("the expert table could not be pinned, so kernels cannot read it");
  if (pinned === total) return;
  const fallback = layout.mode === "mirror" ? "" : ", and its exchanges use no rotation or duplex";
  log(
    `the system pinned only ${formatBytes(pinned)} of ${formatBytes(total)} of expert RAM: ` +
      `the device cannot read the rest in place${fallback}`,
  );
}

function formatBytes(bytes: number): string {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const unit = ["bytes", "KiB", "MiB", "GiB"][power];
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${unit}`;
}
