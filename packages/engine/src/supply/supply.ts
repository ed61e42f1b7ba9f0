// The one owner of where an expert comes from: a slot, RAM over the link, the CPU, or the file.
// `window` shows the order of a decode window, and `prefill` that of a prompt's pass.

import type { ExpertCache, Loan } from "@moraine/expert-cache";
import type { Executor, PrefillRecorder, WindowProgram } from "../backend/backend.ts";
import type { ExpertBank } from "../ops/operations.ts";
import type { HandOff } from "./hand-off.ts";
import { Ring, type RingParts } from "./ring.ts";
import type { WindowTables } from "./window-tables.ts";

export interface SupplyParts {
  readonly executor: Executor;
  readonly tables: WindowTables;
  /** Absent where the experts are read in the mapped file, or there are none. */
  readonly cache?: ExpertCache;
  /** What a GPU needs besides. */
  readonly ring?: RingParts;
  /** Absent if no expert is ever without a slot. */
  readonly handOff?: HandOff;
  /** Whether the control RAM is pinned, as a graph needs it to be. */
  readonly isPinned: boolean;
  readonly trace?: (records: Uint8Array) => void;
}

export interface Window {
  readonly program: WindowProgram;
  readonly banks: readonly ExpertBank[];
  readonly tokens: number;
  /** Makes the inputs fit for a second run, after a first that went wrong. */
  readonly prepareAgain: () => void;
}

const NO_FETCHES = new Uint8Array();

export class Supply {
  /** A window that failed stays open until the pool has left its buffers. */
  private unfinished?: { end(): void };

  constructor(private readonly parts: SupplyParts) {}

  async window({ program, banks, tokens, prepareAgain }: Window): Promise<void> {
    const { executor, tables, cache, ring, handOff, isPinned, trace } = this.parts;
    if (this.unfinished) await this.recover();
    // The cache publishes the copies that have landed, and offers empty slots and buffers.
    const open = (this.unfinished = cache?.begin());
    const offer = () => open && tables.offer(open, ring?.rates.fetchCounts ?? NO_FETCHES);
    const walk = () => program.walk(async () => handOff?.answer());
    // While the layers run, the policy learns from the last window and starts its copies.
    const runLayers = async (): Promise<void> => {
      const running = isPinned ? program.start() : walk();
      running.catch(() => {}); // in case `maintain` throws first
      cache?.maintain();
      ring?.rates.update();
      await running;
    };
    try {
      offer();
      // In each layer the GPU fetches some misses into spare slots. The CPU computes the others,
      // and first reads those that RAM lacks into spare buffers.
      await (handOff && isPinned ? handOff.serving(runLayers) : runLayers());
      if (handOff?.timedOut) {
        // The GPU may not wait long. The host may, so it leads the same window again.
        await handOff.reset(executor.stream);
        prepareAgain();
        offer();
        await walk();
      }
      // While the head runs, the cache hears what was used, and prepares the next window.
      open?.end(tables.report(banks, tokens, ring !== undefined));
      this.unfinished = undefined;
      cache?.prepare();
    } finally {
      await executor.stream.synchronize();
    }
    trace?.(tables.traceRecords(banks, tokens));
  }

  async prefill(recorder: PrefillRecorder): Promise<void> {
    const { executor, cache, ring } = this.parts;
    await this.recover();
    const open = cache?.begin();
    let feed: Ring | undefined;
    try {
      feed = open && ring && recorder.request && new Ring(ring, open, recorder.request);
      await recorder.run(executor, feed);
    } finally {
      const ends = [executor.stream.synchronize(), Promise.resolve(feed?.end())];
      await Promise.allSettled(ends);
      open?.end();
      await Promise.all(ends);
    }
  }

  /** Some bytes of the slots, for other work. */
  async lend(bytes: number, offset: number): Promise<Loan | undefined> {
    await this.recover();
    return this.parts.cache?.lend(bytes, offset);
  }

  /** Lets the cache use a pause between requests. */
  idle(): void {
    this.parts.cache?.idle();
  }

  private async recover(): Promise<void> {
    if (!this.unfinished) return;
    await this.parts.handOff?.reset(this.parts.executor.stream);
    this.unfinished.end();
    this.unfinished = undefined;
  }
}
