// The `moraine-replay` command: a trace's hits and copies under each policy, as a table.

import { readFileSync } from "node:fs";
import { Command } from "commander";
import { decodeTrace } from "./format.ts";
import { replayTrace, type ReplayOptions } from "./replay.ts";

function table(results: ReturnType<typeof replayTrace>): string {
  const rows = Object.entries(results).map(([policy, { hits, misses, copies }]) => {
    const rate = `${((100 * hits) / (hits + misses)).toFixed(1)}%`;
    return [policy, rate, String(hits), String(misses), String(copies)];
  });
  return [["policy", "hit rate", "hits", "misses", "copies"], ...rows]
    .map(([name, ...cells]) => name.padEnd(8) + cells.map((cell) => cell.padStart(10)).join(""))
    .join("\n");
}

new Command("moraine-replay")
  .description("Replay a routing trace against Moraine's policy, LRU and the offline optimum")
  .argument("<trace>", "a file of routing records")
  .requiredOption("--slots <n>", "blocks that the cache holds", Number)
  .option("--window-tokens <n>", "tokens in a window", Number, 1)
  .option("--fetch-share <fraction>", "misses that the reader copies into spares", Number, 0.5)
  .action((path: string, options: ReplayOptions, command: Command) => {
    try {
      console.log(table(replayTrace(decodeTrace(readFileSync(path)), options)));
    } catch (error) {
      command.error(`error: ${error instanceof Error ? error.message : String(error)}`);
    }
  })
  .parse();
