// What speculation costs: a window of several tokens against a single one, and decoding with a
// draft block against decoding without. See tooling/README.md.

import { mean } from "../statistics.ts";
import * as cli from "./harness/command.ts";
import { figure, markdownTable, percent, spread, verdict } from "./harness/format.ts";
import { runFresh } from "./harness/fresh.ts";
import { progress, type Results } from "./harness/results.ts";
import { metadataOf, type Timing } from "./harness/workload.ts";
import { TASKS as module, timeReplies, timeWindows } from "./speculation/tasks.ts";
import type { WindowTimes } from "./speculation/tasks.ts";

const WINDOW_TOKENS = 4;
/** The most that useless drafts may take from the decode rate. */
const SLOWDOWN_LIMIT = 0.03;
/** `windowLimit` is the most single tokens that a window may cost. */
const BUDGETS: Record<string, { label: string; vramGib?: number; windowLimit: number }> = {
  12: { label: "12 GiB", vramGib: 12, windowLimit: 2.3 },
  all: { label: "All", windowLimit: 1.6 },
};

interface Flags extends cli.CommonFlags {
  budgets: string[];
  repeats: number;
  draft?: string;
  onlyWindows?: boolean;
}

interface Entry {
  budget: string;
  plain: Timing[];
  drafted: Timing[];
  windows?: WindowTimes;
}

/** Without one, drafts would seem to cost nothing. */
async function requireDraftBlock(path: string): Promise<void> {
  const keys = [...(await metadataOf(path)).keys()];
  if (keys.some((key) => key.endsWith(".nextn_predict_layers"))) return;
  throw new Error(`${path} has no draft block; name a file that has one with --draft`);
}

async function measure(model: string, flags: Flags, results: Results<Entry>): Promise<void> {
  const { promptTokens, decodeTokens, limit, draft = "auto" } = flags;
  if (!flags.onlyWindows) await requireDraftBlock(flags.draft ?? model);
  const requests = Array.from({ length: flags.repeats }, (_, i) => {
    return { seed: i + 1, promptTokens, decodeTokens };
  });

  for (const budget of flags.budgets) {
    const { label, vramGib } = BUDGETS[budget];
    const jobWith = (drafts: string) => {
      return { model, requests, options: { ...cli.loadOptions(flags), vramGib, draft: drafts } };
    };
    const decodeWith = async (drafts: string): Promise<Timing[]> => {
      const timings: Timing[] = [];
      if (flags.onlyWindows) return timings;
      await runFresh({ module, run: timeReplies }, jobWith(drafts), limit, (timing) => {
        timings.push(timing);
        progress(`${label}, --draft ${drafts}: ${figure(timing.decodeRate)}`);
      });
      return timings;
    };
    await results.attempt(label, async () => {
      const entry = { budget, plain: await decodeWith("off"), drafted: await decodeWith(draft) };
      results.set(budget, entry);
      const job = { ...jobWith(draft), size: WINDOW_TOKENS };
      await runFresh({ module, run: timeWindows }, job, limit, (windows) => {
        results.set(budget, { ...entry, windows });
      });
    });
  }
}

function windowRow({ budget, windows }: Entry): string[][] {
  if (!windows) return [];
  const { label, windowLimit } = BUDGETS[budget];
  const [single, wide] = [windows.single, windows.wide].map(mean);
  const ratio = wide / single;
  const figures = [single, wide, ratio].map((value) => value.toFixed(2));
  return [[label, ...figures, String(windowLimit), verdict(ratio <= windowLimit)]];
}

function draftRow({ budget, plain, drafted }: Entry): string[][] {
  if (plain.length === 0) return [];
  const [without, withDrafts] = [plain, drafted].map((runs) => runs.map((run) => run.decodeRate));
  const change = mean(withDrafts) / mean(without) - 1;
  const total = (name: "offered" | "accepted"): number =>
    drafted.reduce((sum, run) => sum + run.counters.draft[name], 0);
  const row = [
    BUDGETS[budget].label,
    spread(without),
    spread(withDrafts),
    `${change > 0 ? "+" : ""}${percent(change)}`,
    verdict(change > -SLOWDOWN_LIMIT),
    `${total("accepted")} of ${total("offered")}`,
    verdict(plain.every(({ tokens }, i) => tokens.join() === drafted[i].tokens.join())),
  ];
  return [row];
}

function report(entries: Entry[]): string[] {
  const windows = ["1 token, ms", `${WINDOW_TOKENS} tokens, ms`, "Ratio", "Limit", "Holds"];
  const drafts = ["Without drafts", "With", "Change", "Holds", "Accepted", "Same tokens"];
  return [
    markdownTable(["VRAM", ...windows], entries.flatMap(windowRow)),
    markdownTable(["VRAM", ...drafts], entries.flatMap(draftRow)),
    `Rates are tokens a second. Drafts may cost ${percent(SLOWDOWN_LIMIT)} of them.`,
  ];
}

const NAMES = Object.keys(BUDGETS);

const command = cli
  .benchCommand("speculation")
  .option("--draft <file>", "the draft block, unless the model has it")
  .option("--only-windows", "time no drafts, so that any model will do")
  .option("--budgets <list>", "GiB of VRAM", cli.someOf(NAMES), NAMES)
  .option("--repeats <n>", "requests in each arm", cli.count, 3);

cli.runIfMain(import.meta.url, { command, measure, report });
