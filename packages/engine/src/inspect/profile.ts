// Where a decoded token's time goes, and how little each part could take on this machine.

import type { Cost } from "../backend/backend.ts";
import { copyRate } from "../backend/copy-rate.ts";
import { WAITING_PART } from "../backend/cuda/experts-window.ts";
import type { Assembly } from "../load/assemble.ts";
import { GIB, sum } from "../sizes.ts";
import type { Profile, Sampler } from "../runtime/contract.ts";

/** Far more than any card's cache holds. */
const PROBE_BYTES = GIB;
const PROBE_COPIES = 4;

/** A copy reads and writes each byte, so it counts twice. */
function vramBytesPerMillisecond({ machine, prefill }: Assembly): Promise<number> {
  return prefill.withScratch(PROBE_BYTES, async (memory) => {
    const [first, second] = [0, memory.bytes / 2].map((at) => memory.slice(at, memory.bytes / 2));
    return (2 * (await copyRate(machine.device, first, second, PROBE_COPIES))) / 1000;
  });
}

async function timeTokens(
  { sequences, windows, cache }: Assembly,
  last: number,
  sampler: Sampler,
  count: number,
) {
  const misses = (): number => cache?.counters.misses ?? 0;
  const generation = sequences.sequence.generate(last, sampler);
  try {
    windows.costs = [];
    await generation.next(); // records the timed program
    const costs: Cost[] = (windows.costs = []);
    const [started, earlierMisses] = [performance.now(), misses()];
    let tokens = 0;
    while (tokens < count && !(await generation.next()).done) tokens++;
    const host = performance.now() - started - sum(costs.map(({ milliseconds }) => milliseconds));
    costs.push({ part: "host", milliseconds: host });
    return { costs, tokens: Math.max(tokens, 1), misses: misses() - earlierMisses };
  } finally {
    windows.costs = undefined;
    await generation.return();
  }
}

export async function profile(
  assembly: Assembly,
  last: number,
  sampler: Sampler,
  count: number,
): Promise<Profile> {
  const { costs, tokens, misses } = await timeTokens(assembly, last, sampler, count);
  const byPart = (milliseconds: (cost: Cost) => number): Record<string, number> => {
    const means: Record<string, number> = {};
    for (const cost of costs)
      means[cost.part] = (means[cost.part] ?? 0) + milliseconds(cost) / tokens;
    return means;
  };
  const window = byPart(({ milliseconds }) => milliseconds);
  if (!assembly.machine.gpu) return { window, floor: null };

  const rate = await vramBytesPerMillisecond(assembly);
  const floor = byPart(({ reads = 0 }) => reads / rate);
  if (assembly.rates && misses > 0) floor[WAITING_PART] = assembly.rates.floor(misses / tokens);
  return { window, floor };
}
