// Loads `moraine serve` with mixed requests from many clients, and cuts a third of them off.
// Fails if one hangs or gets a wrong text, if memory grows, or if /health is slow.

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import { median } from "../statistics.ts";
import { filler, seeded } from "./filler.ts";
import { watchHealth } from "./harness/client.ts";
import { startMoraine } from "./harness/servers.ts";
import { SoakRequests, type Probe } from "./soak-requests.ts";

const HANG_MILLISECONDS = 120_000;
const HEALTH_LIMIT_MILLISECONDS = 100;
const GROWTH_LIMIT_MIB = 64;
/** One request in this many has a long prompt. */
const LONG_EVERY = 200;

const program = new Command("soak")
  .argument("[serve arguments...]", "the model and flags for `moraine serve` (default: the demo)")
  .option("--requests <n>", "how many to send", Number, 2000)
  .option("--clients <n>", "how many at once", Number, 16)
  .option("--long-tokens <n>", "the long prompts, if the context has room", Number, 16_000)
  .option("--seed <text>", "picks the requests and the cuts", "1")
  .allowUnknownOption()
  .parse();
const flags = program.opts<{
  requests: number;
  clients: number;
  longTokens: number;
  seed: string;
}>();

await using server = await startMoraine(program.args);
const get = (path: string): Promise<Response> => fetch(server.url + path);

async function metric(name: string): Promise<number> {
  const text = await (await get("/metrics")).text();
  return Number(new RegExp(`^moraine_${name} (.*)$`, "m").exec(text)?.[1]);
}

/** Saved conversations may grow up to their budget; nothing else should. */
async function otherMemoryMib(): Promise<number> {
  return ((await metric("resident_memory_bytes")) - (await metric("prompt_cache_bytes"))) / 2 ** 20;
}

async function longPromptWords(): Promise<number> {
  const { data } = (await (await get("/v1/models")).json()) as {
    data: { context_length: number }[];
  };
  const body = JSON.stringify({ messages: [{ role: "user", content: filler("sample", 1000) }] });
  const counted = await fetch(`${server.url}/v1/messages/count_tokens`, { method: "POST", body });
  const { input_tokens } = (await counted.json()) as { input_tokens: number };
  const tokens = Math.min(flags.longTokens, 0.9 * data[0].context_length - 150);
  return Math.floor((1000 * tokens) / input_tokens);
}

const requests = new SoakRequests(server.url);
await requests.calibrate();
const longWords = await longPromptWords();

const faults: string[] = [];
const counts = { started: 0, answered: 0, cut: 0 };
const latencies = [100];
const memory: number[] = [];

/** A cut falls at a random time, which is mostly in the queue, or at the reply's first text. */
async function send(id: number, probe: Probe, random: () => number): Promise<void> {
  const controller = new AbortController();
  const cut = (): void => controller.abort("cut");
  const mode = random() >= 1 / 3 ? "never" : random() < 0.6 ? "timed" : "at text";
  const timers = [setTimeout(() => controller.abort("hung"), HANG_MILLISECONDS)];
  if (mode === "timed") timers.push(setTimeout(cut, random() * median(latencies.slice(-20))));
  const started = performance.now();
  let text = "";
  try {
    // A client library does not always settle after an abort, and that is not the server's hang.
    const ended = once(controller.signal, "abort");
    const sent = probe.send(controller.signal, (piece) => {
      text += piece;
      if (text && mode === "at text") cut();
    });
    await Promise.race([sent, ended]);
  } catch (error) {
    if (!controller.signal.aborted) faults.push(`request ${id} failed: ${String(error)}`);
  }
  timers.forEach(clearTimeout);

  const { aborted, reason } = controller.signal;
  if (reason === "hung") faults.push(`request ${id} hung`);
  if (aborted ? !probe.expected.startsWith(text) : text !== probe.expected) {
    faults.push(`request ${id} got ${JSON.stringify(text)} for ${JSON.stringify(probe.expected)}`);
  }
  counts[aborted ? "cut" : "answered"]++;
  if (!aborted) latencies.push(performance.now() - started);
}

async function client(): Promise<void> {
  while (counts.started < flags.requests) {
    const id = counts.started++;
    const random = seeded(`${flags.seed} ${id}`);
    const long = id % LONG_EVERY === 20;
    const words = long ? longWords : 1 + Math.floor(random() * 12);
    await send(
      id,
      !long && random() < 0.4 ? requests.free(random) : requests.marked(id, words, random),
      random,
    );
    if (id % 10 === 0) memory.push(await otherMemoryMib());
    if (id % 200 === 0) console.error(`request ${id}, at ${process.uptime().toFixed(0)} s`);
  }
}

const stopWatching = await watchHealth(server.url);
const began = performance.now();
await Promise.all(Array.from({ length: flags.clients }, client));
const seconds = (performance.now() - began) / 1000;

const healthTimes = await stopWatching();
await sleep(1000);
if ((await metric("requests_running")) !== 0) faults.push("a request still runs with no client");

// The first half warms the heap and fills the prompt cache.
const quarter = Math.floor(memory.length / 4);
const [middle, end] = [memory.slice(quarter, 2 * quarter), memory.slice(-quarter)].map(median);
if (end - middle > GROWTH_LIMIT_MIB) faults.push(`memory grew by ${(end - middle).toFixed(0)} MiB`);

const slowest = healthTimes.reduce((a, b) => Math.max(a, b));
if (slowest > HEALTH_LIMIT_MILLISECONDS) faults.push(`/health once took ${slowest.toFixed(0)} ms`);

const figures = {
  seconds,
  answered: counts.answered,
  cut: counts.cut,
  healthChecks: healthTimes.length,
  healthMedianMilliseconds: median(healthTimes),
  healthSlowestMilliseconds: slowest,
  healthOverLimit: healthTimes.filter((time) => time > HEALTH_LIMIT_MILLISECONDS).length,
  secondQuarterMib: middle,
  lastQuarterMib: end,
  faults: faults.length,
};
for (const [name, value] of Object.entries(figures)) console.log(name, Number(value?.toFixed(1)));
for (const fault of faults.slice(0, 20)) console.error(`fault: ${fault}`);
process.exitCode = faults.length > 0 ? 1 : 0;
