// Runs damaged files through the engine, in a process that `supervise.ts` watches.

import { mkdtemp } from "node:fs/promises";
import { join } from "node:path";
import { EngineError, loadModel, type LoadOptions } from "@moraine/engine";
import { GgufError } from "@moraine/gguf";
import { syntheticPicture } from "../synth/picture.ts";
import { makeCorpus, writeSample, type Sample } from "./corpus.ts";
import { mutate } from "./mutate.ts";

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

/** The samples are a megabyte or two, so a process this large has believed a damaged number. */
const MEMORY_LIMIT_KIB = 2 ** 20;

const LOADING: LoadOptions = { device: "cpu", threads: 1, promptCacheGib: 0 };

const PICTURE = { type: "image", data: await syntheticPicture(128, 64).png().toBuffer() } as const;

/** The token's window starts with a guess, so a draft block runs too. */
async function generateOneToken(folder: string, sample: Sample): Promise<void> {
  writeSample(folder, sample);
  const [draft, mmproj] = [sample.draft, sample.mmproj].map((name) => name && join(folder, name));
  const { cacheSlots } = sample;
  await using engine = await loadModel(join(folder, sample.model), {
    ...LOADING,
    draft,
    mmproj,
    cacheSlots,
  });
  const options = { maxTokens: 1, seed: 1 };
  const generation = await (mmproj
    ? engine.chat({ messages: [{ role: "user", content: [PICTURE] }], ...options })
    : engine.complete({ prompt: "ab c", ...options }));
  await generation.reply();
}

async function attempt(folder: string, sample: Sample): Promise<Report> {
  let report: Report = { event: "ran" };
  try {
    await generateOneToken(folder, sample);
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
  const corpus = await makeCorpus(own);
  // A sample that is refused as it stands would hide whatever lies behind the refusal.
  for (const sample of corpus) await generateOneToken(own, sample);

  for (let index = first; index < end; index += step) {
    const { sample, changes } = mutate(corpus, seed, index);
    await send({ event: "started", index, changes });
    const report = await attempt(own, sample);
    await send(report);
    if (report.event === "failed") return;
  }
}
