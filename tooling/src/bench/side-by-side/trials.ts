// The requests that fill some cells. Both engines get the same ones, in the same order.

import { complete, type Timed } from "../harness/client.ts";
import { WARM_UP } from "../harness/workload.ts";
import { CELLS } from "./cells.ts";

/** In TraceLab's conversations, the median step of an agent reads and writes so many tokens. */
const STEP = { reads: 870, writes: 220 };
const CLIENTS = { count: 8, tokens: 256 };

export interface Trials {
  url: string;
  cells: string[];
  repeats: number;
  promptTokens: number;
  decodeTokens: number;
  prompt: (tokens: number, seed: number) => number[];
  /** `performance.now()` when the server was started. */
  startedAt: number;
}

export interface Sample {
  cell: string;
  value: number;
}

/** Their tokens a second in all, and the seconds to their slowest first token. */
export async function timeClients(
  { url, prompt }: Pick<Trials, "url" | "prompt">,
  seed: number,
  count = CLIENTS.count,
) {
  const seeds = Array.from({ length: count }, (_, i) => 100 * seed + i);
  const all = await Promise.all(
    seeds.map((each) => complete(url, prompt(CLIENTS.tokens, each), CLIENTS.tokens, each)),
  );
  const slowest = (of: "first" | "end") => Math.max(...all.map((timed) => timed[of]));
  return { rate: (count * CLIENTS.tokens) / slowest("end"), first: slowest("first") };
}

export async function* runTrials(trials: Trials): AsyncGenerator<Sample, void> {
  const { url, cells, repeats, prompt } = trials;
  const time = (reads: number, writes: number, seed: number): Promise<Timed> =>
    complete(url, prompt(reads, seed), writes, seed);
  if (cells.includes("start")) {
    await time(64, 1, 0);
    yield { cell: "start", value: (performance.now() - trials.startedAt) / 1000 };
  }
  // One trial fills both cells of the clients.
  const timed = new Set(cells.map((cell) => (cell === "clients-first" ? "clients" : cell)));
  timed.delete("start");
  if (timed.size > 0) await time(WARM_UP.promptTokens, WARM_UP.decodeTokens, WARM_UP.seed);

  for (const cell of timed) {
    const { trial, promptTokens = trials.promptTokens } = CELLS[cell];
    // No two requests share a seed, so that none finds its prompt or its experts cached.
    const base = 1000 * (Object.keys(CELLS).indexOf(cell) + 1);
    let history = trial === "step" ? prompt(promptTokens, base) : [];
    if (trial === "step") await complete(url, history, 1, base);
    for (let seed = base + 1; seed <= base + repeats; seed++) {
      if (trial === "clients") {
        const { rate, first } = await timeClients(trials, seed);
        yield { cell, value: rate };
        yield { cell: "clients-first", value: first };
      } else if (trial === "step") {
        history = [...history, ...prompt(STEP.reads, seed)];
        yield { cell, value: (await complete(url, history, STEP.writes, seed)).end };
      } else if (trial === "prompt") {
        yield { cell, value: promptTokens / (await time(promptTokens, 1, seed)).end };
      } else {
        yield { cell, value: (await time(promptTokens, trials.decodeTokens, seed)).decodeRate };
      }
    }
  }
}
