// The trials in which Moraine's and llama.cpp's draft blocks guess after the same prompt.

import type { RuntimeOptions } from "@moraine/engine";
import { openGguf } from "@moraine/gguf";
import { loadRuntime } from "../../../packages/engine/src/load/runtime.ts";
import type { LiveSequence } from "../../../packages/engine/src/runtime/live-sequence.ts";
import { writeSyntheticModel } from "../synth/write.ts";
import { readFloats, run } from "./judges.ts";

export const DRAFTING = ["qwen4exp", "qwen35moe", "qwen35"] as const;

/** Of `relativeError`. */
export const TOLERANCES = { cpu: 1e-4, cuda: 0.04 };

const PROMPT = Array.from({ length: 21 }, (_, i) => (97 * i + 5) % 251);
const GUESSES = [17, 130, 64];

export const writeTrial = (architecture: (typeof DRAFTING)[number], path: string) =>
  writeSyntheticModel(path, { architecture, types: "F32", draft: "inline" });

/** The logits after each guess, in turn. */
export async function judge(program: string, model: string): Promise<Float32Array> {
  const numbers = [GUESSES.length, ...PROMPT, ...GUESSES].map(String);
  await run(program, model, `${model}.logits`, ...numbers);
  return readFloats(`${model}.logits`);
}

/** The same from Moraine. The prompt's end is read as decoded tokens are, and its start by prefill. */
export async function guess(model: string, options: RuntimeOptions, decoded = 0) {
  await using file = await openGguf(model);
  const kv = options.device === "cuda" ? "f16" : "f32";
  const runtime = await loadRuntime(file, { context: 256, kv, draft: "on", ...options });
  await using _ = { [Symbol.asyncDispose]: () => runtime.dispose() };
  const sequence = runtime.sequence as LiveSequence;
  const cut = PROMPT.length - decoded;
  await sequence.read(PROMPT.slice(0, cut));
  await sequence.read(PROMPT.slice(cut), { asDecoded: true });
  const { windows } = sequence.parts;
  const logits = [];
  for (const [i, token] of GUESSES.entries()) {
    await windows.runDraft(sequence.continuation([]), token, i);
    logits.push(...(await windows.logits(0)));
  }
  return Float32Array.from(logits);
}
