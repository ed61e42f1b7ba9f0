// Explicit exchanges: each victim goes to a spare buffer, its newcomer takes the slot, and the
// commit rotates the buffers or copies between them. While a batch is in flight, readers find its
// newcomers in their old places, and its victims in the mirror or the source.

import type { DeviceEvent } from "@moraine/cuda-runtime";
import { NONE } from "./directory.ts";
import { CacheError, requireInteger } from "./errors.ts";
import { runOn } from "./link.ts";
import { finishCopies, type Parts } from "./parts.ts";
import { copiesFromSource } from "./storage.ts";

export interface Pair {
  readonly newcomer: number;
  readonly victim: number;
}

interface Swap extends Pair {
  readonly slot: number;
  /** The newcomer's buffer, if it has one. */
  readonly home: number;
  /** Where the victim goes: nowhere if RAM mirrors it or has no room. */
  readonly spare: number;
}

export async function exchange(
  parts: Parts,
  pairs: readonly Pair[],
  signal?: AbortSignal,
): Promise<void> {
  const { gate, policy } = parts;
  await finishCopies(parts, signal);
  checkPairs(parts, pairs);
  try {
    for (let done = 0; done < pairs.length;) {
      const batch = await gate.whenQuiet(() => startBatch(parts, pairs.slice(done)), signal);
      await runBatch(parts, batch);
      done += batch.length;
    }
  } finally {
    policy.restore();
    if (parts.transfers.pending.load > 0) await finishCopies(parts);
  }
}

function checkPairs({ directory }: Parts, pairs: readonly Pair[]): void {
  const seen = new Set<number>();
  for (const { newcomer, victim } of pairs) {
    const refuse = (reason: string) =>
      new CacheError("invalid-argument", `cannot put block ${newcomer} for ${victim}: ${reason}`);
    for (const block of [newcomer, victim]) {
      requireInteger("a block", block, 0, directory.slotOf.length - 1);
      if (seen.has(block)) throw refuse(`block ${block} appears twice`);
      seen.add(block);
    }
    if (directory.slotOf[victim] === NONE) throw refuse("the victim has no slot");
    if (directory.slotOf[newcomer] !== NONE) throw refuse("the newcomer already has a slot");
    if (directory.poolOf(newcomer) !== directory.poolOf(victim)) throw refuse("their sizes differ");
  }
}

/** Takes the victims' slots from the readers, for as many pairs as there are spare buffers. */
function startBatch({ directory, policy }: Parts, pairs: readonly Pair[]): Swap[] {
  policy.victims.dismiss();
  policy.backups.shedAll();
  const batch: Swap[] = [];
  for (const { newcomer, victim } of pairs) {
    const pool = directory.poolOf(victim);
    const home = directory.bufferOf[newcomer];
    const spare = directory.holdBuffer(pool);
    const canWait = !directory.mirrored && pool.layout.complete && batch.length > 0;
    if (spare === NONE && canWait) break;
    batch.push({ newcomer, victim, home, spare, slot: directory.setSlot(victim, NONE) });
  }
  return batch;
}

async function runBatch(parts: Parts, batch: readonly Swap[]): Promise<void> {
  const { gate, link } = parts;
  const events: DeviceEvent[] = [];
  try {
    await runOn([...new Set([link.evictionStream, link.refillStream])], () => {
      for (const swap of batch) enqueue(parts, swap, events);
    });
  } catch (error) {
    abandon(parts, batch);
    throw error;
  } finally {
    for (const event of events) link.returnEvent(event);
  }
  const unrotated = await gate.whenQuiet(() => batch.filter((swap) => !commit(parts, swap)));
  if (unrotated.length > 0) await copyHome(parts, unrotated);
}

function enqueue({ link, storage }: Parts, swap: Swap, events: DeviceEvent[]): void {
  const { refillStream, options } = link;
  const slot = storage.slot(swap.slot);
  const home = swap.home === NONE ? undefined : storage.buffers[swap.home];
  if (swap.spare !== NONE) {
    const spare = storage.buffers[swap.spare];
    const stream = spare.pinned && home?.pinned ? link.evictionStream : refillStream;
    stream.copy(spare, slot);
    if (stream !== refillStream) {
      const evicted = link.takeEvent();
      events.push(evicted);
      stream.record(evicted);
      refillStream.wait(evicted);
    }
  }
  const copies = home
    ? [{ target: slot, source: home }]
    : copiesFromSource(options.source, swap.newcomer, slot);
  for (const { target, source } of copies) refillStream.copy(target, source);
}

/** After a failure, nothing that the batch wrote to can be trusted. Readers see none of it. */
function abandon({ directory }: Parts, batch: readonly Swap[]): void {
  for (const { victim, slot, spare } of batch) {
    directory.releaseSlot(slot);
    if (spare !== NONE) directory.releaseBuffer(directory.poolOf(victim), spare);
  }
}

/** Publishes both blocks. Returns false if the victim must still be copied to the old home. */
function commit({ directory, link, storage, transfers }: Parts, swap: Swap): boolean {
  const { newcomer, victim, slot, home, spare } = swap;
  const { buffers } = storage;
  const rotates =
    spare === NONE ||
    home === NONE ||
    (link.options.rotate && buffers[home].pinned && buffers[spare].pinned);
  if (!rotates) directory.setBuffer(newcomer, NONE);
  transfers.admit(newcomer, slot);
  directory.shedBuffer(newcomer);
  if (spare !== NONE) {
    directory.setBuffer(victim, spare);
    transfers.countWriteBack(victim, !rotates);
  }
  return rotates;
}

/** The baseline's last step. Readers use the victims in the spares meanwhile. */
async function copyHome(parts: Parts, swaps: readonly Swap[]): Promise<void> {
  const { directory, gate, link, storage } = parts;
  const { buffers } = storage;
  try {
    await link.options.device.copyHost(
      swaps.map(({ home, spare }) => ({ target: buffers[home], source: buffers[spare] })),
    );
  } catch (error) {
    for (const { victim, home } of swaps) directory.releaseBuffer(directory.poolOf(victim), home);
    throw error;
  }
  await gate.whenQuiet(() => {
    for (const { victim, home } of swaps) {
      directory.releaseBuffer(directory.poolOf(victim), directory.setBuffer(victim, home));
    }
  });
}
