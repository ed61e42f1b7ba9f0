// Checks published models against llama.cpp, and fails unless each has its tokens and its logits.

import { readFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { Command, Option } from "commander";
import { jsonOptions } from "../bench/harness/command.ts";
import { atLeast, runProgram } from "../flags.ts";
import { compareWithOracle, type CompareOptions, type Comparison } from "./compare.ts";

const MULTILINGUAL = fileURLToPath(new URL("multilingual.txt", import.meta.url));
const MOST_KL = 0.02;

const LABELS = {
  prefill: "Moraine, prefill",
  decode: "Moraine, decode",
  control: "llama.cpp, stepped",
};

function passes({ firstDifference, distances: { prefill, decode } }: Comparison): boolean {
  return firstDifference === undefined && prefill.meanKl <= MOST_KL && decode.meanKl <= MOST_KL;
}

function report(model: string, comparison: Comparison): void {
  const { tokens, firstDifference, distances } = comparison;
  const agreement = firstDifference === undefined ? "the same" : `other from ${firstDifference} on`;
  console.log(`${passes(comparison) ? "PASS" : "FAIL"} ${model}: ${tokens} tokens, ${agreement}`);
  for (const [name, { meanKl, top1 }] of Object.entries(distances)) {
    const label = LABELS[name as keyof typeof LABELS].padEnd(19);
    const top = `the same top token at ${(100 * top1).toFixed(1)}%`;
    console.log(`  ${label} mean KL ${meanKl.toPrecision(2)}, ${top}`);
  }
}

await runProgram(
  new Command("oracle")
    .description(`Require llama.cpp's tokens, and a mean KL of at most ${MOST_KL}.`)
    .argument("<models...>", "GGUF files, or their first shards")
    .option("--text <file>", "what to read (default: a text in 16 languages)")
    .option("--threads <n>", "for each engine", atLeast(1), 1)
    .addOption(new Option("--kv <type>", "of both engines").choices(["f16", "f32"]).default("f16"))
    .addOption(jsonOptions())
    .option("--control", "also compare llama.cpp with itself, a token at a time")
    .action(async (models: string[], flags: CompareOptions & { text?: string }) => {
      const text = await readFile(flags.text ?? MULTILINGUAL, "utf8");
      for (const model of models) {
        const comparison = await compareWithOracle(model, text, flags);
        report(model, comparison);
        if (!passes(comparison)) process.exitCode = 1;
      }
    }),
);
