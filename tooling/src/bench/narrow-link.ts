// Decoding with a window's misses split as for a slower link, so that the CPU sets the pace. The
// link itself keeps its speed. See tooling/README.md.

import type { LoadOptions } from "@moraine/engine";
import { Command } from "commander";
import { Rates } from "../../../packages/engine/src/supply/rates.ts";
import { runProgram } from "../flags.ts";
import { count, jsonOptions, positive } from "./harness/command.ts";
import { markdownTable, spread } from "./harness/format.ts";
import { intercept } from "./harness/intercept.ts";
import * as workload from "./harness/workload.ts";

interface Flags {
  options: LoadOptions;
  link: number;
  repeats: number;
}

/** Holds the engine's estimate of the link at this rate, whatever it measures. */
const assumeLink = (gigabytesPerSecond: number): Disposable =>
  intercept(Rates.prototype, "update", (call, rates) => {
    (rates as Rates).link.microseconds = 1 / (1000 * gigabytesPerSecond);
    return call();
  });

async function measure(model: string, { options, link, repeats }: Flags): Promise<void> {
  using _ = assumeLink(link);
  await using engine = await workload.loadForTiming(model, { context: 32_768, ...options });
  await workload.timeRequest(engine, workload.WARM_UP);
  const sizes = { promptTokens: workload.PROMPT_TOKENS, decodeTokens: workload.DECODE_TOKENS };
  const rates = [];
  for (let seed = 1; seed <= repeats; seed++) {
    rates.push((await workload.timeRequest(engine, { ...sizes, seed })).decodeRate);
  }
  console.log(markdownTable(["Link, GB/s", "Decoding, tokens/s"], [[String(link), spread(rates)]]));
}

await runProgram(
  new Command("narrow-link")
    .argument("<model>")
    .addOption(jsonOptions())
    .option("--link <GB/s>", "the rate to assume", positive, 12)
    .option("--repeats <n>", "requests", count, 3)
    .action(measure),
);
