// What the server adds to the engine: the decode rate through HTTP against the library's, and the
// time to the first token of a follow-up in a long conversation.

import { fork } from "node:child_process";
import { once } from "node:events";
import { DEMO_MODEL, loadModel, type LoadOptions } from "@moraine/engine";
import { serve } from "@moraine/server";
import { Command } from "commander";
import { median } from "../statistics.ts";
import { filler } from "./filler.ts";
import { count, jsonOptions, positive } from "./harness/command.ts";
import type { StreamOrder, StreamTiming } from "./stream-client.ts";

type Turn = { role: "user" | "assistant"; content: string };

interface Flags {
  vramGib?: number;
  options: LoadOptions;
  decodeTokens: number;
  conversationTokens: number;
  followUpTokens: number;
  repeat: number;
}

const program = new Command("server")
  .argument("[model]", "a GGUF file", DEMO_MODEL)
  .option("--vram-gib <n>", "the budget", positive)
  .addOption(jsonOptions())
  .option("--decode-tokens <n>", "tokens of each timed reply", count, 384)
  .option("--conversation-tokens <n>", "the long conversation; 0 leaves it out", Number, 16_000)
  .option("--follow-up-tokens <n>", "each new message in it", count, 50)
  .option("--repeat <n>", "runs of each measurement", count, 5)
  .parse();
const [model] = program.processedArgs as [string];
const flags = program.opts<Flags>();

await using engine = await loadModel(model, { vramGib: flags.vramGib, ...flags.options });
await using server = await serve(engine, { port: 0 });
const client = fork(new URL("stream-client.ts", import.meta.url));
client.on("exit", (code) => code && process.exit(code));

async function overHttp(messages: Turn[], maxTokens: number): Promise<StreamTiming> {
  const body = { messages, max_tokens: maxTokens, seed: 1, ignore_eos: true };
  client.send({
    url: server.url,
    body: { ...body, reasoning_effort: "none" },
  } satisfies StreamOrder);
  const [timing] = await once(client, "message");
  return timing as StreamTiming;
}

async function inLibrary(
  messages: Turn[],
  maxTokens: number,
): Promise<Pick<StreamTiming, "endSeconds" | "content">> {
  const started = performance.now();
  const request = { messages, maxTokens, seed: 1, ignoreEos: true, thinking: false };
  const { content } = await (await engine.chat(request)).reply();
  return { endSeconds: (performance.now() - started) / 1000, content };
}

async function userTurn(seed: string, tokens: number): Promise<Turn> {
  const text = await engine.tokenize(filler(seed, tokens));
  return { role: "user", content: engine.detokenize(text.slice(0, tokens)) };
}

/**
 * Both ways generate the same tokens in turn, after a run of each that warms the caches. A run is
 * timed from its request, so HTTP pays for its round trip too.
 */
async function compareDecoding(): Promise<object> {
  const messages = [await userTurn("decode", 16)];
  const runs = { library: [] as number[], http: [] as number[] };
  const texts = new Set<string>();
  for (let run = 0; run <= flags.repeat; run++) {
    for (const way of ["library", "http"] as const) {
      const timing = await (way === "http" ? overHttp : inLibrary)(messages, flags.decodeTokens);
      if (run === 0) continue;
      runs[way].push(flags.decodeTokens / timing.endSeconds);
      texts.add(timing.content);
    }
  }
  const [library, http] = [runs.library, runs.http].map(median);
  return { library, http, ratio: http / library, sameText: texts.size === 1, runs };
}

/** With a side request between turns, each follow-up has to restore its state from RAM. */
async function timeFollowUps(): Promise<object> {
  const messages: Turn[] = [];
  const say = async (turn: Turn) => {
    messages.push(turn);
    const { firstSeconds, content, usage } = await overHttp(messages, 16);
    messages.push({ role: "assistant", content });
    const cached = usage.prompt_tokens_details?.cached_tokens ?? 0;
    return {
      firstSeconds,
      promptTokens: usage.prompt_tokens,
      readTokens: usage.prompt_tokens - cached,
    };
  };
  const cold = await say(await userTurn("conversation", flags.conversationTokens));
  const runs = { direct: [] as (typeof cold)[], afterSideRequest: [] as (typeof cold)[] };
  for (let run = 0; run < flags.repeat; run++) {
    runs.direct.push(await say(await userTurn(`direct ${run}`, flags.followUpTokens)));
    await overHttp([await userTurn(`side ${run}`, 16)], 8);
    runs.afterSideRequest.push(await say(await userTurn(`after ${run}`, flags.followUpTokens)));
  }
  const [directSeconds, afterSideRequestSeconds] = Object.values(runs).map((list) =>
    median(list.map((run) => run.firstSeconds)),
  );
  return { directSeconds, afterSideRequestSeconds, cold, runs };
}

const rounded = (_: string, value: unknown): unknown =>
  typeof value === "number" ? Number(value.toFixed(3)) : value;
const report = (result: object): void => console.log(JSON.stringify(result, rounded));

report({ model: engine.name, device: engine.plan.device, slots: engine.plan.slots });
report({ decodeTokensPerSecond: await compareDecoding() });
if (flags.conversationTokens > 0) report({ followUp: await timeFollowUps() });
client.disconnect();
