// The object that a caller holds: one run of a job, as events or as a whole reply.

import { EngineError } from "../errors.ts";
import type { Job, JobMaker } from "./job.ts";
import type { Generation, Reply, ReplyEvent, Stats } from "./reply.ts";

const MOST_CHOICES = 128;

/** An unfinished reply has not been measured. */
const NO_STATS: Stats = {
  promptTokensPerSecond: 0,
  decodeTokensPerSecond: 0,
  promptSeconds: 0,
  decodeSeconds: 0,
  cache: {
    slots: 0,
    hits: 0,
    misses: 0,
    exchanges: 0,
    bytesToDevice: 0,
    bytesToHost: 0,
    hostCopyBytes: 0,
    hostCopyBytesAvoided: 0,
    fileReads: 0,
  },
  hc: { stagedBytes: 0, waitedMilliseconds: 0 },
  draft: { offered: 0, accepted: 0 },
};

export function generationOf(
  jobs: JobMaker,
  run: (job: Job) => AsyncIterable<ReplyEvent>,
  choice = 0,
): Generation {
  const job = jobs(choice);
  let isStarted = false;
  let whole: Reply | undefined;
  let failure: { error: unknown } | undefined;
  let markEnded!: () => void;
  const ended = new Promise<void>((resolve) => (markEnded = resolve));

  async function* events(): AsyncGenerator<ReplyEvent, void> {
    if (isStarted) throw new EngineError("invalid-input", "a generation can run only once");
    isStarted = true;
    try {
      for await (const event of run(job)) {
        if (event.type === "done") {
          whole = event.reply;
          markEnded();
        }
        yield event;
      }
    } catch (error) {
      failure = { error };
      throw error;
    } finally {
      markEnded();
    }
  }

  const soFar = (): Reply => whole ?? { ...job.sampler.soFar, stats: structuredClone(NO_STATS) };
  return {
    promptTokens: job.prompt.length,
    [Symbol.asyncIterator]: events,
    get soFar() {
      return soFar();
    },
    async reply() {
      if (!isStarted) for await (const _ of events());
      await ended;
      if (failure) throw failure.error;
      return soFar();
    },
    choices(count) {
      if (!Number.isInteger(count) || count < 1 || count > MOST_CHOICES)
        throw new EngineError(
          "invalid-input",
          `choices: expected 1 to ${MOST_CHOICES}, not ${count}`,
        );
      return Array.from({ length: count }, (_, nth) => generationOf(jobs, run, nth));
    },
  };
}
