// Compares Moraine with llama.cpp on the CPU: rates with equal threads, in alternating runs so that
// both meet the same machine, and the distance between their logits on a real text.
// Run it with: tsx --conditions=@moraine/source tooling/src/bench/cpu-peer.ts MODEL --text FILE

import { readFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { resolve } from "node:path";
import { loadModel, type Engine } from "@moraine/engine";
import { Command } from "commander";
import { getLlama, LlamaLogLevel, type LlamaContextSequence, type Token } from "node-llama-cpp";
import { distance, type Distance } from "../oracle/distance.ts";
import { oracleLogits } from "../oracle/llama.ts";
import { median } from "../statistics.ts";
import { count } from "./harness/command.ts";

interface CpuPeerOptions {
  threads: number;
  promptTokens: number;
  decodeTokens: number;
  runs: number;
  /** The text whose logits are compared. */
  text?: string;
}

/** Tokens a second, one entry for each run. */
interface Rates {
  prefill: number[];
  decode: number[];
}

interface CpuPeerResult {
  moraine: Rates;
  peer: Rates;
  distance?: Distance & { tokens: number };
}

const COMPARED_TOKENS = 500;
const SPARE_CONTEXT = 256;

/** The workload of `Engine.bench`: a random prompt, then sampled tokens that never stop. */
async function timePeer(sequence: LlamaContextSequence, options: CpuPeerOptions, seed: number) {
  const vocabulary = sequence.model.fileInfo.metadata.tokenizer.ggml.tokens.length;
  const prompt = Array.from(
    { length: options.promptTokens },
    (_, i) =>
      ((Math.imul(seed * options.promptTokens + i, 0x9e3779b1) >>> 8) % vocabulary) as Token,
  );
  const last = prompt.splice(-1);
  await sequence.clearHistory();

  const start = performance.now();
  await sequence.evaluateWithoutGeneratingNewTokens(prompt);
  const read = performance.now();
  const sampling = { temperature: 1, topK: 20, topP: 0.95, seed, yieldEogToken: true };
  const tokens = sequence.evaluate(last, sampling);
  for (let i = 0; i < options.decodeTokens; i++) await tokens.next();
  const end = performance.now();
  await tokens.return();
  return {
    prefill: (1000 * prompt.length) / (read - start),
    decode: (1000 * options.decodeTokens) / (end - read),
  };
}

async function compareLogits(engine: Engine, path: string, text: string, threads: number) {
  const tokens = (await engine.tokenize(text)).slice(0, COMPARED_TOKENS);
  const rows: Float32Array[] = [];
  for await (const row of engine.logits(tokens)) rows.push(row.slice());
  const expected = await oracleLogits(path, tokens, { kv: "f16", threads });
  return { tokens: tokens.length, ...distance(expected, rows) };
}

async function benchCpuPeer(path: string, options: CpuPeerOptions): Promise<CpuPeerResult> {
  const { threads, promptTokens, decodeTokens, text } = options;
  const context = Math.max(promptTokens + decodeTokens, COMPARED_TOKENS) + SPARE_CONTEXT;
  await using engine = await loadModel(path, { device: "cpu", threads, context, draft: "off" });
  await using llama = await getLlama({
    gpu: false,
    build: "never",
    skipDownload: true,
    maxThreads: 0,
    logLevel: LlamaLogLevel.error,
  });
  const model = await llama.loadModel({ modelPath: resolve(path) });
  const sequence = (await model.createContext({ contextSize: context, threads })).getSequence();
  await timePeer(sequence, options, 0); // a warm-up; the engine does its own

  const moraine: Rates = { prefill: [], decode: [] };
  const peer: Rates = { prefill: [], decode: [] };
  for (let run = 1; run <= options.runs; run++) {
    const [ours] = await engine.bench({ promptTokens: [promptTokens], decodeTokens });
    moraine.prefill.push(ours.promptTokensPerSecond);
    moraine.decode.push(ours.decodeTokensPerSecond);
    const theirs = await timePeer(sequence, options, run);
    peer.prefill.push(theirs.prefill);
    peer.decode.push(theirs.decode);
  }
  if (text === undefined) return { moraine, peer };
  return { moraine, peer, distance: await compareLogits(engine, path, text, threads) };
}

function report(result: CpuPeerResult): void {
  const summary = (rates: number[]) =>
    `${median(rates).toFixed(1)} (${Math.min(...rates).toFixed(1)} to ${Math.max(...rates).toFixed(1)})`;
  const row = (phase: keyof Rates) => ({
    "Moraine, tokens/s": summary(result.moraine[phase]),
    "llama.cpp, tokens/s": summary(result.peer[phase]),
    ratio: (median(result.moraine[phase]) / median(result.peer[phase])).toFixed(2),
  });
  console.table({ prefill: row("prefill"), decode: row("decode") });
  if (!result.distance) return;
  const { tokens, meanKl, top1 } = result.distance;
  const agreement = `the same top token at ${(100 * top1).toFixed(1)}%`;
  console.log(`Over ${tokens} tokens: mean KL ${meanKl.toPrecision(2)}, ${agreement}`);
}

await new Command("cpu-peer")
  .argument("<model>", "a GGUF file")
  .option("--text <file>", `compare the logits of its first ${COMPARED_TOKENS} tokens`)
  .option("--threads <n>", "for each engine", count, availableParallelism())
  .option("--prompt-tokens <n>", "in each run", count, 512)
  .option("--decode-tokens <n>", "in each run", count, 128)
  .option("--runs <n>", "of each engine", count, 5)
  .action(async (model: string, options: CpuPeerOptions) => {
    const text = options.text && (await readFile(options.text, "utf8"));
    report(await benchCpuPeer(model, { ...options, text }));
  })
  .parseAsync();
