// The arithmetic of a request's statistics.

import type { Counters } from "./contract.ts";

type Groups = Record<string, Record<string, number>>;

/** Combines every total of `a` with its like in `b`. `slots` is no total, and is `b`'s. */
export function combineCounters(
  a: Counters,
  b: Counters,
  combine: (a: number, b: number) => number,
): Counters {
  const result = structuredClone(b);
  for (const [name, group] of Object.entries(result as unknown as Groups)) {
    for (const key in group) group[key] = combine((a as unknown as Groups)[name][key], group[key]);
  }
  result.cache.slots = b.cache.slots;
  return result;
}

export function countersSince(before: Counters, after: Counters): Counters {
  return combineCounters(before, after, (earlier, later) => later - earlier);
}

export function perSecond(count: number, milliseconds: number): number {
  return milliseconds > 0 ? (1000 * count) / milliseconds : 0;
}
