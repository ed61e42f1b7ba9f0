// What both devices do alike: RAM, mapped files, copies between them, and closing.

import { availableParallelism } from "node:os";
import type { HostBuffer, HostMemory } from "./device.ts";
import { checkInteger, DeviceError, systemError } from "./errors.ts";
import { Allocation, checkCopy, hostBuffer, HostSlice, readable, writable } from "./memory.ts";
import { native } from "./native.ts";
import { Scope } from "./resource.ts";

export type HostCopy = { target: HostMemory; source: HostMemory };

const THREADS = availableParallelism();

export function mapAnonymous(bytes: number): number {
  checkInteger("An allocation's size", bytes);
  try {
    return native().mapAnonymous(bytes);
  } catch (cause) {
    throw systemError(cause);
  }
}

/** Runs copies that `describeCopies` has checked, on all cores. */
export async function copyOnThreads(fields: Float64Array): Promise<void> {
  try {
    await native().copyMany(fields, THREADS);
  } catch (cause) {
    throw systemError(cause);
  }
}

export function describeCopies(scope: Scope, copies: readonly HostCopy[]): Float64Array {
  const fields = new Float64Array(4 * copies.length);
  let at = 0;
  for (const copy of copies) {
    const target = writable(scope, copy.target);
    const source = readable(scope, copy.source);
    if (!(target instanceof HostSlice && source instanceof HostSlice)) {
      throw new DeviceError("copyHost copies within RAM only");
    }
    checkCopy(target, source);
    fields[at++] = target.hostAddress;
    fields[at++] = source.hostAddress;
    fields[at++] = source.bytes;
    fields[at++] = source.allocation.extent.isFile ? 1 : 0;
  }
  return fields;
}

export abstract class BaseDevice {
  protected readonly scope = new Scope();
  readonly #hostCopies = new Set<Promise<void>>();
  #closing: Promise<void> | undefined;

  /** The device's address of the RAM, or 0 if it cannot be pinned. */
  protected abstract pin(hostAddress: number, bytes: number): Promise<number>;
  protected abstract unpin(hostAddress: number, bytes: number): void;
  /** Calls `action` once the work now in the streams has run, or failed. */
  protected abstract afterQueuedWork(action: () => void): void;
  /** Resolves once the work now in the streams has run, or failed. */
  protected abstract finishQueuedWork(): Promise<unknown>;

  async allocateHost(bytes: number, options: { pin?: boolean } = {}): Promise<HostBuffer> {
    this.scope.checkOpen();
    return this.scope.track(this.#prepare(mapAnonymous(bytes), bytes, options.pin ?? false));
  }

  async #prepare(hostAddress: number, bytes: number, pin: boolean): Promise<HostBuffer> {
    // Pinning faults pages in on one core; with them in place it is seven times as fast.
    await native().touch(hostAddress, bytes, THREADS);
    const address = pin ? await this.pin(hostAddress, bytes) : 0;
    const giveBack = () =>
      this.unmapWhenUnused(hostAddress, bytes, () => address && this.unpin(hostAddress, bytes));
    return hostBuffer(new Allocation(this.scope, { bytes, address, hostAddress }, giveBack));
  }

  mapFile(path: string): HostBuffer {
    this.scope.checkOpen();
    try {
      const [hostAddress, bytes] = native().mapFile(path);
      const extent = { bytes, address: 0, hostAddress, isFile: true };
      const giveBack = () => this.unmapWhenUnused(hostAddress, bytes);
      return hostBuffer(new Allocation(this.scope, extent, giveBack));
    } catch (cause) {
      throw systemError(cause);
    }
  }

  async copyHost(copies: readonly HostCopy[]): Promise<void> {
    this.scope.checkOpen();
    const copying = this.scope.track(this.runHostCopies(describeCopies(this.scope, copies)));
    this.#hostCopies.add(copying);
    try {
      await copying;
    } finally {
      this.#hostCopies.delete(copying);
    }
  }

  protected runHostCopies(fields: Float64Array): Promise<void> {
    return copyOnThreads(fields);
  }

  /** Freed RAM stays mapped while a copy or a kernel could still touch it. */
  protected unmapWhenUnused(hostAddress: number, bytes: number, before?: () => unknown): void {
    const unmap = () =>
      this.afterQueuedWork(() => {
        before?.();
        native().unmap(hostAddress, bytes);
      });
    if (this.#hostCopies.size === 0) unmap();
    else void this.scope.track(Promise.allSettled(this.#hostCopies).then(unmap));
  }

  close(): Promise<void> {
    this.scope.closed = true;
    return (this.#closing ??= this.shutDown());
  }

  protected async shutDown(): Promise<void> {
    await this.finishQueuedWork();
    await this.scope.drain();
    // Newest first, so that a graph goes before the module and the memory that it uses.
    for (const resource of [...this.scope.resources].reverse()) resource.free();
    await this.scope.drain();
  }
}
