// Moraine and llama.cpp's server on the same file, with the same budget and the same requests.
// See tooling/README.md.

import { writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { basename } from "node:path";
import * as cli from "./harness/command.ts";
import { figure, gib } from "./harness/format.ts";
import { watchMemory } from "./harness/memory.ts";
import { environmentOf, PROFILES } from "./harness/profiles.ts";
import { progress, type Results } from "./harness/results.ts";
import { startMoraine, startPeer } from "./harness/servers.ts";
import { promptsFor } from "./harness/workload.ts";
import { CELLS } from "./side-by-side/cells.ts";
import { drawChart, formatTable, type Entry } from "./side-by-side/report.ts";
import { runTrials } from "./side-by-side/trials.ts";

interface Flags extends cli.CommonFlags {
  profile: string;
  peer?: string;
  peerFlags?: string;
  cells: string[];
  repeats: number;
  chart?: string;
}

/** Without fitting, the peer starts sooner. */
const PEER_FLAGS = "-ngl 99 -fa on -fit off -cram 0";

/** An engine's flags for a cell. Cells with the same ones share one start. */
function settingsOf(engine: Entry["engine"], name: string, flags: Flags): string {
  const cell = CELLS[name];
  const threads = cell.threads ?? flags.threads ?? PROFILES[flags.profile].threads;
  if (engine === "moraine") {
    const context = Math.max(flags.context, ...flags.cells.map((each) => CELLS[each].context ?? 0));
    const budget = cell.vramGib ? ["--vram-gib", cell.vramGib] : [];
    return [...cli.serveFlags({ ...flags, threads, context }), ...budget].join(" ");
  }
  const sizes = `-c ${cell.context ?? flags.context} -t ${threads ?? availableParallelism()}`;
  return `${PEER_FLAGS} ${sizes} ${cell.peerFlags} ${flags.peerFlags ?? ""}`.trim();
}

async function measure(model: string, flags: Flags, results: Results<Entry>): Promise<void> {
  const workloads = new Set(flags.cells.map((cell) => CELLS[cell].workload));
  if (workloads.size > 1) {
    throw new Error(`these cells need different files (${[...workloads].join(", ")})`);
  }
  const { profile, peer } = flags;
  const origin = { run: new Date().toISOString(), model: basename(model), profile };
  const prompt = await promptsFor(model);

  async function runStart(engine: Entry["engine"], settings: string, cells: string[]) {
    const launch = { env: await environmentOf(PROFILES[profile], engine), limit: flags.limit };
    const [words, startedAt] = [settings.split(/\s+/), performance.now()];
    await using server = await (engine === "peer"
      ? startPeer(peer!, ["-m", model, ...words], launch)
      : startMoraine([model, ...words], launch));
    const values = new Map<string, number[]>();
    const save = (cell: string, vramBytes?: number): void => {
      const entry = { ...origin, cell, engine, settings, values: values.get(cell)!, vramBytes };
      results.set(`${profile} ${cell} ${engine}`, entry);
    };
    const stopWatching = watchMemory(server.child.pid);
    try {
      const trials = { ...flags, url: server.url, cells, prompt, startedAt };
      for await (const { cell, value } of runTrials(trials)) {
        values.set(cell, [...(values.get(cell) ?? []), value]);
        save(cell);
        progress(`${engine} ${cell}: ${figure(value)}`);
      }
    } finally {
      const { vramBytes } = await stopWatching();
      for (const cell of values.keys()) save(cell, vramBytes);
      progress(`${engine} has ended; peak VRAM ${gib(vramBytes)} GiB`);
    }
  }

  for (const engine of peer ? (["moraine", "peer"] as const) : (["moraine"] as const)) {
    const settingsFor = (cell: string) => settingsOf(engine, cell, flags);
    for (const settings of new Set(flags.cells.map(settingsFor))) {
      const cells = flags.cells.filter((cell) => settingsFor(cell) === settings);
      const step = `${profile} ${engine} ${cells.join(", ")}`;
      await results.attempt(step, () => runStart(engine, settings, cells));
    }
  }
}

function report(entries: Entry[], { chart }: Flags): string[] {
  if (chart) writeFileSync(chart, drawChart(entries));
  return formatTable(entries);
}

const NAMES = Object.keys(CELLS);
const USUAL = NAMES.filter((cell) => CELLS[cell].workload === "q2_0");

const command = cli
  .benchCommand("side-by-side", { limit: 300 })
  .addOption(cli.profileOption("h100"))
  .option("--peer <path>", "a llama-server; without one, Moraine runs alone")
  .option("--peer-flags <flags>", "added after each cell's own")
  .option("--cells <list>", `of ${NAMES.join(", ")}`, cli.someOf(NAMES), USUAL)
  .option("--repeats <n>", "requests in each cell", cli.count, 3)
  .option("--chart <file>", "write the chart as SVG");

cli.runIfMain(import.meta.url, { command, measure, report });
