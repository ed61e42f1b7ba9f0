// From a path to an engine, or to the plan of one.

import { basename } from "node:path";
import { fileURLToPath } from "node:url";
import { type GgufModel, openGguf } from "@moraine/gguf";
import type { Engine, LoadOptions } from "./api.ts";
import { type Language, loadLanguage } from "./chat/language.ts";
import { LoadedEngine } from "./engine.ts";
import { EngineError } from "./errors.ts";
import type { LoadHooks, RuntimeOptions } from "./options.ts";
import type { MemoryPlan } from "./memory-plan.ts";
import { openSaving, takeSavingOptions } from "./reuse/options.ts";
import { loadRuntime, planRuntime } from "./load/runtime.ts";
import type { Runtime } from "./runtime/contract.ts";
import { readString } from "./text/vocabulary.ts";

/** The path of a tiny built-in model that defines common English words. */
export const DEMO_MODEL = fileURLToPath(new URL("../demo/demo.gguf", import.meta.url));

/** `path` is a GGUF file, or any of its shards. */
export async function loadModel(path: string, options: LoadOptions = {}): Promise<Engine> {
  const { signal, onProgress, log, chatTemplate, ...rest } = options;
  const [saving, runtimeOptions] = await takeSavingOptions(rest);
  signal?.throwIfAborted();
  const file = await openGguf(path);
  let runtime: Runtime | undefined;
  try {
    const { metadata } = file;
    let language;
    const hooks = { signal, onProgress, log };
    [runtime, language] = await loadBoth(file, runtimeOptions, hooks, chatTemplate);
    const cache = await openSaving(saving, { runtime, runtimeOptions, files: file.files, log });
    const name = readString(metadata, "general.name") || basename(path, ".gguf");
    const onDisposed = () => file.close();
    return new LoadedEngine({ name, runtime, language, cache, onDisposed });
  } catch (error) {
    await Promise.allSettled([runtime?.dispose(), file.close()]);
    throw error;
  }
}

/** Where every byte would go, without loading. */
export async function planModel(path: string, options: RuntimeOptions = {}): Promise<MemoryPlan> {
  await using file = await openGguf(path);
  return await planRuntime(file, options);
}

function languageOf(
  file: GgufModel,
  options: Parameters<typeof loadLanguage>[1] & { signal: AbortSignal },
): Promise<Language | undefined> {
  return loadLanguage(file.metadata, options).catch((error: unknown) => {
    if (!(error instanceof EngineError) || error === options.signal.reason) throw error;
    throw new EngineError(error.code, `${file.files[0]}: ${error.message}`);
  });
}

/** Builds the tokenizer while the weights load. If either fails, the other stops and is freed. */
async function loadBoth(
  file: GgufModel,
  options: RuntimeOptions,
  hooks: LoadHooks,
  chatTemplate: string | undefined,
): Promise<[Runtime, Language | undefined]> {
  const controller = new AbortController();
  const signal = AbortSignal.any([controller.signal, ...(hooks.signal ? [hooks.signal] : [])]);
  const stop = (error: unknown): undefined => void controller.abort(error);

  let refusal: unknown;
  const [runtime, language] = await Promise.all([
    loadRuntime(file, options, { ...hooks, signal }).catch((error) => stop((refusal = error))),
    languageOf(file, { chatTemplate, signal }).catch(stop),
  ]);
  if (runtime && !signal.aborted) return [runtime, language];
  await runtime?.dispose();
  // An unknown architecture often has an unknown tokenizer too, and is the better message.
  throw refusal instanceof EngineError ? refusal : signal.reason;
}
