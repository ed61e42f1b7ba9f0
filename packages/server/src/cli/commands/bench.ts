// `moraine bench`: prompt and decode rates, and where a window's time goes.

import type { BenchRun } from "@moraine/engine";
import type { Command } from "commander";
import { integer, listOf } from "../flags.ts";
import { describePlan, formatCount, formatRate, formatTable } from "../format.ts";
import { load, modelCommand } from "../loading.ts";
import type { Terminal } from "../terminal.ts";

interface BenchFlags {
  promptTokens?: number[];
  decodeTokens?: number;
  repeat?: number;
  draft?: string;
  json?: boolean;
}

export function benchCommand(terminal: Terminal): Command {
  return modelCommand("bench", "measure prompt and decode rates; no speculation without --draft")
    .option(
      "-p, --prompt-tokens <list>",
      "prompt lengths, such as 256,4096 (default: 4096)",
      listOf(integer(1)),
    )
    .option(
      "-n, --decode-tokens <n>",
      "tokens to sample after each prompt (default: 384)",
      integer(1),
    )
    .option("--repeat <n>", "runs of each prompt length (default: 1)", integer(1))
    .option("--json", "print the results as JSON")
    .action((model: string | undefined, flags: BenchFlags) => bench(terminal, model, flags));
}

async function bench(
  terminal: Terminal,
  model: string | undefined,
  flags: BenchFlags,
): Promise<void> {
  const { promptTokens, decodeTokens, repeat, draft = "off" } = flags;
  using interruption = terminal.interruption();
  const { signal } = interruption;
  const startedAt = performance.now();
  await using engine = await load(
    terminal,
    model,
    { ...flags, draft },
    { signal, promptCacheGib: 0 },
  );
  const loadSeconds = (performance.now() - startedAt) / 1000;

  const { name, plan } = engine;
  const onRun = (run: BenchRun) => flags.json || terminal.print(`\n${formatRun(run)}`);
  if (!flags.json)
    terminal.print(`${name}: ${describePlan(plan)}\nloaded in ${loadSeconds.toFixed(1)} s`);
  const runs = await engine.bench({ promptTokens, decodeTokens, repeat, signal, onRun });
  if (flags.json) terminal.printJson({ model: name, loadSeconds, slots: plan.slots, plan, runs });
}

function formatRun(run: BenchRun): string {
  const { offered, accepted } = run.decode.draft;
  const remarks = [
    ...(run.hitRate === null ? [] : [`${(100 * run.hitRate).toFixed(1)}% hits`]),
    ...(offered > 0 ? [`${accepted} of ${offered} drafts accepted`] : []),
  ];
  const row = (phase: string, tokens: number, rate: number) => [
    phase,
    `${formatCount(tokens)} tokens`,
    `${formatRate(rate)} tokens/s`,
  ];
  const rates = [
    row("prompt", run.promptTokens, run.promptTokensPerSecond),
    [...row("decode", run.decodeTokens, run.decodeTokensPerSecond), remarks.join(", ")],
  ];
  return [formatTable(rates, "lrrl"), ...formatWindow(run)].join("\n");
}

function formatWindow({ window, floor }: BenchRun): string[] {
  const parts = Object.keys(window);
  if (parts.length === 0) return [];
  const columns = floor ? [window, floor] : [window];
  const row = (name: string, summed: readonly string[]) => [
    `  ${name}`,
    ...columns.map((times) => summed.reduce((sum, part) => sum + times[part], 0).toFixed(3)),
  ];
  const head = ["one window, ms", "took", "floor"].slice(0, 1 + columns.length);
  const rows = [head, ...parts.map((part) => row(part, [part])), row("total", parts)];
  return [formatTable(rows, "lrr")];
}
