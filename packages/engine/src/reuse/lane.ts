// A sequence on the device, with what the prompt cache has to know of the conversation in it.

import type { Sequence } from "../runtime/contract.ts";
import { sharedLength } from "./chain.ts";

export class Lane {
  /**
   * Tokens from here on were decoded, which rounds differently from prefill, so no prompt may reuse
   * them.
   */
  promptEnd = 0;
  /** Where its last message and its reply start. */
  lastMessage = 0;
  reply = 0;
  /** Keys and values from here on have made way for another sequence's. */
  cut = Infinity;
  /** The request that last used it. */
  usedAt = 0;

  constructor(readonly sequence: Sequence) {}

  /** The positions whose keys and values are on the device. */
  get held(): number {
    return Math.min(this.sequence.tokens.length, this.cut);
  }

  /** The tokens that a prompt may reuse. */
  get settled(): number {
    return Math.min(this.sequence.tokens.length, this.promptEnd);
  }

  /** How many of those a prompt starts with. */
  shares(tokens: readonly number[]): number {
    return Math.min(sharedLength(this.sequence.tokens, tokens), this.settled);
  }

  /** Nothing in it is used again. */
  abandon(): void {
    this.promptEnd = this.cut = 0;
  }
}
