// The requests that fill some cells. Both engines get the same ones, in the same order.

import type { LoadOptions } from "@moraine/engine";
import { loadForTiming, timeRequest, WARM_UP } from "../harness/workload.ts";
import type { Request, Timing } from "../harness/workload.ts";
import { CELLS } from "./cells.ts";

export const TRIALS = import.meta.url;

export interface Trials {
  cells: string[];
  repeats: number;
  promptTokens: number;
  decodeTokens: number;
  /** `Date.now()` when the engine's process was started. */
  startedAt: number;
}

export interface Sample {
  cell: string;
  value: number;
  hitRate?: number | null;
}

export type Rates = Pick<Timing, "promptRate" | "decodeRate"> & Pick<Sample, "hitRate">;

export async function* runTrials(
  { cells, repeats, startedAt, ...lengths }: Trials,
  time: (request: Request) => Promise<Rates>,
): AsyncGenerator<Sample, void> {
  if (cells.includes("start")) {
    await time({ seed: 0, promptTokens: 64, decodeTokens: 1 });
    yield { cell: "start", value: (Date.now() - startedAt) / 1000 };
  }
  const timed = cells.filter((cell) => cell !== "start");
  if (timed.length > 0) await time(WARM_UP);
  for (const cell of timed) {
    const { metric, promptTokens = lengths.promptTokens } = CELLS[cell];
    const decodeTokens = metric === "decode" ? lengths.decodeTokens : 1;
    for (let repeat = 1; repeat <= repeats; repeat++) {
      // No two requests share a seed, so that none finds its prompt or its experts cached.
      const seed = 1000 * (Object.keys(CELLS).indexOf(cell) + 1) + repeat;
      const { promptRate, decodeRate, hitRate } = await time({ seed, promptTokens, decodeTokens });
      yield metric === "decode"
        ? { cell, value: decodeRate, hitRate }
        : { cell, value: promptRate };
    }
  }
}

export async function* runMoraine(job: { model: string; options: LoadOptions; trials: Trials }) {
  const engine = await loadForTiming(job.model, job.options);
  yield* runTrials(job.trials, (request) => timeRequest(engine, request));
}
