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
}

/** Text is continued as it stands, without the template; all output is content. */
export interface CompletionRequest extends GenerationOptions {
  /** In a string, the names of special tokens stand for those tokens. */
  prompt: string | readonly number[];
}
