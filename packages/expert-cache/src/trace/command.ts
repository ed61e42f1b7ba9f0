// The `moraine-replay` command: a trace's hits, copies and waiting under each policy, as a table.

import { readFileSync } from "node:fs";
import { Command } from "commander";
import { decodeTrace } from "./format.ts";
import { DEFAULT_COSTS, type MissCosts } from "./reader.ts";
import { replayTrace } from "./replay.ts";

interface Flags extends MissCosts {
  slots: number;
  windowTokens: number;
}

function table(results: ReturnType<typeof replayTrace>): string {
  const rows = Object.entries(results).map(([policy, { hitRate, copies, wait }]) => [
    policy,
    `${(100 * hitRate).toFixed(1)}%`,
    copies.toFixed(1),
    wait.toFixed(0),
  ]);
  return [["policy", "hits", "copies/token", "wait, µs/token"], ...rows]
    .map(([name, ...cells]) => name.padEnd(8) + cells.map((cell) => cell.padStart(16)).join(""))
    .join("\n");
}

new Command("moraine-replay")
  .description("Replay a routing trace against Moraine's policy, LRU and the offline optimum")
  .argument("<trace>", "a file of routing records")
  .requiredOption("--slots <n>", "blocks that the cache holds", Number)
  .option("--window-tokens <n>", "tokens in a window", Number, 1)
  .option("--fetch <µs>", "the cost of fetching a miss", Number, DEFAULT_COSTS.fetch)
  .option("--compute <µs>", "the cost of a miss on the CPU", Number, DEFAULT_COSTS.compute)
  .option("--hand-off <µs>", "the cost of using the CPU in a layer", Number, DEFAULT_COSTS.handOff)
  .action((path: string, { slots, windowTokens, ...costs }: Flags, command: Command) => {
    try {
      const records = decodeTrace(readFileSync(path));
      console.log(table(replayTrace(records, { slots, windowTokens, costs })));
    } catch (error) {
      command.error(`error: ${error instanceof Error ? error.message : String(error)}`);
    }
  })
  .parse();
