// Orders changes of place against readers: a change runs only while no window is open.

export class Gate {
  private windows = 0;
  private readonly waiting: (() => void)[] = [];

  get quiet(): boolean {
    return this.windows === 0;
  }

  enter(): void {
    this.windows++;
  }

  /** Runs the waiting changes at once, so that a reader who reopens cannot starve them. */
  leave(): void {
    if (--this.windows > 0) return;
    while (this.waiting.length > 0) this.waiting.shift()?.();
  }

  /** Forgets the open windows, when the cache closes under them. */
  force(): void {
    this.windows = 1;
    this.leave();
  }

  /** Runs `change` now, or as the last open window ends. An abort cancels only the wait. */
  whenQuiet<T>(change: () => T, signal?: AbortSignal): Promise<T> {
    return new Promise((resolve, reject) => {
      const run = () => {
        signal?.removeEventListener("abort", cancel);
        try {
          signal?.throwIfAborted();
          resolve(change());
        } catch (error) {
          reject(error);
        }
      };
      const cancel = () => {
        this.waiting.splice(this.waiting.indexOf(run), 1);
        run();
      };
      if (this.quiet || signal?.aborted) return run();
      this.waiting.push(run);
      signal?.addEventListener("abort", cancel);
    });
  }
}
