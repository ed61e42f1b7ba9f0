// One start of llama.cpp's server on a free loopback port, and the trials against it.

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { watchMemory } from "../harness/memory.ts";
import { randomPrompt, SAMPLING, type Request } from "../harness/workload.ts";
import { runTrials, type Rates, type Sample, type Trials } from "./trials.ts";

export interface PeerJob {
  server: string;
  flags: readonly string[];
  vocabularySize: number;
  trials: Trials;
  limitSeconds: number;
}

interface Timings {
  prompt_n: number;
  prompt_per_second: number;
  predicted_n: number;
  predicted_per_second: number;
}

/**
 * For every cell. Without checkpoints (-ctxcp) it reads a prompt in whole batches, and without
 * fitting it starts sooner. At verbosity 4 it logs its hit rate.
 */
const COMMON_FLAGS = "-np 1 -ngl 99 -fa on -fit off -ctxcp 0 -cram 0 -lv 4".split(" ");
const HIT_RATE = /moe_cache: ubatch <= .*hit rate = ([\d.]+)%/;
/** Logged once the model is loaded. */
const LISTENING = /listening on (http:\/\/127\.0\.0\.1:\d+)/;
const SECONDS_TO_STOP = 10;

async function complete(url: string, request: Request, vocabularySize: number): Promise<Rates> {
  const response = await fetch(`${url}/completion`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({
      prompt: randomPrompt(request, vocabularySize),
      n_predict: request.decodeTokens,
      seed: request.seed,
      temperature: SAMPLING.temperature,
      top_k: SAMPLING.topK,
      top_p: SAMPLING.topP,
      min_p: SAMPLING.minP,
      ignore_eos: true,
      cache_prompt: false,
    }),
  });
  if (!response.ok) throw new Error(`status ${response.status}: ${await response.text()}`);
  const { timings } = (await response.json()) as { timings: Timings };
  if (timings.prompt_n < request.promptTokens || timings.predicted_n < request.decodeTokens) {
    throw new Error(`it read ${timings.prompt_n} tokens and generated ${timings.predicted_n}`);
  }
  return { promptRate: timings.prompt_per_second, decodeRate: timings.predicted_per_second };
}

/** Its hit rate covers all decoding since the start, because it is logged only at the end. */
export async function runPeer(job: PeerJob, onSample: (sample: Sample) => void) {
  const flags = [...COMMON_FLAGS, ...job.flags, "--host", "127.0.0.1", "--port", "0"];
  const child = spawn(job.server, flags, { stdio: ["ignore", "pipe", "pipe"] });
  const kill = (signal: NodeJS.Signals = "SIGKILL"): void => void (child.pid && child.kill(signal));
  const ended = new Promise<string>((resolve) => {
    child.on("error", ({ message }) => resolve(message));
    child.on("close", (code, signal) => resolve(`the server ended with ${code ?? signal}`));
  });
  const stopWatching = watchMemory(child.pid);

  let lastLines: string[] = [];
  let hitRate: number | undefined;
  const listening = new Promise<string>((resolve) => {
    const read = (line: string): void => {
      lastLines = [...lastLines.slice(-7), line.slice(0, 200)];
      const url = LISTENING.exec(line)?.[1];
      if (url) resolve(url);
      const hits = HIT_RATE.exec(line)?.[1];
      if (hits === undefined) return;
      hitRate = Number(hits) / 100;
      kill(); // unpinning its memory in good order takes seconds
    };
    for (const output of [child.stdout, child.stderr]) createInterface(output).on("line", read);
  });
  const measure = async (): Promise<undefined> => {
    const url = await listening;
    const time = (request: Request) => complete(url, request, job.vocabularySize);
    for await (const sample of runTrials(job.trials, time)) onSample(sample);
  };

  const late = `not finished after ${job.limitSeconds} s`;
  const failure = await Promise.race([
    measure().catch(String),
    ended,
    sleep(1000 * job.limitSeconds, late, { ref: false }),
  ]);
  const { vramBytes } = await stopWatching();
  kill(failure || !flags.includes("--moe-cache-mib") ? "SIGKILL" : "SIGTERM");
  const timer = setTimeout(kill, 1000 * SECONDS_TO_STOP);
  await ended;
  clearTimeout(timer);
  if (failure) throw new Error([failure, ...lastLines].join("\n    "));
  return { vramBytes, hitRate };
}
