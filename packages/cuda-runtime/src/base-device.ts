// What both devices do alike: RAM, mapped files, copies between them, and closing.

import { availableParallelism } from "node:os";
import type { HostBuffer, HostCopy, MappedFile } from "./device.ts";
import { checkInteger, DeviceError, systemError } from "./errors.ts";
import { Allocation, checkCopy, hostBuffer, HostSlice, readable, writable } from "./memory.ts";
import { native } from "./native.ts";
import { Scope } from "./resource.ts";

const THREADS = availableParallelism();
/** A disk reaches its rate only with several reads in flight, however few the cores are. */
const COPY_THREADS = Math.max(THREADS, 8);

export function systemCall<T>(call: () => T): T {
  try {
    return call();
  } catch (cause) {
    throw systemError(cause);
  }
}

export function mapAnonymous(bytes: number): number {
  checkInteger("An allocation's size", bytes);
  return systemCall(() => native().mapAnonymous(bytes));
}

/** Runs copies that `describeCopies` has checked. */
export async function copyOnThreads(fields: Float64Array, background = false): Promise<void> {
  try {
    await native().copyMany(fields, background ? 1 : COPY_THREADS, background);
  } catch (cause) {
    throw systemError(cause);
  }
}

export function describeCopies(scope: Scope, copies: readonly HostCopy[]): Float64Array {
  const fields = new Float64Array(3 * copies.length);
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
      this.whenUnused(() => {
        if (address) this.unpin(hostAddress, bytes);
        native().unmap(hostAddress, bytes);
      });
    return hostBuffer(new Allocation(this.scope, { bytes, address, hostAddress }, giveBack));
  }

  mapFile(path: string, { direct = false } = {}): MappedFile {
    this.scope.checkOpen();
    const [hostAddress, bytes] = systemCall(() => native().mapFile(path, direct));
    const extent = { bytes, address: 0, hostAddress, isFile: true };
    const giveBack = () => this.whenUnused(() => native().unmapFile(hostAddress));
    const file = hostBuffer(new Allocation(this.scope, extent, giveBack));
    return Object.assign(file, {
      check: () => systemCall(() => native().checkFile(file.hostAddress)),
    });
  }

  get copyFunction(): number {
    return native().copyFunction;
  }

  async copyHost(copies: readonly HostCopy[], { background = false } = {}): Promise<void> {
    this.scope.checkOpen();
    const fields = describeCopies(this.scope, copies);
    const copying = this.scope.track(this.runHostCopies(fields, background));
    this.#hostCopies.add(copying);
    try {
      await copying;
    } finally {
      this.#hostCopies.delete(copying);
    }
  }

  protected runHostCopies(fields: Float64Array, background: boolean): Promise<void> {
    return copyOnThreads(fields, background);
  }

  /** Freed RAM stays mapped while a copy or a kernel could still touch it. */
  protected whenUnused(unmap: () => void): void {
    const afterKernels = () => this.afterQueuedWork(unmap);
    if (this.#hostCopies.size === 0) afterKernels();
    else void this.scope.track(Promise.allSettled(this.#hostCopies).then(afterKernels));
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
