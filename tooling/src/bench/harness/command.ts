// The flags that the GPU benchmarks share, and how each of them starts and ends.

import { pathToFileURL } from "node:url";
import type { LoadOptions } from "@moraine/engine";
import { Command, InvalidArgumentError, Option } from "commander";
import { atLeast, runProgram } from "../../flags.ts";
import { PROFILES } from "./profiles.ts";
import { Results, type ResultFiles } from "./results.ts";
import { DECODE_TOKENS, PROMPT_TOKENS } from "./workload.ts";

export interface CommonFlags extends ResultFiles {
  device: LoadOptions["device"];
  cacheSlots?: number;
  threads?: number;
  context: number;
  promptTokens: number;
  decodeTokens: number;
  limit: number;
}

export function positive(text: string): number {
  if (Number(text) > 0 && Number.isFinite(Number(text))) return Number(text);
  throw new InvalidArgumentError("It must be a number above 0.");
}

export const count = atLeast(1);

/** A parser of a list with commas. */
export function someOf(names: readonly string[]): (text: string) => string[] {
  return (text) => {
    const unknown = text.split(",").find((name) => !names.includes(name));
    if (unknown === undefined) return text.split(",");
    throw new InvalidArgumentError(`"${unknown}" is not one of ${names.join(", ")}.`);
  };
}

export function loadOptions({ device, cacheSlots, threads, context }: CommonFlags): LoadOptions {
  return { device, cacheSlots, threads, context };
}

/** The same for `moraine serve`, without speculation. */
export function serveFlags({ device, cacheSlots, threads, context }: CommonFlags): string[] {
  const all = { device, "cache-slots": cacheSlots, threads, context, draft: "off" };
  return Object.entries(all).flatMap(([name, value]) => (value ? [`--${name}`, `${value}`] : []));
}

export const profileOption = (name: string): Option =>
  new Option("--profile <name>", "the machine to stand in for")
    .choices(Object.keys(PROFILES))
    .default(name);

/** For the scripts that take any option of `loadModel`. */
export function jsonOptions(): Option {
  return new Option("--options <json>", 'for loadModel, such as {"device":"cuda"}')
    .argParser((text) => JSON.parse(text) as LoadOptions)
    .default({});
}

export function benchCommand(
  name: string,
  { context = 32_768, promptTokens = PROMPT_TOKENS, limit = 120 } = {},
): Command {
  return new Command(name)
    .argument("[model]", "a GGUF file; without one, only the report of earlier runs is printed")
    .option("--out <file>", "save the results as JSON, beside those that it already holds")
    .option("--merge <files...>", "add the results of earlier runs")
    .addOption(new Option("--device <name>").choices(["cuda", "cpu"]).default("cuda"))
    .option("--cache-slots <n>", "expert slots, for a trial on the CPU", count)
    .option("--threads <n>", "CPU threads", count)
    .option("--context <n>", "tokens of context", count, context)
    .option("--prompt-tokens <n>", "of the prompt before timed decoding", count, promptTokens)
    .option("--decode-tokens <n>", "to time", count, DECODE_TOKENS)
    .option("--limit <seconds>", "after which a process is given up", positive, limit);
}

interface Benchmark<Flags, Entry> {
  command: Command;
  measure: (model: string, flags: Flags, results: Results<Entry>) => Promise<void>;
  /** Markdown paragraphs. */
  report: (entries: Entry[], flags: Flags) => string[];
}

/** Runs the command if `module` is the program. A failed step sets the exit code; a miss does not. */
export function runIfMain<Flags extends CommonFlags, Entry>(
  module: string,
  { command, measure, report }: Benchmark<Flags, Entry>,
): void {
  if (module !== pathToFileURL(process.argv[1] ?? "").href) return;
  command.action(async (model: string | undefined, flags: Flags) => {
    const results = new Results<Entry>(command.name(), flags);
    if (model) await measure(model, flags, results);
    else if (results.entries.length === 0) throw new Error("name a model, or files to --merge");
    const tables = results.entries.length > 0 ? report(results.entries, flags) : [];
    console.log([...tables, ...results.failures].join("\n\n"));
    if (results.failed) process.exitCode = 1;
  });
  void runProgram(command);
}
