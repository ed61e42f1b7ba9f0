// A response body that is written over time and never falls silent for long.

/** About one frame of a screen. A write for every token takes time from a fast model. */
const WRITE_GAP_MILLISECONDS = 15;

interface OutletOptions {
  contentType: string;
  heartbeatSeconds: number;
  heartbeat: () => string;
  onCancel: () => void;
}

/**
 * Writing never waits for the client, so a stalled reader cannot hold the model. What piles up for
 * it is at most one reply.
 */
export class Outlet {
  readonly response: Response;
  readonly #timer: NodeJS.Timeout;
  #controller: ReadableStreamDefaultController<Uint8Array> | undefined;
  #pending = "";
  #flushedAt = -Infinity;

  constructor({ contentType, heartbeatSeconds, heartbeat, onCancel }: OutletOptions) {
    this.#timer = setInterval(() => this.write(heartbeat()), heartbeatSeconds * 1000);
    const body = new ReadableStream<Uint8Array>({
      start: (controller) => void (this.#controller = controller),
      cancel: () => {
        this.#detach();
        onCancel();
      },
    });
    this.response = new Response(body, {
      headers: {
        "content-type": contentType,
        "cache-control": "no-cache, no-transform",
        "x-accel-buffering": "no",
      },
    });
  }

  /** Sends no sooner than the loop's next turn: by then the engine has started its next window. */
  write(text: string): void {
    if (text && !this.#pending) {
      const wait = this.#flushedAt + WRITE_GAP_MILLISECONDS - performance.now();
      if (wait > 0) setTimeout(() => this.#flush(), wait);
      else setImmediate(() => this.#flush());
    }
    this.#pending += text;
  }

  end(text: string): void {
    this.#pending += text;
    this.#flush();
    this.#detach()?.close();
  }

  /** Cuts the connection, so that the client cannot take what it has for a reply. */
  sever(reason: Error): void {
    this.#detach()?.error(reason);
  }

  #flush(): void {
    const text = this.#pending;
    this.#pending = "";
    if (!text || !this.#controller) return;
    this.#controller.enqueue(Buffer.from(text));
    this.#flushedAt = performance.now();
    this.#timer.refresh();
  }

  #detach(): ReadableStreamDefaultController<Uint8Array> | undefined {
    const controller = this.#controller;
    this.#controller = undefined;
    clearInterval(this.#timer);
    return controller;
  }
}
