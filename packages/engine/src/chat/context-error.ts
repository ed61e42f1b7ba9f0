import { EngineError } from "../errors.ts";

/** A prompt that leaves no room for a reply. Protocols word this themselves, from the numbers. */
export class ContextExceededError extends EngineError {
  constructor(
    readonly promptTokens: number,
    readonly contextLength: number,
  ) {
    super(
      "context-exceeded",
      `the prompt has ${promptTokens} tokens, but the context holds ${contextLength}, ` +
        "the reply included; shorten the prompt or raise --context",
    );
  }
}
