// The workload with the full n-gram table on disk, cold and warm, against the small table.
// See tooling/README.md.

import { execFileSync } from "node:child_process";
import { mean } from "../statistics.ts";
import * as cli from "./harness/command.ts";
import { markdownTable, percent, spread, verdict } from "./harness/format.ts";
import { runFresh } from "./harness/fresh.ts";
import { progress, type Results } from "./harness/results.ts";
import { loadForTiming, timeRequest, WARM_UP, type Timing } from "./harness/workload.ts";

const PASSES = ["cold", "warm"] as const;

interface Flags extends cli.CommonFlags {
  vramGib: number;
  repeats: number;
  tableShard?: string;
}

interface Pass {
  pass: (typeof PASSES)[number];
  runs: Pick<Timing, "promptRate" | "decodeRate" | "hitRate">[];
}

type Entry = Pass & { table: "small" | "full" };

/** The warm pass repeats the requests of the cold one, so it finds their rows in the page cache. */
export async function* runPasses(job: { model: string; flags: Flags }): AsyncGenerator<Pass> {
  const { vramGib, repeats, promptTokens, decodeTokens } = job.flags;
  const engine = await loadForTiming(job.model, { ...cli.loadOptions(job.flags), vramGib });
  await timeRequest(engine, WARM_UP);
  for (const pass of PASSES) {
    const runs: Pass["runs"] = [];
    for (let seed = 1; seed <= repeats; seed++) {
      const timing = await timeRequest(engine, { seed, promptTokens, decodeTokens });
      const { promptRate, decodeRate, hitRate } = timing;
      runs.push({ promptRate, decodeRate, hitRate });
      yield { pass, runs };
    }
  }
}

function dropFromPageCache(path: string): void {
  execFileSync("sync", [path]); // dirty pages would stay
  execFileSync("dd", [`if=${path}`, "iflag=nocache", "count=0", "status=none"]);
}

function rowOf({ table, pass, runs }: Entry): string[] {
  return [
    `${table}, ${table === "full" ? pass : { cold: "first pass", warm: "second pass" }[pass]}`,
    spread(runs.map((run) => run.promptRate)),
    spread(runs.map((run) => run.decodeRate)),
    percent(mean(runs.map((run) => run.hitRate ?? 0))),
  ];
}

async function measure(model: string, flags: Flags, results: Results<Entry>): Promise<void> {
  const table = flags.tableShard ? "full" : "small";
  await results.attempt(`${table} table`, () => {
    if (flags.tableShard) dropFromPageCache(flags.tableShard);
    const task = { module: import.meta.url, run: runPasses };
    return runFresh(task, { model, flags }, flags.limit, (pass) => {
      results.set(`${table} ${pass.pass}`, { table, ...pass });
      const [name, prompt, decode] = rowOf({ table, ...pass });
      progress(`${name}: prompt ${prompt}, decode ${decode}`);
    });
  });
}

function report(entries: Entry[]): string[] {
  const header = ["Table", "Prompt, tokens/s", "Decode, tokens/s", "Hits"];
  const shares = PASSES.flatMap((pass) => {
    const [small, full] = ["small", "full"].map((table) =>
      entries.find((entry) => entry.table === table && entry.pass === pass),
    );
    if (!small || !full) return [];
    const [prompt, decode] = (["promptRate", "decodeRate"] as const).map(
      (rate) => mean(full.runs.map((run) => run[rate])) / mean(small.runs.map((run) => run[rate])),
    );
    const kept = `${percent(prompt)} of the prompt rate and ${percent(decode)} of the decode rate`;
    const target = ` Within 5%: ${verdict(Math.min(prompt, decode) >= 0.95)}.`;
    return `When ${pass}, the full table keeps ${kept}.${pass === "warm" ? target : ""}`;
  });
  return [markdownTable(header, entries.map(rowOf)), ...shares];
}

const command = cli
  .benchCommand("ngram-table")
  .option("--table-shard <file>", "the full table's shard; without it, the table is the small one")
  .option("--vram-gib <n>", "the budget", cli.positive, 12)
  .option("--repeats <n>", "requests in each pass", cli.count, 2);

cli.runIfMain(import.meta.url, { command, measure, report });
