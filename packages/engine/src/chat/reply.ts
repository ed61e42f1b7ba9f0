// What a generation gives back: events while it runs, and the whole reply at its end.

import type { Counters } from "../sequence/contract.ts";
import type { ToolCall } from "./conversation.ts";

/** "length" is the output limit, the end of the context, or a call that the model left open. */
export type FinishReason = "end" | "tool-calls" | "stop-string" | "length";

export interface Usage {
  /** The whole prompt, `cachedTokens` included. */
  promptTokens: number;
  cachedTokens: number;
  /** All that was generated, `reasoningTokens` and the end-of-turn token included. */
  outputTokens: number;
  reasoningTokens: number;
}

/** The timing of one request, and by how much it moved the counters. */
export interface Stats extends Counters {
  /** Of the tokens that were not cached. */
  promptTokensPerSecond: number;
  decodeTokensPerSecond: number;
  promptSeconds: number;
  decodeSeconds: number;
}

/** It can go back into a conversation as it is. */
export interface Reply {
  role: "assistant";
  content: string;
  reasoning: string;
  /** Complete calls only. */
  toolCalls: ToolCall[];
  /** A call that was cut off. Its `arguments` are what was streamed, and are not valid JSON. */
  partialToolCall?: ToolCall;
  finishReason: FinishReason;
  /** Which stop string ended the reply. */
  stopString?: string;
  tokens: number[];
  usage: Usage;
  stats: Stats;
}

/**
 * Reasoning comes first; content and calls may then alternate. A call's events are never
 * interleaved with others, and a call that is cut off has no "tool-call-end". No text is empty.
 */
export type ReplyPart =
  | { type: "reasoning"; text: string }
  | { type: "content"; text: string }
  | { type: "tool-call-start"; index: number; id: string; name: string }
  | { type: "tool-call-arguments"; index: number; text: string }
  | { type: "tool-call-end"; index: number; call: ToolCall };

export type ReplyEvent = ReplyPart | { type: "done"; reply: Reply };

/**
 * A checked request that has not started. Iterating it, once, waits for the model's turn and runs
 * it; leaving the loop stops it. An abort rejects with the signal's reason.
 */
export interface Generation extends AsyncIterable<ReplyEvent> {
  readonly promptTokens: number;
  /** Runs it to its end, in place of iterating. */
  reply(): Promise<Reply>;
}
