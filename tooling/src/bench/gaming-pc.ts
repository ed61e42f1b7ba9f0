// Long conversations on a machine whose RAM cannot hold the experts, from a cold disk. Its method is
// in tooling/README.md.

import { execFile } from "node:child_process";
import { basename } from "node:path";
import { promisify } from "node:util";
import { complete, watchHealth } from "./harness/client.ts";
import * as cli from "./harness/command.ts";
import { figure, gib, markdownTable, spread, verdict } from "./harness/format.ts";
import { CACHED_BYTES, watchMemory } from "./harness/memory.ts";
import { environmentOf, PROFILES } from "./harness/profiles.ts";
import { progress, type Results } from "./harness/results.ts";
import { startMoraine } from "./harness/servers.ts";
import { promptsFor } from "./harness/workload.ts";

interface Flags extends cli.CommonFlags {
  profile: string;
  conversations: number;
  serve: string;
  warm?: boolean;
}

interface Entry {
  model: string;
  settings: string;
  promptRates: number[];
  decodeRates: number[];
  texts: string[];
  slowestHealth: number;
  /** The most of the process's memory and the file's cached pages together. */
  ramBytes: number;
  vramBytes: number;
}

async function dropPages(file: string): Promise<void> {
  const run = promisify(execFile);
  await run("sh", ["-c", 'sync "$0" && dd if="$0" iflag=nocache count=0', file]);
  await run("fincore", [...CACHED_BYTES, file]).catch((cause: unknown) => {
    throw new Error("counting the file's cached pages needs util-linux's fincore", { cause });
  });
}

async function converse(model: string, flags: Flags): Promise<Entry> {
  const { promptTokens, decodeTokens } = flags;
  const profile = PROFILES[flags.profile];
  const prompt = await promptsFor(model);
  const launch = { env: await environmentOf(profile, "moraine"), limit: flags.limit };
  const threads = flags.threads ?? profile.threads;
  const words = [...cli.serveFlags({ ...flags, threads }), ...flags.serve.split(/\s+/)];
  if (!flags.warm) await dropPages(model);
  let stopWatching!: ReturnType<typeof watchMemory>;
  const onSpawn = (pid?: number) =>
    (stopWatching = watchMemory(pid, flags.warm ? undefined : model));
  await using server = await startMoraine([model, ...words], { ...launch, onSpawn }).catch(
    async (error: unknown) => (await stopWatching(), Promise.reject(error)),
  );
  progress("loaded");
  const stopAsking = await watchHealth(server.url);
  const replies = [];
  try {
    for (let seed = 1; seed <= flags.conversations; seed++) {
      const reply = await complete(server.url, prompt(promptTokens, seed), decodeTokens, seed);
      progress(`prompt ${figure(promptTokens / reply.first)}, decode ${figure(reply.decodeRate)}`);
      replies.push(reply);
    }
  } catch (error) {
    await Promise.all([stopAsking(), stopWatching()]);
    throw error;
  }
  return {
    model: basename(model),
    settings: flags.serve,
    promptRates: replies.map(({ first }) => promptTokens / first),
    decodeRates: replies.map(({ decodeRate }) => decodeRate),
    texts: replies.map(({ text }) => text),
    slowestHealth: (await stopAsking()).reduce((a, b) => Math.max(a, b)),
    ...(await stopWatching()),
  };
}

async function measure(model: string, flags: Flags, results: Results<Entry>): Promise<void> {
  const name = `${basename(model)} ${flags.serve}`;
  await results.attempt(name, async () => results.set(name, await converse(model, flags)));
}

function report(entries: Entry[]): string[] {
  const keysOf = ({ settings }: Entry) => /--kv \w+/.exec(settings)?.[0];
  const rows = entries.map((entry) => {
    const likes = entries.filter(
      (other) => other !== entry && other.model === entry.model && keysOf(other) === keysOf(entry),
    );
    const agrees = ({ texts }: Entry) =>
      texts.every((text, i) => text === (entry.texts[i] ?? text));
    return [
      entry.model,
      `\`${entry.settings}\``,
      String(entry.texts.length),
      spread(entry.promptRates),
      spread(entry.decodeRates),
      gib(entry.ramBytes),
      gib(entry.vramBytes),
      figure(entry.slowestHealth),
      likes.length > 0 ? verdict(likes.every(agrees)) : "",
    ];
  });
  const header = ["Model", "Flags", "Conversations", "Prompt", "Decode", "RAM, GiB", "VRAM, GiB"];
  return [markdownTable([...header, "Slowest /health, ms", "Same tokens"], rows, 2)];
}

const command = cli
  .benchCommand("gaming-pc", { context: 131_072, promptTokens: 30_000, limit: 400 })
  .addOption(cli.profileOption("48sm"))
  .option("--conversations <n>", "one after another", cli.count, 8)
  .option("--serve <flags>", "the server's budgets", "--ram-gib 27 --vram-gib 10.6")
  .option("--warm", "leave the file's cached pages, and do not count them");

cli.runIfMain(import.meta.url, { command, measure, report });
