// A checked request, as the engine runs it.

import type { PlacedPicture } from "../model/picture.ts";
import type { Decoding } from "./decoding.ts";

export interface Job {
  prompt: readonly number[];
  /** The positions at which the prompt's messages start; the last is the reply's. */
  boundaries: readonly number[];
  pictures: readonly PlacedPicture[];
  maxTokens: number;
  /** Picks the reply's tokens, and reads them. It serves one run. */
  sampler: Decoding;
}

/** Makes a job for the nth reply to a request. */
export type JobMaker = (choice: number) => Job;
