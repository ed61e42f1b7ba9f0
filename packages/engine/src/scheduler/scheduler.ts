// Runs requests on a runtime, several at once, and tends the saved conversations when none runs.

import { type CacheOptions, PromptCache } from "../reuse/prompt-cache.ts";
import type { Runtime, Sequence } from "../runtime/contract.ts";
import { Lanes } from "./lanes.ts";
import { Session, type SessionParts } from "./session.ts";
import { Turns } from "./turns.ts";

/** After so long without a request, conversations go to disk. An agent's next step comes sooner. */
const QUIET_MILLISECONDS = 10_000;

export class Scheduler {
  readonly cache: PromptCache;
  private readonly parts: SessionParts;
  private requests = 0;
  private quiet: NodeJS.Timeout | undefined;
  private flushing: Promise<void> = Promise.resolve();

  constructor(
    runtime: Runtime,
    options: CacheOptions,
    /** Hears of errors that belong to no request. */
    private readonly report: (error: unknown) => void,
  ) {
    const cache = (this.cache = new PromptCache(runtime, options));
    this.parts = { runtime, cache, lanes: new Lanes(runtime, cache), turns: new Turns(runtime) };
  }

  async run<T>(signal: AbortSignal, work: (session: Session) => Promise<T>): Promise<T> {
    using _ = this.counting();
    const session = new Session(this.parts, signal);
    let hasFailed = false;
    try {
      return await work(session);
    } catch (error) {
      hasFailed = error !== signal.reason;
      throw error;
    } finally {
      session.end({ hasFailed });
    }
  }

  /** Waits until nothing else runs, and gives `work` an empty sequence with the whole context. */
  async runAlone(signal: AbortSignal, work: (sequence: Sequence) => Promise<void>): Promise<void> {
    using _ = this.counting();
    const { runtime, lanes, turns } = this.parts;
    const task = turns.join(signal);
    const ticket = { prompt: undefined, positions: runtime.contextLength, passes: 0 };
    lanes.enqueue(ticket);
    try {
      await turns.wait(task, { isReady: () => lanes.admits(ticket) });
      const { sequence } = await lanes.enterAlone(ticket);
      sequence.pictures = [];
      await work(sequence);
    } finally {
      lanes.leave(ticket)?.abandon();
      turns.leave(task);
    }
  }

  /** No request may be running. */
  async dispose({ saving }: { saving: boolean }): Promise<void> {
    clearTimeout(this.quiet);
    await (saving && this.cache.hasDisk ? this.flush() : this.flushing);
    await this.cache.dispose();
  }

  private counting(): Disposable {
    this.requests++;
    clearTimeout(this.quiet);
    return { [Symbol.dispose]: () => void (--this.requests === 0 && this.rest()) };
  }

  private rest(): void {
    this.parts.runtime.idle();
    this.cache.prepare();
    if (!this.cache.hasDisk) return;
    this.quiet = setTimeout(() => void this.flush(), QUIET_MILLISECONDS).unref();
  }

  /** It stops for a request, and never rejects. */
  private flush(): Promise<void> {
    const { cache, lanes, turns } = this.parts;
    const task = turns.join(new AbortController().signal);
    return (this.flushing = turns
      .wait(task)
      .then(() => cache.flush(lanes.idle, () => this.requests > 0))
      .catch(this.report)
      .finally(() => turns.leave(task)));
  }
}
