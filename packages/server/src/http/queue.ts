// Bounds the requests that the engine has been given, and ends them. The engine keeps their order.

import { ApiError, clientClosed } from "./api-error.ts";

export interface Place {
  /** Its reason is always an `ApiError`. */
  readonly signal: AbortSignal;
  /** Stops the work, because nobody is listening. */
  readonly abandon: () => void;
  readonly leave: () => void;
}

export class Queue {
  readonly #places = new Set<AbortController>();
  readonly #whenEmpty: (() => void)[] = [];
  #draining = false;

  constructor(
    private readonly maxRunning: number,
    private readonly maxWaiting: number,
  ) {}

  get running(): number {
    return Math.min(this.#places.size, this.maxRunning);
  }

  get waiting(): number {
    return this.#places.size - this.running;
  }

  get draining(): boolean {
    return this.#draining;
  }

  enter(client: AbortSignal): Place {
    if (client.aborted) throw clientClosed();
    if (this.#draining) throw shuttingDown();
    if (this.#places.size >= this.maxRunning + this.maxWaiting) {
      throw new ApiError(
        "queue_full",
        `the model is busy and ${this.waiting} requests wait for it`,
      );
    }
    const controller = new AbortController();
    const abandon = (): void => controller.abort(clientClosed());
    client.addEventListener("abort", abandon);
    this.#places.add(controller);
    const leave = (): void => {
      client.removeEventListener("abort", abandon);
      this.#places.delete(controller);
      if (this.#places.size === 0) for (const resolve of this.#whenEmpty.splice(0)) resolve();
    };
    return { signal: controller.signal, abandon, leave };
  }

  /** Admits no more, and resolves when all have left. From `deadline` on, they are stopped. */
  async drain(deadline?: AbortSignal): Promise<void> {
    this.#draining = true;
    if (this.#places.size === 0) return;
    const empty = new Promise<void>((resolve) => this.#whenEmpty.push(resolve));
    const stopAll = (): void => this.#places.forEach((place) => place.abort(shuttingDown()));
    if (deadline?.aborted) stopAll();
    deadline?.addEventListener("abort", stopAll);
    await empty;
    deadline?.removeEventListener("abort", stopAll);
  }
}

function shuttingDown(): ApiError {
  return new ApiError("unavailable", "the server is shutting down");
}
