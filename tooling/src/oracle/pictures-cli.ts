// `pnpm oracle:pictures`: holds the picture encoder, and the logits after a picture, to llama.cpp.

import type { RuntimeOptions } from "@moraine/engine";
import { Command } from "commander";
import { jsonOptions } from "../bench/harness/command.ts";
import { runProgram } from "../flags.ts";
import { temporaryFolder } from "../temporary.ts";
import { buildJudge } from "./judges.ts";
import { judge } from "./mtmd.ts";
import { look, REAL_CASE, TINY_CASES, TOLERANCES, writeTrial } from "./pictures.ts";
import { relativeError, sample, writeSamples } from "./samples.ts";

async function compare({ record, options }: { record?: boolean; options: RuntimeOptions }) {
  const onGpu = options.device === "cuda";
  const program = await buildJudge("pictures");
  await using folder = await temporaryFolder("pictures");
  const recorded = new Map<string, object>();
  for (const one of [...TINY_CASES, REAL_CASE]) {
    const trial = await writeTrial(one, folder.path);
    const actual = await look(trial, { device: "cpu", kv: onGpu ? "f16" : "f32", ...options });
    const expected = await judge(program, trial, actual.rows);
    const errors = (["rows", "logits"] as const).map((kind) =>
      relativeError(expected[kind], actual[kind]),
    );
    const limits = TOLERANCES[one === REAL_CASE || onGpu ? "rounded" : "exact"];
    const passes = errors[0] < limits.rows && errors[1] < limits.logits;
    const [rows, logits] = errors.map((error) => error.toExponential(1));
    console.log(`${passes ? "ok    " : "FAILED"} ${one.name}: rows ${rows}, logits ${logits}`);
    if (!passes) process.exitCode = 1;
    const samples = { rows: sample(expected.rows), logits: sample(expected.logits) };
    recorded.set(one.name, samples);
  }
  if (record) await writeSamples("pictures/recorded.json", recorded);
}

await runProgram(
  new Command("oracle:pictures")
    .description("Print the relative RMS errors from llama.cpp, which the first run builds.")
    .addOption(jsonOptions())
    .option("--record", "write samples of llama.cpp's results for the tests")
    .action(compare),
);
