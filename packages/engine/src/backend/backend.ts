// What the rest of the engine asks of the CPU or of CUDA. A backend records passes without a device,
// so the memory plan sizes the very recordings that then run.

import type { HostMemory, Stream } from "@moraine/cuda-runtime";
import { Arena, type HostRegion, type Region } from "../ops/memory.ts";
import type { Recorder } from "../ops/operations.ts";
import type { Pool } from "./addon.ts";
import type { ExpertFeed, FeedRequest } from "./cuda/expert-feed.ts";
import type { Gpu } from "./cuda/gpu.ts";

/** The small buffers through which the host and the device talk: one allocation on each side. */
export class Control {
  /** It is pinned if the system allows. */
  readonly host = new Arena<HostMemory>();
  readonly device = new Arena();
}

/** What runs a recording. */
export interface Executor {
  readonly stream: Stream;
  readonly pool: Pool;
  readonly gpu?: Gpu;
}

/** What one step of a program took. */
export interface Cost {
  readonly part: string;
  readonly milliseconds: number;
  /** The bytes of VRAM that it had to read. */
  readonly reads?: number;
}

/** Both ways to run it resolve when its milestone is passed. The rest is then on the stream. */
export interface WindowProgram {
  /** Queues all of it at once. A GPU then waits for the CPU's experts by itself. */
  start(): Promise<void>;
  /** Goes layer by layer, and lets the host wait for the CPU's experts. It needs no pinned RAM. */
  walk(answer: () => Promise<void>): Promise<void>;
  /** Of the last run, if the program is timed. */
  costs(): readonly Cost[];
}

export interface WindowRecorder extends Recorder {
  /**
   * Gives a device address whose bytes are copied to `target` after the next milestone, or at the
   * end.
   */
  output(target: HostRegion): Region;
  /** The outputs so far are complete here, and no expert is read later. */
  milestone(): void;
  finish(executor: Executor, options?: { timed?: boolean }): WindowProgram;
}

export interface PrefillRecorder extends Recorder {
  /**
   * What it needs in order to have absent experts streamed in. Undefined if it reads them in place.
   */
  readonly request?: FeedRequest;
  /** Resolves when all is queued. */
  run(executor: Executor, feed?: ExpertFeed): Promise<void>;
}

export interface Backend {
  /** Whether one call of an operation with state may take tokens of several sequences. */
  readonly mixesSequences: boolean;
  /** For 1 to 8 tokens of one sequence, or one token of each. Its program runs many times. */
  recordWindow(sequences: number): WindowRecorder;
  /**
   * Takes the tokens of each chunk. Several go through the model together, layer by layer. Work
   * without experts has none.
   */
  recordPrefill(chunks: readonly number[]): PrefillRecorder;
}
