// What the engine knows of an architecture. docs/adding-an-architecture.md walks through one.

import type { Model } from "../model.ts";
import type { Weights } from "../weights.ts";

export interface SamplingCard {
  readonly temperature: number;
  readonly topK: number;
  readonly topP: number;
  readonly presencePenalty?: number;
}

export interface Architecture {
  /** Claims the file's tensors and keys. `draft` is given only if the architecture `drafts`. */
  build(weights: Weights, draft?: Weights): Model;
  /** Whether it can run a draft block. */
  readonly drafts?: true;
  /** Whether it takes the rows of Qwen's picture encoder. */
  readonly seesPictures?: true;
  /** What its makers advise. A file's own values replace `usual`, but not `thinkingOff`. */
  readonly sampling: { readonly usual: SamplingCard; readonly thinkingOff?: SamplingCard };
}

/** For an architecture whose models come with different advice, or none. */
export const GENERAL_SAMPLING: Architecture["sampling"] = {
  usual: { temperature: 0.7, topK: 40, topP: 0.95 },
};
