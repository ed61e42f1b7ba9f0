// Decoding at half of a long context against a short prompt, and a prompt that fills the context.
// See tooling/README.md.

import type { LoadOptions } from "@moraine/engine";
import * as cli from "./harness/command.ts";
import { figure, gib, markdownTable, percent, verdict, whole } from "./harness/format.ts";
import { runFresh } from "./harness/fresh.ts";
import { progress, type Results } from "./harness/results.ts";
import { loadForTiming, randomPrompt, timeRequest, WARM_UP } from "./harness/workload.ts";
import type { Timing } from "./harness/workload.ts";

const STAGES = ["short", "half", "full"] as const;
/** Generated after the full prompt. They end at the last position of the context. */
const LAST_TOKENS = 64;
const PROGRESS_TOKENS = 32_768;

interface Flags extends cli.CommonFlags {
  vramGib: number;
  stages: string[];
}

interface Entry extends Omit<Timing, "tokens" | "counters"> {
  stage: (typeof STAGES)[number];
  promptTokens: number;
  decodeTokens: number;
  vramBytes?: number;
}

export async function* runStages(job: { model: string; flags: Flags }): AsyncGenerator<Entry> {
  const { flags } = job;
  const options: LoadOptions = { ...cli.loadOptions(flags), vramGib: flags.vramGib, kv: "q8" };
  const engine = await loadForTiming(job.model, options);
  await timeRequest(engine, WARM_UP);
  const lengths = {
    short: flags.promptTokens,
    half: flags.context >> 1,
    full: flags.context - LAST_TOKENS,
  };
  let told = 0;
  const onPromptProgress = (done: number, total: number): void => {
    if (done >= told + PROGRESS_TOKENS) progress(`read ${whole((told = done))} of ${whole(total)}`);
  };

  // Each prompt continues the last one and its reply, so that every token is read once.
  let history: number[] = [];
  for (const [seed, stage] of STAGES.entries()) {
    if (!flags.stages.includes(stage)) continue;
    const promptTokens = lengths[stage];
    const decodeTokens = stage === "full" ? LAST_TOKENS : flags.decodeTokens;
    const request = { seed, promptTokens: promptTokens - history.length, decodeTokens };
    if (request.promptTokens < 1) throw new Error(`--context is too short for the ${stage} stage`);
    const prompt = history.concat(randomPrompt(request, engine.vocabularySize));
    told = 0;
    const timing = await timeRequest(engine, request, { prompt, onPromptProgress });
    const { promptRate, decodeRate, hitRate, reusedTokens } = timing;
    history = prompt.concat(timing.tokens);
    yield { stage, promptTokens, decodeTokens, promptRate, decodeRate, hitRate, reusedTokens };
  }
}

async function measure(model: string, flags: Flags, results: Results<Entry>): Promise<void> {
  await results.attempt("long context", async () => {
    const entries: Entry[] = [];
    const task = { module: import.meta.url, run: runStages };
    const { vramBytes } = await runFresh(task, { model, flags }, flags.limit, (entry) => {
      entries.push(entry);
      results.set(entry.stage, entry);
      const { stage, promptRate, decodeRate } = entry;
      progress(`${stage}: prompt ${whole(promptRate)}, decode ${figure(decodeRate)}`);
    });
    for (const entry of entries) results.set(entry.stage, { ...entry, vramBytes });
  });
}

function report(entries: Entry[]): string[] {
  const [short, half, full] = STAGES.map((name) => entries.find(({ stage }) => stage === name));
  const header = [
    "Prompt",
    "Of it new",
    "Prompt, tokens/s",
    "Decode, tokens/s",
    "Hits",
    "VRAM, GiB",
  ];
  const rows = entries.map((entry) => [
    whole(entry.promptTokens),
    whole(entry.promptTokens - entry.reusedTokens),
    whole(entry.promptRate),
    figure(entry.decodeRate),
    entry.hitRate === null ? "–" : percent(entry.hitRate),
    entry.vramBytes ? gib(entry.vramBytes) : "–",
  ]);
  const paragraphs = [markdownTable(header, rows, 0)];
  if (short && half) {
    const kept = half.decodeRate / short.decodeRate;
    paragraphs.push(
      `Decoding at ${whole(half.promptTokens)} tokens keeps ${percent(kept)} of the short ` +
        `prompt's rate. At least 75%: ${verdict(kept >= 0.75)}.`,
    );
  }
  if (full) {
    const context = whole(full.promptTokens + full.decodeTokens);
    paragraphs.push(`A request that fills the context of ${context} tokens completes.`);
  }
  return paragraphs;
}

const command = cli
  .benchCommand("long-context", { context: 262_144, limit: 400 })
  .option("--vram-gib <n>", "the budget", cli.positive, 12)
  .option("--stages <list>", "prompts to read", cli.someOf(STAGES), [...STAGES]);

cli.runIfMain(import.meta.url, { command, measure, report });
