// What many conversations cost each other: sharing windows, passing a long prompt, and coming back
// from RAM or from disk. Its method is in tooling/README.md.

import { setTimeout as sleep } from "node:timers/promises";
import { temporaryFolder } from "../temporary.ts";
import { complete } from "./harness/client.ts";
import * as cli from "./harness/command.ts";
import { markdownTable, spread } from "./harness/format.ts";
import { progress, type Results } from "./harness/results.ts";
import { startMoraine } from "./harness/servers.ts";
import { promptsFor } from "./harness/workload.ts";
import { timeClients } from "./side-by-side/trials.ts";

interface Flags extends cli.CommonFlags {
  parts: string[];
  longTokens: number;
}

interface Entry {
  label: string;
  values: number[];
}

const SHORT = { reads: 64, writes: 8, pauseMilliseconds: 700 };
const FOLLOW_UP_TOKENS = 50;
const BUDGET = ["--vram-gib", "12"];

async function measure(model: string, flags: Flags, results: Results<Entry>): Promise<void> {
  const prompt = await promptsFor(model);
  const start = (more: string[], context = flags.context) =>
    startMoraine([model, ...cli.serveFlags({ ...flags, context }), ...more], flags);
  const note = (label: string, values: number[]): void => {
    results.set(label, { label, values });
    progress(`${label}: ${spread(values)}`);
  };

  async function allInVram(): Promise<void> {
    await using server = await start([], 8192);
    const rates = async (count: number) => {
      const values = [];
      for (let run = 0; run < 3; run++) {
        values.push((await timeClients({ ...server, prompt }, 10 * count + run, count)).rate);
      }
      return values.slice(1);
    };
    note("All in VRAM, one client, tokens/s", await rates(1));
    note("All in VRAM, 8 clients, tokens/s", await rates(8));
  }

  async function decodeAt(url: string, context: number): Promise<void> {
    const rates = [];
    for (let seed = 0; seed < 4; seed++) {
      const reply = await complete(url, prompt(flags.promptTokens, seed), flags.decodeTokens, seed);
      rates.push(reply.decodeRate);
    }
    note(`Decode with --context ${context}, tokens/s`, rates.slice(1));
  }

  async function shortContext(): Promise<void> {
    await using server = await start(BUDGET, 8192);
    await decodeAt(server.url, 8192);
  }

  async function longConversation(): Promise<void> {
    await using folder = await temporaryFolder("conversations");
    const saving = [...BUDGET, "--prompt-cache-dir", folder.path];
    let history = prompt(flags.longTokens, 100);
    const followUp = async (url: string, label: string) => {
      history = [...history, ...prompt(FOLLOW_UP_TOKENS, history.length)];
      const { first, cachedTokens } = await complete(url, history, 2, 1);
      note(`First token of a follow-up ${label}, s`, [first]);
      note(`Tokens read for it ${label}`, [history.length - cachedTokens]);
    };
    {
      await using server = await start(saving);
      const { url } = server;
      await decodeAt(url, flags.context);
      const reading = complete(url, history, 2, 1);
      const waits = [];
      while (!(await Promise.race([reading, sleep(SHORT.pauseMilliseconds)]))) {
        waits.push(
          (await complete(url, prompt(SHORT.reads, 200 + waits.length), SHORT.writes, 1)).first,
        );
      }
      note("First token of a short request during the long prompt, s", waits.length ? waits : [0]);
      await followUp(url, "on the device");
      // Two conversations do not fit in the context together, so the long one moves to RAM.
      await complete(url, prompt(flags.context - flags.longTokens + 256, 300), 1, 1);
      await followUp(url, "from RAM");
      await server.stop();
    }
    await using server = await start(saving);
    await followUp(server.url, "from disk, after a restart");
  }

  const parts = { vram: allInVram, context: shortContext, long: longConversation };
  for (const [name, part] of Object.entries(parts)) {
    if (flags.parts.includes(name)) await results.attempt(name, part);
  }
}

const report = (entries: Entry[]): string[] => [
  markdownTable(
    ["Case", "Measured"],
    entries.map(({ label, values }) => [label, spread(values)]),
  ),
];

const PARTS = ["vram", "context", "long"];
const command = cli
  .benchCommand("conversations", { context: 131_072, limit: 200 })
  .option("--parts <list>", `of ${PARTS.join(", ")}`, cli.someOf(PARTS), PARTS)
  .option("--long-tokens <n>", "of the long conversation", cli.count, 120_000);

cli.runIfMain(import.meta.url, { command, measure, report });
