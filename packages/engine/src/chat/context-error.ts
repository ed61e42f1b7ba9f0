import { EngineError } from "../errors.ts";

/** A prompt that leaves no room for a reply. Protocols word this themselves, from the numbers. */
export class ContextExceededError extends EngineError {
  constructor(
    readonly promptTokens: number,
    readonly contextLength: number,
    /** Whether the prompt was refused uncounted, so that `promptTokens` is only a lower bound. */
    readonly atLeast = false,
  ) {
    super(
      "context-exceeded",
      `the prompt has ${atLeast ? "at least " : ""}${promptTokens} tokens, but the context holds ${contextLength}, ` +
        "the reply included; shorten the prompt or raise --context",
    );
  }
}
