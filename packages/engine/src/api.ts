// The library's face: a loaded model, and what can be asked of it.

import type { Conversation } from "./chat/conversation.ts";
import type { Generation } from "./chat/reply.ts";
import type { ChatRequest, CompletionRequest, TokenizeOptions } from "./chat/request.ts";
import type { LoadHooks, RuntimeOptions } from "./options.ts";
import type { MemoryPlan } from "./memory-plan.ts";
import type { SavingOptions } from "./reuse/options.ts";
import type { Counters, Profile } from "./runtime/contract.ts";

export interface LoadOptions extends RuntimeOptions, SavingOptions, LoadHooks {
  /** Jinja source, in place of the model file's own template. */
  chatTemplate?: string;
}

export interface EngineCounters extends Counters {
  promptCache: { checkpoints: number; bytes: number };
}

export interface LogitsOptions {
  /** Tokens in each pass. Default: 512. */
  batch?: number;
  signal?: AbortSignal;
}

export interface BenchOptions {
  /** Default: 4,096, or what the context allows. */
  promptTokens?: readonly number[];
  /** Default: 384, or what the context allows. */
  decodeTokens?: number;
  /** Runs of each prompt length. Default: 1. */
  repeat?: number;
  signal?: AbortSignal;
  onRun?: (run: BenchRun) => void;
}

/** Its profile is taken after the timed tokens. */
export interface BenchRun extends Profile {
  promptTokens: number;
  decodeTokens: number;
  promptTokensPerSecond: number;
  decodeTokensPerSecond: number;
  /** Of the experts that decoding asked for; null without a cache. */
  hitRate: number | null;
  /** By how much each phase moved the counters. */
  prompt: Counters;
  decode: Counters;
}

/**
 * A loaded model. Up to `parallel` requests run at once, and the others wait. A caller's mistake
 * is an `EngineError`, thrown by `chat` or `complete` before any work.
 */
export interface Engine extends AsyncDisposable {
  /** The file's `general.name`, or else its file name. */
  readonly name: string;
  readonly contextLength: number;
  readonly vocabularySize: number;
  /** The most requests that run at once. */
  readonly parallel: number;
  readonly plan: MemoryPlan;
  /** The Jinja source in use, if there is one. */
  readonly chatTemplate: string | undefined;
  /** Set once the device has failed. Every later request rejects with it. */
  readonly failure: Error | undefined;

  chat(request: ChatRequest): Promise<Generation>;
  complete(request: CompletionRequest): Promise<Generation>;
  /** The length of the prompt that `chat` would read. It never waits for the model. */
  countTokens(conversation: Conversation, signal?: AbortSignal): Promise<number>;
  /** That prompt as text. In it, a message's own `<|im_end|>` looks like the template's. */
  render(conversation: Conversation, signal?: AbortSignal): Promise<string>;
  /** The tokens that `complete` would read. */
  tokenize(text: string, options?: TokenizeOptions): Promise<number[]>;
  detokenize(tokens: readonly number[]): string;
  /** A token's bytes, which need not be whole characters. */
  tokenBytes(token: number): Uint8Array;
  /**
   * Each position's logits, from an empty state. An array is valid until the next is asked for, so
   * other requests wait until the loop is left or `signal` aborts.
   */
  logits(tokens: readonly number[], options?: LogitsOptions): AsyncIterable<Float32Array>;
  /** Times random prompts and sampled tokens, after a short warm-up. */
  bench(options?: BenchOptions): Promise<BenchRun[]>;
  counters(): EngineCounters;
  /** For each layer and expert, 1 if the expert is in a slot. It never waits for the model. */
  expertMap(): { layers: number; experts: number; inSlot: Uint8Array };
  /** Stops all requests, writes the conversations to their folder if any, and frees the model. */
  dispose(): Promise<void>;
}
