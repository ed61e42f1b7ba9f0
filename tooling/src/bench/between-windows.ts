// Times the expert cache's work between decode windows, which a GPU waits for, and beside them.
// It replays a routing trace over tiny blocks on the host device. See tooling/README.md.

import { readFileSync } from "node:fs";
import { openHostDevice } from "@moraine/cuda-runtime";
import { decodeTrace, openExpertCache, type ExpertCache } from "@moraine/expert-cache";
import { Command } from "commander";
import { type TraceWindow, windowsOf } from "../../../packages/expert-cache/src/trace/windows.ts";
import { median } from "../statistics.ts";
import { count } from "./harness/command.ts";
import { figure, markdownTable } from "./harness/format.ts";

const BLOCK_BYTES = 16;

function timed<T>(times: number[], work: () => T): T {
  const started = performance.now();
  const result = work();
  times.push(1000 * (performance.now() - started));
  return result;
}

/** The reader fetches half of each layer's misses. Returns a row of the table. */
async function replay(cache: ExpertCache, tokens: readonly TraceWindow[]): Promise<string[]> {
  const [begin, end, prepare, maintain]: number[][] = [[], [], [], []];
  const isMissed = (block: number): boolean => cache.locate(block).tier !== "device";
  for (const { used, layers } of tokens) {
    const window = timed(begin, () => cache.begin());
    timed(maintain, () => cache.maintain());
    const wanted = layers.flatMap((blocks) =>
      blocks.filter(isMissed).filter((_, i) => i % 2 === 0),
    );
    const fetched = [Int32Array.from(wanted.slice(0, window.spares[0].length))];
    const report = { used: Int32Array.from(used), tokens: 1, fetched };
    await new Promise(setImmediate);
    timed(end, () => window.end(report));
    timed(prepare, () => cache.prepare());
  }
  const perToken = [cache.counters.misses, cache.counters.exchanges].map((n) => n / tokens.length);
  return [...perToken, ...[begin, end, prepare, maintain].map(median)].map(figure);
}

async function measure(path: string, { slots }: { slots: number }): Promise<void> {
  const { windows, blocks } = windowsOf(decodeTrace(readFileSync(path)), 1);
  const device = openHostDevice();
  const pieces = [{ offset: 0, source: await device.allocateHost(BLOCK_BYTES) }];
  const source = { sizes: new Int32Array(blocks).fill(BLOCK_BYTES), pieces: () => pieces };
  const rows = [];
  for (const mode of ["mirror", "resident"] as const) {
    const cache = await openExpertCache({ device, source, slots, mode });
    rows.push([mode, ...(await replay(cache, windows))]);
    await cache.close();
  }
  await device.close();
  const header = [
    "Mode",
    "Misses",
    "Exchanges",
    ...["begin", "end", "prepare", "maintain"].map((call) => `\`${call}\`, µs`),
  ];
  console.log(markdownTable(header, rows));
}

await new Command("between-windows")
  .argument("<trace>", "a file of routing records")
  .option("--slots <n>", "blocks that the cache holds", count, 6100)
  .action(measure)
  .parseAsync();
