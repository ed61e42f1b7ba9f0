// Compares Moraine with llama.cpp on the CPU: rates with equal threads, in alternating runs so that
// both meet the same machine.
// Run it with: tsx --conditions=@moraine/source tooling/src/bench/cpu-peer.ts MODEL

import { availableParallelism } from "node:os";
import { resolve } from "node:path";
import { loadModel } from "@moraine/engine";
import { Command } from "commander";
import { getLlama, LlamaLogLevel, type LlamaContextSequence, type Token } from "node-llama-cpp";
import { median } from "../statistics.ts";
import { count } from "./harness/command.ts";

interface CpuPeerOptions {
  threads: number;
  promptTokens: number;
  decodeTokens: number;
  runs: number;
}

/** Tokens a second, one entry for each run. */
interface Rates {
  prefill: number[];
  decode: number[];
}

interface CpuPeerResult {
  moraine: Rates;
  peer: Rates;
}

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

async function benchCpuPeer(path: string, options: CpuPeerOptions): Promise<CpuPeerResult> {
  const { threads, promptTokens, decodeTokens } = options;
  const context = promptTokens + decodeTokens + SPARE_CONTEXT;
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
  return { moraine, peer };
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
}

await new Command("cpu-peer")
  .argument("<model>", "a GGUF file")
  .option("--threads <n>", "for each engine", count, availableParallelism())
  .option("--prompt-tokens <n>", "in each run", count, 512)
  .option("--decode-tokens <n>", "in each run", count, 128)
  .option("--runs <n>", "of each engine", count, 5)
  .action(async (model: string, options: CpuPeerOptions) => {
    report(await benchCpuPeer(model, options));
  })
  .parseAsync();
