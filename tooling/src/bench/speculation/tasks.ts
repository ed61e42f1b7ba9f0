// What the benchmark of speculation measures. Each task runs in a process of its own.

import type { LoadOptions } from "@moraine/engine";
import { openGguf } from "@moraine/gguf";
// An engine's own `logits` starts from an empty state, so it cannot time windows after a prompt.
import { loadRuntime } from "../../../../packages/engine/src/load/runtime.ts";
import type { Runtime } from "../../../../packages/engine/src/runtime/contract.ts";
import { TokenSampler } from "../../../../packages/engine/src/sampling/sampler.ts";
import { mean, median } from "../../statistics.ts";
import {
  loadForTiming,
  randomPrompt,
  SAMPLING,
  timeRequest,
  WARM_UP,
} from "../harness/workload.ts";
import type { Request, Timing } from "../harness/workload.ts";

export const TASKS = import.meta.url;
const NO_PENALTIES = { repetitionPenalty: 1, presencePenalty: 0, frequencyPenalty: 0 };

interface Job {
  model: string;
  options: LoadOptions;
  requests: Request[];
}

export async function* timeReplies(job: Job): AsyncGenerator<Timing, void> {
  const engine = await loadForTiming(job.model, job.options);
  await timeRequest(engine, WARM_UP);
  for (const request of job.requests) yield await timeRequest(engine, request);
}

/** The mean milliseconds of a window of one token, and of several, for each reply. */
export interface WindowTimes {
  single: number[];
  wide: number[];
}

/** After each request's prompt, reads its reply again in windows, as if every guess had been right. */
export async function* timeWindows(job: Job & { size: number }): AsyncGenerator<WindowTimes, void> {
  const file = await openGguf(job.model);
  const runtime = await loadRuntime(file, job.options);
  const replies: number[][] = [];
  for (const request of job.requests) replies.push(await replyTo(runtime, request));
  const timeAll = async (size: number): Promise<Pass[]> => {
    const warmUp = randomPrompt({ ...WARM_UP, promptTokens: 8 * size }, runtime.vocabularySize);
    await timePass(runtime, WARM_UP, warmUp, size);
    const passes = [];
    for (const [i, request] of job.requests.entries()) {
      passes.push(await timePass(runtime, request, replies[i], size));
    }
    return passes;
  };
  const [single, wide] = [await timeAll(1), await timeAll(job.size)];
  await file.close();
  const download = median(wide.flatMap((pass) => pass.laterRows));
  const windowTime = (pass: Pass): number => mean(pass.firstRows) - download;
  yield { single: single.map(windowTime), wide: wide.map(windowTime) };
}

async function replyTo({ sequence, vocabularySize }: Runtime, request: Request): Promise<number[]> {
  const sampler = new TokenSampler(
    { ...SAMPLING, ...NO_PENALTIES, seed: request.seed },
    vocabularySize,
  );
  sequence.clear();
  await sequence.read(randomPrompt(request, vocabularySize));
  const reply = [0];
  for await (const token of sequence.generate(reply[0], sampler)) {
    if (reply.push(token) >= request.decodeTokens) break;
  }
  return reply;
}

/** A window's first row of logits takes the window and a download; a later one only the download. */
interface Pass {
  firstRows: number[];
  laterRows: number[];
}

async function timePass(
  { sequence, vocabularySize }: Runtime,
  request: Request,
  reply: readonly number[],
  size: number,
): Promise<Pass> {
  sequence.clear();
  await sequence.read(randomPrompt(request, vocabularySize));
  const tokens = reply.slice(0, reply.length - (reply.length % size));
  const rows = sequence.logits(tokens, size);
  const pass: Pass = { firstRows: [], laterRows: [] };
  for (let row = 0; row < tokens.length; row++) {
    const started = performance.now();
    await rows.next();
    (row % size === 0 ? pass.firstRows : pass.laterRows).push(performance.now() - started);
  }
  await rows.return();
  return pass;
}
