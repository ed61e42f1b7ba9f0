// llama.cpp, the outside judge of logits, tokens and written files. It runs on the CPU, from the
// binaries that node-llama-cpp ships, and is loaded at first use.

import { rmSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";
import type { Llama, LlamaModel, Token } from "node-llama-cpp";

export interface OracleOptions {
  /** The type of the KV cache; F32 by default. */
  kv?: "f32" | "f16" | "F32" | "F16";
  /** Tokens a pass; 512 by default. */
  batch?: number;
  /** 1 by default: llama.cpp's threads spin, and crawl on a busy machine. */
  threads?: number;
}

/** node-llama-cpp shifts the context when it comes near to full. */
const SPARE_CONTEXT = 256;

let loading: Promise<Llama> | undefined;

/**
 * llama.cpp's AMX kernels give wrong logits for some of our tiny models, and it has no switch for
 * them. Without their library, it takes the next best one.
 */
function removeAmxBackend(): void {
  const siblings = join(dirname(createRequire(import.meta.url).resolve("node-llama-cpp")), "../..");
  const library = "@node-llama-cpp/linux-x64/bins/linux-x64/libggml-cpu-sapphirerapids.so";
  rmSync(join(siblings, library), { force: true });
}

async function loadLlama(): Promise<Llama> {
  removeAmxBackend();
  const { getLlama, LlamaLogLevel } = await import("node-llama-cpp");
  const logLevel = LlamaLogLevel.error;
  return getLlama({ gpu: false, build: "never", skipDownload: true, maxThreads: 0, logLevel });
}

async function withModel<T>(
  options: { modelPath: string; vocabOnly?: boolean },
  use: (model: LlamaModel) => T | Promise<T>,
): Promise<T> {
  const llama = await (loading ??= loadLlama());
  const model = await llama.loadModel({ ...options, modelPath: resolve(options.modelPath) });
  try {
    return await use(model);
  } finally {
    await model.dispose();
  }
}

/** The logits that follow each token. For a sharded model, `path` is the first shard. */
export function oracleLogits(
  path: string,
  tokens: ArrayLike<number>,
  { kv = "f32", batch = 512, threads = 1 }: OracleOptions = {},
): Promise<Float32Array[]> {
  return withModel({ modelPath: path }, async (model) => {
    const vocab = model.fileInfo.metadata.tokenizer.ggml.tokens.length;
    const ids = Array.from(tokens) as Token[];
    const stray = ids.find((id) => !Number.isInteger(id) || id < 0 || id >= vocab);
    if (stray !== undefined) throw new RangeError(`Token ${stray} is not in 0 to ${vocab - 1}.`);

    const cacheType = kv.toLowerCase() === "f16" ? "F16" : "F32";
    const context = await model.createContext({
      contextSize: ids.length + SPARE_CONTEXT,
      batchSize: batch,
      threads,
      flashAttention: false,
      experimentalKvCacheKeyType: cacheType,
      experimentalKvCacheValueType: cacheType,
    });

    const rows: Float32Array[] = [];
    await context.getSequence().controlledEvaluate(
      ids.map((id) => [id, { generateNext: { logits: true } }]),
      {
        onTokenResult(position, { next: { logits } }) {
          // A missing logit stays NaN, and so fails any comparison.
          rows[position] = new Float32Array(vocab).fill(NaN);
          logits?.forEach((logit, token) => (rows[position][token] = logit));
          // As maps, the rows of a real vocabulary would take gigabytes.
          logits?.clear();
        },
      },
    );
    return rows;
  });
}

/** The tokens of each text as a prompt: with special tokens, and BOS if the model asks for it. */
export function oracleTokens(path: string, texts: readonly string[]): Promise<number[][]> {
  return withModel({ modelPath: path, vocabOnly: true }, (model) => {
    const { bos, shouldPrependBosToken } = model.tokens;
    const start = shouldPrependBosToken && bos !== null ? [bos] : [];
    return texts.map((text) => [...start, ...model.tokenize(text, true)]);
  });
}
