// Whose turn it is on the model's one sequence. Work runs apart from whoever listens to it, so a
// listener that stalls or walks away can never hold up an abort, or the engine's disposal.

import { EngineError } from "./errors.ts";

/** What a piece of work is given. */
export interface Turn<Item> {
  readonly signal: AbortSignal;
  emit(item: Item): void;
  /** Called right after `emit`, waits until the listener asks for more. */
  drained(): Promise<void>;
  /** Wraps a caller's function, so that what it throws aborts the work and is no device failure. */
  guard<Arguments extends unknown[]>(
    callback?: (...args: Arguments) => void,
  ): (...args: Arguments) => void;
}

export class Turns {
  /** The first error that was neither an abort nor a caller's mistake. */
  failure: Error | undefined;
  #closed: Error | undefined;
  #last: Promise<unknown> = Promise.resolve();
  readonly #unfinished = new Set<AbortController>();

  throwIfClosed(): void {
    if (this.#closed) throw this.#closed;
  }

  /** Yields what `work` emits. The work joins the queue when iteration starts. */
  async *stream<Item>(
    signal: AbortSignal | undefined,
    work: (turn: Turn<Item>) => Promise<void>,
  ): AsyncGenerator<Item, void> {
    this.throwIfClosed();
    signal?.throwIfAborted();
    const controller = new AbortController();
    const forward = () => controller.abort(signal?.reason);
    signal?.addEventListener("abort", forward);
    const turn = new RunningTurn<Item>(controller);
    const finished = this.#enqueue(controller, () => work(turn));
    let running = true;
    const settled = finished
      .catch(() => {})
      .then(() => {
        running = false;
        turn.wakeListener();
      });

    try {
      while (running || turn.items.length > 0) {
        if (turn.items.length === 0) await turn.idle();
        for (const item of turn.items.splice(0)) {
          signal?.throwIfAborted();
          yield item;
        }
      }
      await finished;
    } finally {
      signal?.removeEventListener("abort", forward);
      controller.abort();
      await settled;
    }
  }

  /** Aborts all work, and waits until none of it touches the model. */
  async close(reason: Error): Promise<void> {
    this.#closed ??= reason;
    for (const controller of this.#unfinished) controller.abort(reason);
    await this.#last;
  }

  async #enqueue(controller: AbortController, work: () => Promise<void>): Promise<void> {
    const { signal } = controller;
    const previous = this.#last;
    let release!: () => void;
    const released = new Promise<void>((resolve) => (release = resolve));
    this.#last = previous.then(() => released);
    this.#unfinished.add(controller);
    try {
      await Promise.race([previous, new Promise((wake) => signal.addEventListener("abort", wake))]);
      signal.throwIfAborted();
      await work();
    } catch (error) {
      if (error !== signal.reason && !(error instanceof EngineError)) {
        this.failure ??= error instanceof Error ? error : new Error(String(error));
        void this.close(this.failure);
      }
      throw error;
    } finally {
      this.#unfinished.delete(controller);
      release();
    }
  }
}

class RunningTurn<Item> implements Turn<Item> {
  readonly items: Item[] = [];
  readonly signal: AbortSignal;
  wakeListener = () => {};
  #wakeWork = () => {};

  constructor(private readonly controller: AbortController) {
    this.signal = controller.signal;
    this.signal.addEventListener("abort", () => this.#wakeWork());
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
