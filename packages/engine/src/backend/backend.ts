// What the rest of the engine asks of the CPU or of CUDA.

import type { Arena } from "../ops/memory.ts";
import type { Recorder } from "../ops/operations.ts";

export interface Backend {
  /** For 1 to 8 tokens. Its program runs many times. */
  recordWindow(scratch: Arena, options?: { timed?: boolean }): Recorder;
  /** For a chunk of a prompt. Its program runs once. */
  recordPrefill(scratch: Arena, tokens: number): Recorder;
}
