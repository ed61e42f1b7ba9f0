// What a generation gives back: events while it runs, and the whole reply at its end.

import type { Counters } from "../runtime/contract.ts";
import type { ToolCall } from "./conversation.ts";

/**
 * "length" is the output limit or the end of the context. "invalid" is a call or a JSON reply that
 * the model ended, but that is not safe to use. "aborted" is a reply that its caller stopped.
 */
export type FinishReason = "end" | "tool-calls" | "stop-string" | "length" | "invalid" | "aborted";

export interface Logprob {
  token: number;
  /** Its bytes, which need not be whole characters. */
  bytes: number[];
  /** From the model's own logits: before penalties, biases, temperature and any grammar. */
  logprob: number;
}

export interface TokenLogprobs extends Logprob {
  /** The likeliest tokens in its place, best first. */
  top: Logprob[];
  /** False for reasoning, the markup around that, and the end of the turn. */
  isAnswer: boolean;
}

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
  /** A call that was cut off or is invalid. Its `arguments` are what was streamed, and are not valid JSON. */
  partialToolCall?: ToolCall;
  finishReason: FinishReason;
  /** Which stop string ended the reply. */
  stopString?: string;
  /** What makes it "invalid". */
  problem?: string;
  tokens: number[];
  /** One for each of `tokens`, if they were asked for. */
  logprobs?: TokenLogprobs[];
  usage: Usage;
  stats: Stats;
}

/**
 * Reasoning comes first; content and calls may then alternate. A call's events are never
 * interleaved with others, and a call that is cut off has no "tool-call-end". No text is empty.
 * A token's logprobs come before its text.
 */
export type ReplyPart =
  | { type: "reasoning"; text: string }
  | { type: "content"; text: string }
  | { type: "tool-call-start"; index: number; id: string; name: string }
  | { type: "tool-call-arguments"; index: number; text: string }
  | { type: "tool-call-end"; index: number; call: ToolCall }
  | { type: "logprobs"; logprobs: TokenLogprobs };

export type ReplyEvent = ReplyPart | { type: "done"; reply: Reply };

/**
 * A checked request that has not started. Iterating it, once, waits for the model's turn and runs
 * it; leaving the loop stops it. An abort rejects with the signal's reason.
 */
export interface Generation extends AsyncIterable<ReplyEvent> {
  readonly promptTokens: number;
  /** The reply as far as it has come, also after an abort. Until it ends, that is "aborted". */
  readonly soFar: Reply;
  /** Runs it to its end. During or after iteration, it gives the reply of that. */
  reply(): Promise<Reply>;
  /** Separate replies to the same request. The nth has the request's seed plus n, counting from 0. */
  choices(count: number): Generation[];
}
