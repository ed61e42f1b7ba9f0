// The arithmetic of a request's statistics.

import type { Counters } from "./sequence/contract.ts";

function subtract<T extends Record<string, number>>(after: T, before: T): T {
  const entries = Object.entries(after).map(([name, value]) => [name, value - before[name]]);
  return Object.fromEntries(entries) as T;
}

export function countersSince(before: Counters, after: Counters): Counters {
  return {
    cache: { ...subtract(after.cache, before.cache), slots: after.cache.slots },
    hc: subtract(after.hc, before.hc),
    draft: subtract(after.draft, before.draft),
  };
}

export function perSecond(count: number, milliseconds: number): number {
  return milliseconds > 0 ? (1000 * count) / milliseconds : 0;
}
