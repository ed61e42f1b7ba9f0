// The benchmark's workload: random prompts and sampled tokens, timed end to end.

import { z } from "zod";
import type { BenchOptions, BenchRun } from "../api.ts";
import { check } from "../chat/check-request.ts";
import { countersSince, perSecond } from "../runtime/counters.ts";
import { EngineError } from "../errors.ts";
import type { SamplingSettings } from "../sampling/options.ts";
import { uniform } from "../sampling/random.ts";
import { TokenSampler } from "../sampling/sampler.ts";
import type { Runtime } from "../runtime/contract.ts";

const PROMPT_TOKENS = 4096;
const DECODE_TOKENS = 384;
const WARM_UP_PROMPT_TOKENS = 256;
const WARM_UP_DECODE_TOKENS = 32;
const PROFILED_WINDOWS = 32;

const NO_PROFILE = { window: {}, floor: null };

const SAMPLING: Omit<SamplingSettings, "seed"> = {
  temperature: 1,
  topK: 20,
  topP: 0.95,
  minP: 0,
  repetitionPenalty: 1,
  presencePenalty: 0,
  frequencyPenalty: 0,
};

const count = z.int().min(1);
const schema = z
  .object({ promptTokens: z.array(count).min(1), decodeTokens: count, repeat: count })
  .partial();

interface Workload {
  promptTokens: number;
  decodeTokens: number;
  profiledWindows: number;
}

export async function* bench(
  runtime: Runtime,
  options: BenchOptions,
  signal: AbortSignal,
): AsyncGenerator<BenchRun, void> {
  const workloads = planWorkloads(options, runtime.contextLength);
  const [first] = workloads;
  const warmUp = {
    promptTokens: Math.min(first.promptTokens, WARM_UP_PROMPT_TOKENS),
    decodeTokens: Math.min(first.decodeTokens, WARM_UP_DECODE_TOKENS),
    profiledWindows: 0,
  };
  // Every run has a seed of its own, or it would find its experts left in the cache.
  let seed = 0;
  await measure(runtime, warmUp, seed++, signal);
  for (const workload of workloads) {
    for (let i = 0; i < (options.repeat ?? 1); i++) {
      yield await measure(runtime, workload, seed++, signal);
    }
  }
}

function planWorkloads(options: BenchOptions, context: number): Workload[] {
  check(schema, options);
  const room = options.promptTokens ? context - Math.max(...options.promptTokens) : context >> 1;
  const decodeTokens = options.decodeTokens ?? Math.max(1, Math.min(DECODE_TOKENS, room));
  const spare = Math.min(PROFILED_WINDOWS, context >> 3);
  const fitting = Math.max(1, Math.min(PROMPT_TOKENS, context - decodeTokens - spare));
  return (options.promptTokens ?? [fitting]).map((promptTokens) => {
    const left = context - promptTokens - decodeTokens;
    if (left >= 0) return { promptTokens, decodeTokens, profiledWindows: Math.min(spare, left) };
    const needed = `${promptTokens} prompt tokens and ${decodeTokens} generated ones`;
    throw new EngineError(
      "context-exceeded",
      `${needed} exceed the context of ${context}; raise --context`,
    );
  });
}

async function measure(
  runtime: Runtime,
  { promptTokens, decodeTokens, profiledWindows }: Workload,
  seed: number,
  signal: AbortSignal,
): Promise<BenchRun> {
  const { sequence, vocabularySize } = runtime;
  const snapshot = () => ({ counters: structuredClone(runtime.counters()), at: performance.now() });
  const sampler = new TokenSampler({ ...SAMPLING, seed }, vocabularySize);
  const prompt = Array.from({ length: promptTokens }, (_, position) =>
    Math.floor(uniform(seed, position, 2) * vocabularySize),
  );
  let last = prompt.pop()!;
  sequence.clear();

  const start = snapshot();
  if (prompt.length > 0) await sequence.read(prompt, { signal });
  const read = snapshot();
  let decoded = 0;
  for await (last of sequence.generate(last, sampler)) {
    signal.throwIfAborted();
    if (++decoded === decodeTokens) break;
  }
  const end = snapshot();

  const decode = countersSince(read.counters, end.counters);
  const { hits, misses } = decode.cache;
  return {
    promptTokens,
    decodeTokens: decoded,
    promptTokensPerSecond: perSecond(prompt.length, read.at - start.at),
    decodeTokensPerSecond: perSecond(decoded, end.at - read.at),
    hitRate: hits + misses > 0 ? hits / (hits + misses) : null,
    prompt: countersSince(start.counters, read.counters),
    decode,
    ...(profiledWindows > 0 ? await runtime.profile(last, sampler, profiledWindows) : NO_PROFILE),
  };
}
