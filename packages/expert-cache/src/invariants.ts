// Checks the directory against itself and against the tables.

import type { HostMemory } from "@moraine/cuda-runtime";
import { HELD, NONE } from "./directory.ts";
import { CacheError } from "./errors.ts";
import { sum } from "./layout.ts";
import type { Parts } from "./parts.ts";

function verify(holds: boolean, describe: () => string): void {
  if (!holds) throw new CacheError("broken-invariant", describe());
}

/** While an exchange or the clearing of a loan `isBusy`, the held places cannot be counted. */
export function checkInvariants(parts: Parts, isBusy: boolean): void {
  const { directory, policy, transfers } = parts;
  const { pools, slotOf, bufferOf, blockInSlot, blockInBuffer } = directory;
  const emptySlots = pools.flatMap((pool) => pool.emptySlots);
  const freeBuffers = pools.flatMap((pool) => pool.freeBuffers);
  const heldSlots = checkOwners("slot", slotOf, blockInSlot, emptySlots);
  const heldBuffers = checkOwners("buffer", bufferOf, blockInBuffer, freeBuffers);
  for (let block = 0; block < slotOf.length; block++) checkBlock(parts, block, isBusy);
  checkTables(parts);
  if (isBusy) return;

  const { fill, shift, writeBack, load } = transfers.pending;
  const spares = sum(policy.pools.map((state) => state.offered));
  const lentSlots = sum(pools.map((pool) => pool.lent));
  const spareBuffers = sum(policy.ram.offers.map((offer) => offer.buffers.length));
  verify(heldSlots === lentSlots + spares + fill + shift, () => "a slot has leaked");
  verify(heldBuffers === spareBuffers + writeBack + load, () => "a buffer has leaked");
}

/** Every place is one block's, free exactly once, or held. Returns how many are held. */
function checkOwners(
  name: string,
  placeOf: Int32Array,
  blockIn: Int32Array,
  free: readonly number[],
): number {
  const listed = new Set(free);
  verify(listed.size === free.length, () => `a ${name} is free twice`);
  placeOf.forEach((place, block) => {
    verify(place === NONE || blockIn[place] === block, () => `block ${block} lost its ${name}`);
  });
  blockIn.forEach((block, place) => {
    const owned = block < 0 || placeOf[block] === place;
    verify(owned && listed.has(place) === (block === NONE), () => `${name} ${place} is disputed`);
  });
  return blockIn.filter((block) => block === HELD).length;
}

function checkBlock({ directory, policy, storage }: Parts, block: number, isBusy: boolean): void {
  const pool = directory.poolOf(block);
  const slot = directory.slotOf[block];
  const buffer = directory.bufferOf[block];
  const fits =
    (slot === NONE || directory.layout.poolOfSlot[slot] === pool.index) &&
    (buffer === NONE || storage.buffers[buffer].bytes === pool.layout.size);
  verify(fits, () => `block ${block} lies in another pool`);
  if (directory.mirrored) {
    verify(buffer !== NONE, () => `block ${block} is not in the mirror`);
  } else if (!pool.layout.complete && slot !== NONE && buffer !== NONE && !directory.busy[block]) {
    const leaving = isBusy || policy.victims.queues[pool.index].includes(block);
    verify(leaving, () => `block ${block} has both a slot and a buffer`);
  }
}

function checkTables({ directory, storage }: Parts): void {
  const [deviceEntry, hostEntry] = [storage.deviceTable, storage.hostTable].map(tableReader);
  directory.slotOf.forEach((slot, block) => {
    const buffer = directory.bufferOf[block];
    const ram = buffer === NONE ? undefined : storage.buffers[buffer];
    const reachable = ram?.pinned ? ram.address + 1 : 0;
    const agrees =
      deviceEntry(block) === (slot === NONE ? reachable : storage.slotAddresses[slot]) &&
      hostEntry(block) === (ram?.hostAddress ?? 0);
    verify(agrees, () => `the tables misplace block ${block}`);
  });
}

function tableReader(table: HostMemory): (block: number) => number {
  const bytes = table.view();
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  return (block) => Number(view.getBigUint64(8 * block, true));
}
