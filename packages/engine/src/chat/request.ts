// What a caller can ask of a generation.

import type { SamplingOptions } from "../sampling/options.ts";
import type { Conversation, JsonSchema } from "./conversation.ts";

export interface GenerationOptions extends SamplingOptions {
  /** Default, and at most: the rest of the context. */
  maxTokens?: number;
  /** Strings that end the content and are left out of it. Reasoning and calls ignore them. */
  stop?: readonly string[];
  /** Keep going past end-of-turn tokens. */
  ignoreEos?: boolean;
  /** Forces the content, after any reasoning, to be JSON of this schema. */
  jsonSchema?: JsonSchema;
  /** The same for a grammar in llama.cpp's GBNF, which starts at the rule `root`. */
  grammar?: string;
  /** Asks for each token's log probability, and for this many of the likeliest in its place. */
  logprobs?: number;
  signal?: AbortSignal;
  /** How many of the prompt's uncached tokens have been read. */
  onPromptProgress?: (done: number, total: number) => void;
  onToken?: (token: number) => void;
}

export type ToolChoice = "auto" | "none" | "required" | { name: string };

export interface ChatRequest extends Conversation, GenerationOptions {
  toolChoice?: ToolChoice;
  /** False ends the reply after its first call. */
  parallelToolCalls?: boolean;
  /** Reasoning is closed after this many tokens, and the answer follows. Default: Infinity. */
  thinkingBudget?: number;
}

/** Text is continued as it stands, without the template; all output is content. */
export interface CompletionRequest extends GenerationOptions {
  /** In a string, the names of special tokens stand for those tokens. */
  prompt: string | readonly number[];
  /** Fills in the middle: the reply is what belongs between `prompt` and this. Both are plain text. */
  suffix?: string;
  /** Other files for the model to see while it fills in. */
  files?: readonly { name: string; text: string }[];
}

export interface TokenizeOptions {
  /** Whether the names of special tokens stand for those tokens. Default: true. */
  special?: boolean;
  /** Whether the model's start token comes first, if it has one. Default: true. */
  start?: boolean;
  signal?: AbortSignal;
}
