// Runs damaged files through the engine, in a process that `supervise.ts` watches.

import { mkdtemp, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { EngineError, loadModel } from "@moraine/engine";
import { GgufError } from "@moraine/gguf";
import { makeCorpus } from "./corpus.ts";
import { assemble, mutate } from "./mutate.ts";

/** Cases `first`, `first + step` and so on, below `end`. */
export interface Assignment {
  readonly seed: number;
  readonly first: number;
  readonly step: number;
  readonly end: number;
  readonly folder: string;
}

export type Report =
  | { readonly event: "started"; readonly index: number; readonly changes: readonly string[] }
  | { readonly event: "ran" | "refused" }
  | { readonly event: "failed"; readonly cause: string };

/** The samples are under a megabyte, so a process this large has believed a damaged number. */
const MEMORY_LIMIT_KIB = 2 ** 20;

async function generateOneToken(path: string): Promise<void> {
  const engine = await loadModel(path, { device: "cpu", threads: 1, promptCacheGib: 0 });
  try {
    const generation = await engine.complete({ prompt: "ab c", maxTokens: 1, seed: 1 });
    await generation.reply();
  } finally {
    await engine.dispose();
  }
}

async function attempt(path: string): Promise<Report> {
  let report: Report = { event: "ran" };
  try {
    await generateOneToken(path);
  } catch (error) {
    const isTyped = error instanceof GgufError || error instanceof EngineError;
    if (!isTyped) return { event: "failed", cause: (error as Error).stack ?? String(error) };
    report = { event: "refused" };
  }
  const { maxRSS } = process.resourceUsage();
  return maxRSS > MEMORY_LIMIT_KIB
    ? { event: "failed", cause: `used ${maxRSS >> 10} MiB` }
    : report;
}

/** Stops at the first failure, after which the process cannot be trusted. */
export async function attemptAll(
  { seed, first, step, end, folder }: Assignment,
  send: (report: Report) => Promise<void>,
): Promise<void> {
  const own = await mkdtemp(join(folder, "job-"));
  const path = join(own, "case.gguf");
  const corpus = await makeCorpus(own);
  // A sample that is refused as it stands would hide whatever lies behind the refusal.
  for (const sample of corpus) {
    await writeFile(path, assemble(sample).bytes);
    await generateOneToken(path);
  }

  for (let index = first; index < end; index += step) {
    const { bytes, changes } = mutate(corpus, seed, index);
    await send({ event: "started", index, changes });
    await writeFile(path, bytes);
    const report = await attempt(path);
    await send(report);
    if (report.event === "failed") return;
  }
}
