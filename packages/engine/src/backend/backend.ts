// What the rest of the engine asks of the CPU or of CUDA.

import type { Arena } from "../ops/memory.ts";
import type { Recorder } from "../ops/operations.ts";

/**
 * Up to this many tokens, the link would set the pace alone. So a GPU computes their routed experts
 * in a window's arithmetic, which is slower, but lets the CPU take a share.
 */
export const LONGEST_SHORT_PROMPT = 1024;

export interface Chunk {
  readonly tokens: number;
  /** Whether the whole prompt is short. A chunk's own length depends on the memory budget. */
  readonly short: boolean;
}

export interface Backend {
  /** For 1 to 8 tokens. Its program runs many times. */
  recordWindow(scratch: Arena, options?: { timed?: boolean }): Recorder;
  /** Its program runs once. */
  recordPrefill(scratch: Arena, chunk: Chunk): Recorder;
}
