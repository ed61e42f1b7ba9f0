// `pnpm oracle:drafts`: holds the logits of each architecture's draft block to llama.cpp's.

import { join } from "node:path";
import { Command } from "commander";
import { runProgram } from "../flags.ts";
import { temporaryFolder } from "../temporary.ts";
import { DRAFTING, guess, judge, TOLERANCES, writeTrial } from "./drafts.ts";
import { buildJudge } from "./judges.ts";
import { relativeError, sample, writeSamples } from "./samples.ts";

async function compare({ record }: { record?: boolean }): Promise<void> {
  const program = await buildJudge("drafts");
  await using folder = await temporaryFolder("drafts");
  const samples = new Map<string, number[]>();
  for (const architecture of DRAFTING) {
    const model = await writeTrial(architecture, join(folder.path, `${architecture}.gguf`));
    const expected = await judge(program, model);
    const error = relativeError(expected, await guess(model, { device: "cpu" }));
    const passes = error < TOLERANCES.cpu;
    console.log(`${passes ? "ok    " : "FAILED"} ${architecture}: ${error.toExponential(1)}`);
    if (!passes) process.exitCode = 1;
    samples.set(architecture, sample(expected));
  }
  if (record) await writeSamples("model/recorded-drafts.json", samples);
}

await runProgram(
  new Command("oracle:drafts")
    .description("Print the relative RMS errors from llama.cpp, which the first run builds.")
    .option("--record", "write samples of llama.cpp's results for the tests")
    .action(compare),
);
