// Moraine and llama.cpp's server on the same file, with the same budget and the same requests.
// See docs/benchmarks.md.

import { writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { basename } from "node:path";
import { mean } from "../statistics.ts";
import * as cli from "./harness/command.ts";
import { figure, gib } from "./harness/format.ts";
import { runFresh } from "./harness/fresh.ts";
import { progress, type Results } from "./harness/results.ts";
import { metadataOf } from "./harness/workload.ts";
import { CELLS } from "./side-by-side/cells.ts";
import { runPeer } from "./side-by-side/peer.ts";
import { drawChart, formatTable, type Entry } from "./side-by-side/report.ts";
import { runMoraine, TRIALS, type Sample, type Trials } from "./side-by-side/trials.ts";

interface Flags extends cli.CommonFlags {
  peer?: string;
  peerFlags?: string;
  cells: string[];
  repeats: number;
  starts: number;
  chart?: string;
}

/** One engine. Cells with the same settings share one start of it. */
interface Contender {
  engine: Entry["engine"];
  settings: (cell: string) => string;
  run: (
    trials: Trials,
    onSample: (sample: Sample) => void,
  ) => Promise<Pick<Entry, "vramBytes" | "hitRate">>;
}

function moraine(model: string, flags: Flags): Contender {
  const optionsOf = (cell: string) => {
    const { vramGib, threads = flags.threads } = CELLS[cell];
    return { ...cli.loadOptions(flags), vramGib, threads };
  };
  return {
    engine: "moraine",
    settings: (cell) => JSON.stringify(optionsOf(cell)),
    run(trials, onSample) {
      const job = { model, options: optionsOf(trials.cells[0]), trials };
      return runFresh({ module: TRIALS, run: runMoraine }, job, flags.limit, onSample);
    },
  };
}

async function peer(server: string, model: string, flags: Flags): Promise<Contender> {
  const vocabularySize = ((await metadataOf(model)).get("tokenizer.ggml.tokens") as string[])
    .length;
  const settings = (cell: string): string => {
    const { peerFlags, threads = flags.threads ?? availableParallelism() } = CELLS[cell];
    return `-c ${flags.context} -t ${threads} ${peerFlags} ${flags.peerFlags ?? ""}`.trim();
  };
  return {
    engine: "peer",
    settings,
    run(trials, onSample) {
      const all = ["-m", model, ...settings(trials.cells[0]).split(/\s+/)];
      const job = { server, flags: all, vocabularySize, trials, limitSeconds: flags.limit };
      return runPeer(job, onSample);
    },
  };
}

/** The cells of each start. */
function startsOf({ settings }: Contender, { cells, starts }: Flags): string[][] {
  const shared = [...new Set(cells.map(settings))].map((each) =>
    cells.filter((cell) => settings(cell) === each),
  );
  const more = cells.includes("start") ? starts - 1 : 0;
  return [...shared, ...Array.from({ length: more }, () => ["start"])];
}

async function measure(model: string, flags: Flags, results: Results<Entry>): Promise<void> {
  const workloads = new Set(flags.cells.map((cell) => CELLS[cell].workload));
  if (workloads.size > 1) {
    throw new Error(`these cells need different files (${[...workloads].join(", ")})`);
  }
  const { repeats, promptTokens, decodeTokens } = flags;
  const origin = { run: new Date().toISOString(), model: basename(model) };
  const contenders = [moraine(model, flags)];
  if (flags.peer) contenders.push(await peer(flags.peer, model, flags));

  for (const contender of contenders) {
    const { engine, settings } = contender;
    const samples: Sample[] = [];
    const save = (cell: string, atEnd: Partial<Entry> = {}): void => {
      const own = samples.filter((sample) => sample.cell === cell);
      const hitRates = own.flatMap(({ hitRate }) => hitRate ?? []);
      const hitRate = hitRates.length > 0 ? mean(hitRates) : atEnd.hitRate;
      results.set(`${cell} ${engine}`, {
        ...origin,
        cell,
        engine,
        settings: settings(cell),
        values: own.map(({ value }) => value),
        hitRate: CELLS[cell].metric === "decode" ? hitRate : undefined,
        vramBytes: atEnd.vramBytes,
      });
    };
    for (const cells of startsOf(contender, flags)) {
      await results.attempt(`${engine} ${cells.join(", ")}`, async () => {
        const trials = { cells, repeats, promptTokens, decodeTokens, startedAt: Date.now() };
        const atEnd = await contender.run(trials, (sample) => {
          samples.push(sample);
          save(sample.cell);
          progress(`${engine} ${sample.cell}: ${figure(sample.value)}`);
        });
        for (const cell of cells) save(cell, atEnd);
        progress(`${engine} has ended; peak VRAM ${gib(atEnd.vramBytes ?? 0)} GiB`);
      });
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
  .benchCommand("side-by-side", { limit: 180 })
  .option("--peer <path>", "a llama-server; without one, Moraine runs alone")
  .option("--peer-flags <flags>", "added after each cell's own")
  .option("--cells <list>", `of ${NAMES.join(", ")}`, cli.someOf(NAMES), USUAL)
  .option("--repeats <n>", "requests in each cell", cli.count, 3)
  .option("--starts <n>", "of each engine in the start cell", cli.count, 1)
  .option("--chart <file>", "write the chart as SVG");

cli.runIfMain(import.meta.url, { command, measure, report });
