// Times streamed completions by the client's clock, so that every server is timed alike.

import { fork } from "node:child_process";
import { on } from "node:events";
import OpenAI from "openai";
import { SAMPLING } from "./workload.ts";

export interface Timed {
  /** Seconds from the request to its first token, and to its end. */
  first: number;
  end: number;
  /** Tokens a second, after the first. */
  decodeRate: number;
  text: string;
  cachedTokens: number;
}

export async function complete(url: string, prompt: number[], tokens: number, seed: number) {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "none", maxRetries: 0 });
  const { temperature, topK, topP, minP } = SAMPLING;
  const extras = { top_k: topK, min_p: minP, ignore_eos: true };
  const started = performance.now();
  const elapsed = (): number => (performance.now() - started) / 1000;
  const stream = await client.completions.create({
    model: "any",
    prompt,
    max_tokens: tokens,
    seed,
    temperature,
    top_p: topP,
    stream: true,
    stream_options: { include_usage: true },
    ...extras,
  });
  let [first, text] = [0, ""];
  let usage: OpenAI.CompletionUsage | undefined;
  for await (const chunk of stream) {
    text += chunk.choices[0]?.text ?? "";
    if (text) first ||= elapsed();
    usage = chunk.usage ?? usage;
  }
  const end = elapsed();
  if (usage?.completion_tokens !== tokens) {
    throw new Error(`it wrote ${usage?.completion_tokens} of ${tokens} tokens`);
  }
  const cachedTokens = usage.prompt_tokens_details?.cached_tokens ?? 0;
  first ||= end;
  return { first, end, decodeRate: (tokens - 1) / (end - first), text, cachedTokens } as Timed;
}

/** Starts to ask /health from another process. The result stops that, and gives each check's time. */
export async function watchHealth(url: string): Promise<() => Promise<number[]>> {
  const watcher = fork(new URL("../health-watch.ts", import.meta.url), [url]);
  const messages = on(watcher, "message", { close: ["disconnect"] });
  await messages.next();
  return async () => {
    if (watcher.connected) watcher.send("stop");
    const [milliseconds = [Infinity]] = ((await messages.next()).value ?? []) as [number[]?];
    watcher.kill();
    return milliseconds;
  };
}
