// The request that every GPU benchmark times: random prompt tokens, then sampled ones.

import { loadModel, type Counters, type Engine, type LoadOptions } from "@moraine/engine";
import { openGguf, type GgufModel } from "@moraine/gguf";
import { seeded } from "../filler.ts";
import { progress } from "./results.ts";

export const SAMPLING = { temperature: 1, topK: 20, topP: 0.95, minP: 0 };
export const PROMPT_TOKENS = 4096;
export const DECODE_TOKENS = 384;
export const WARM_UP = { seed: 1000, promptTokens: 256, decodeTokens: 32 };

export interface Request {
  /** Of the prompt and of sampling. */
  seed: number;
  promptTokens: number;
  decodeTokens: number;
}

export interface Timing {
  /** Tokens a second, from the request to its first token. Reused tokens do not count. */
  promptRate: number;
  /** Tokens a second, from the end of the prompt. */
  decodeRate: number;
  /** While decoding; null without a cache. */
  hitRate: number | null;
  tokens: number[];
  reusedTokens: number;
  /** By how much the request moved them. */
  counters: Counters;
}

/** Leaves out the last fifth of the vocabulary, where the special tokens are. */
export function randomPrompt(
  { seed, promptTokens }: Omit<Request, "decodeTokens">,
  vocabularySize: number,
): number[] {
  const random = seeded(`prompt ${seed}`);
  return Array.from({ length: promptTokens }, () => Math.floor(0.8 * vocabularySize * random()));
}

export async function metadataOf(model: string): Promise<GgufModel["metadata"]> {
  const file = await openGguf(model);
  await file.close();
  return file.metadata;
}

/** Gives random prompts for a model, by their length and seed. */
export async function promptsFor(model: string) {
  const { length } = (await metadataOf(model)).get("tokenizer.ggml.tokens") as string[];
  return (promptTokens: number, seed: number) => randomPrompt({ seed, promptTokens }, length);
}

export function loadForTiming(model: string, options: LoadOptions): Promise<Engine> {
  const log = (line: string): void => {
    if (!/^prompt cache|--hc-q8/.test(line)) progress(`engine: ${line}`);
  };
  return loadModel(model, { draft: "off", log, ...options });
}

interface TimingOptions {
  /** In place of the random one. */
  prompt?: readonly number[];
  /** The rates cover only this many of the generated tokens. */
  timedTokens?: number;
  onPromptProgress?: (done: number, total: number) => void;
}

export async function timeRequest(
  engine: Engine,
  request: Request,
  options: TimingOptions = {},
): Promise<Timing> {
  const { prompt = randomPrompt(request, engine.vocabularySize) } = options;
  const timedTokens = Math.min(options.timedTokens ?? Infinity, request.decodeTokens);
  const mark = () => ({ at: performance.now(), ...engine.counters().cache });
  const start = mark();
  let [read, first, last, generated] = [start, start, start, 0];
  const generation = await engine.complete({
    ...SAMPLING,
    prompt,
    seed: request.seed,
    maxTokens: request.decodeTokens,
    ignoreEos: true,
    onPromptProgress(done, total) {
      options.onPromptProgress?.(done, total);
      read = mark();
    },
    onToken() {
      if (++generated === 1) first = mark();
      if (generated === timedTokens) last = mark();
    },
  });
  const { tokens, usage, stats } = await generation.reply();
  if (tokens.length < request.decodeTokens) {
    throw new Error(`the context ended after ${tokens.length} of ${request.decodeTokens} tokens`);
  }
  const [hits, misses] = [last.hits - read.hits, last.misses - read.misses];
  return {
    promptRate: (1000 * (prompt.length - usage.cachedTokens)) / (first.at - start.at),
    decodeRate: (1000 * timedTokens) / (last.at - read.at),
    hitRate: hits + misses > 0 ? hits / (hits + misses) : null,
    tokens,
    reusedTokens: usage.cachedTokens,
    counters: { cache: stats.cache, hc: stats.hc, draft: stats.draft },
  };
}
