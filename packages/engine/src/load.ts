// From a path to an engine, or to the plan of one.

import { basename } from "node:path";
import { fileURLToPath } from "node:url";
import { type GgufModel, openGguf } from "@moraine/gguf";
import type { Engine, LoadOptions } from "./api.ts";
import { LoadedEngine } from "./engine.ts";
import { EngineError } from "./errors.ts";
import type { LoadHooks, RuntimeOptions } from "./options.ts";
import type { MemoryPlan } from "./plan/memory-plan.ts";
import { loadRuntime, planRuntime } from "./runtime.ts";
import type { Runtime } from "./sequence/contract.ts";
import { Tokenizer } from "./text/tokenizer.ts";
import { readString } from "./text/vocabulary.ts";

/** The path of a tiny built-in model that defines common English words. */
export const DEMO_MODEL = fileURLToPath(new URL("../demo/demo.gguf", import.meta.url));

/** `path` is a GGUF file, or any of its shards. */
export async function loadModel(path: string, options: LoadOptions = {}): Promise<Engine> {
  const { signal, onProgress, log, promptCacheGib, ...runtimeOptions } = options;
  if (promptCacheGib !== undefined && !(promptCacheGib >= 0)) {
    throw new EngineError("invalid-option", "option promptCacheGib: expected 0 or more");
  }
  signal?.throwIfAborted();
  const file = await openGguf(path);
  try {
    const { metadata } = file;
    const [runtime, tokenizer] = await loadBoth(file, runtimeOptions, { signal, onProgress, log });
    const name = readString(metadata, "general.name") || basename(path, ".gguf");
    const onDisposed = () => file.close();
    return new LoadedEngine({
      name,
      runtime,
      metadata,
      tokenizer,
      promptCacheGib,
      log,
      onDisposed,
    });
  } catch (error) {
    await file.close();
    throw error;
  }
}

/** Where every byte would go, without loading. */
export async function planModel(path: string, options: RuntimeOptions = {}): Promise<MemoryPlan> {
  const file = await openGguf(path);
  try {
    return await planRuntime(file, options);
  } finally {
    await file.close();
  }
}

function loadTokenizer(file: GgufModel, signal: AbortSignal): Promise<Tokenizer | undefined> {
  return Tokenizer.load(file.metadata, signal).catch((error: unknown) => {
    if (!(error instanceof EngineError) || error === signal.reason) throw error;
    throw new EngineError(error.code, `${file.files[0]}: ${error.message}`);
  });
}

/** Builds the tokenizer while the weights load. If either fails, the other stops and is freed. */
async function loadBoth(
  file: GgufModel,
  options: RuntimeOptions,
  hooks: LoadHooks,
): Promise<[Runtime, Tokenizer | undefined]> {
  const controller = new AbortController();
  const { signal } = controller;
  const forward = () => controller.abort(hooks.signal?.reason);
  hooks.signal?.addEventListener("abort", forward);
  const stop = (error: unknown): undefined => void controller.abort(error);

  let refusal: unknown;
  const [runtime, tokenizer] = await Promise.all([
    loadRuntime(file, options, { ...hooks, signal }).catch((error) => stop((refusal = error))),
    loadTokenizer(file, signal).catch(stop),
  ]);
  hooks.signal?.removeEventListener("abort", forward);
  if (hooks.signal?.aborted) forward();
  if (runtime && !signal.aborted) return [runtime, tokenizer];
  await runtime?.dispose();
  // An unknown architecture often has an unknown tokenizer too, and is the better message.
  throw refusal instanceof EngineError ? refusal : signal.reason;
}
