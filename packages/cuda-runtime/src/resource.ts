// Ownership: a device knows all that it has handed out, and each of those things knows if it lives.

import type { Resource } from "./device.ts";
import { DeviceError } from "./errors.ts";

/** What a device must wait for, and then free, when it closes. */
export class Scope {
  readonly resources = new Set<Resource>();
  readonly #pending = new Set<Promise<unknown>>();
  closed = false;

  checkOpen(): void {
    if (this.closed) throw new DeviceError("The device is closed");
  }

  /** Makes `drain` wait for `work`, however it ends. */
  track<T>(work: Promise<T>): Promise<T> {
    const forget = () => this.#pending.delete(work);
    this.#pending.add(work);
    work.then(forget, forget);
    return work;
  }

  async drain(): Promise<void> {
    while (this.#pending.size > 0) await Promise.allSettled(this.#pending);
  }
}

export abstract class Owned implements Resource {
  freed = false;

  constructor(
    readonly scope: Scope,
    /** For messages, such as "stream". */
    private readonly noun: string,
  ) {
    scope.resources.add(this);
  }

  checkLive(): void {
    if (this.freed) throw new DeviceError(`The ${this.noun} was used after it was freed`);
  }

  checkUsableIn(scope: Scope): void {
    this.checkLive();
    if (scope !== this.scope) throw new DeviceError(`The ${this.noun} belongs to another device`);
  }

  free(): void {
    if (this.freed) return;
    this.freed = true;
    this.scope.resources.delete(this);
    this.release();
  }

  protected abstract release(): void;
}

/** Narrows an argument to the live object of this device that it must be. */
export function own<T extends Owned>(
  scope: Scope,
  type: abstract new (...parameters: never[]) => T,
  value: unknown,
): T {
  if (!(value instanceof type)) throw new DeviceError("An argument was not made by this device");
  value.checkUsableIn(scope);
  return value;
}
