// The requests under way, and how each one ends. Work runs apart from whoever listens to it, so a
// listener that stalls or walks away can never hold up another request, an abort, or disposal.

import { CudaError } from "@moraine/cuda-runtime";

/** Only such an error is fatal to the engine. Any other costs one request. */
export const isDeviceFailure = (error: unknown): error is Error => error instanceof CudaError;

/** What a piece of work is given. */
export interface Outlet<Item> {
  readonly signal: AbortSignal;
  emit(item: Item): void;
  /** Called right after `emit`, waits until the listener asks for more. */
  drained(): Promise<void>;
  /** Wraps a caller's function, so that what it throws aborts this work alone. */
  guard<Arguments extends unknown[]>(
    callback?: (...args: Arguments) => void,
  ): (...args: Arguments) => void;
}

export class Requests {
  /** The device's first error. */
  failure: Error | undefined;
  #closed: Error | undefined;
  readonly #unfinished = new Map<AbortController, Promise<void>>();

  throwIfClosed(): void {
    if (this.#closed) throw this.#closed;
  }

  /** Yields what `work` emits. The work starts when iteration does. */
  async *stream<Item>(
    signal: AbortSignal | undefined,
    work: (outlet: Outlet<Item>) => Promise<void>,
  ): AsyncGenerator<Item, void> {
    this.throwIfClosed();
    signal?.throwIfAborted();
    const controller = new AbortController();
    const outlet = new Mailbox<Item>(controller, signal);
    const finished = work(outlet);
    const settled = finished
      .catch((error: unknown) => this.report(error))
      .then(() => {
        this.#unfinished.delete(controller);
        outlet.wakeListener();
      });
    this.#unfinished.set(controller, settled);

    try {
      while (this.#unfinished.has(controller) || outlet.items.length > 0) {
        if (outlet.items.length === 0) await outlet.idle();
        for (const item of outlet.items.splice(0)) {
          signal?.throwIfAborted();
          yield item;
        }
      }
      await finished;
    } finally {
      controller.abort();
      await settled;
    }
  }

  /** If the error is the device's, all work ends with it. */
  report(error: unknown): void {
    if (isDeviceFailure(error)) void this.close((this.failure ??= error));
  }

  /** Aborts all work, and waits until none of it touches the model. */
  async close(reason: Error): Promise<void> {
    this.#closed ??= reason;
    for (const controller of this.#unfinished.keys()) controller.abort(reason);
    await Promise.all(this.#unfinished.values());
  }
}

class Mailbox<Item> implements Outlet<Item> {
  readonly items: Item[] = [];
  readonly signal: AbortSignal;
  wakeListener = () => {};
  #wakeWork = () => {};

  constructor(
    private readonly controller: AbortController,
    callers: AbortSignal | undefined,
  ) {
    this.signal = callers ? AbortSignal.any([callers, controller.signal]) : controller.signal;
    this.signal.addEventListener("abort", () => this.#wakeWork(), { once: true });
  }

  emit(item: Item): void {
    this.items.push(item);
    this.wakeListener();
  }

  /** The listener has nothing left to do. */
  idle(): Promise<void> {
    this.#wakeWork();
    return new Promise((resolve) => (this.wakeListener = resolve));
  }

  async drained(): Promise<void> {
    if (!this.signal.aborted) await new Promise<void>((resolve) => (this.#wakeWork = resolve));
    this.signal.throwIfAborted();
  }

  guard<Arguments extends unknown[]>(callback?: (...args: Arguments) => void) {
    return (...args: Arguments): void => {
      try {
        callback?.(...args);
      } catch (error) {
        this.controller.abort(error);
      }
    };
  }
}
