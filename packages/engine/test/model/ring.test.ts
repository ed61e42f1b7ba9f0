// What decides a prefill ring's size and pace, and what the cache learns from it.

import type { ExpertCache } from "@moraine/expert-cache";
import { describe, expect, test, vi } from "vitest";

import { type FeedRequest, ringShape } from "../../src/backend/cuda/expert-feed.ts";
import type { ExpertBank } from "../../src/ops/operations.ts";
import { ObservedRoutes } from "../../src/supply/observed-routes.ts";
import { Guess } from "../../src/supply/rates.ts";
import type { Schedule } from "../../src/supply/schedule.ts";

// The plan sizes the scratch memory by the longest chunk alone.
test.for([8, 37, 128, 256, 512])(
  "with %i experts, no shorter chunk has a larger ring",
  (experts) => {
    const sizes = Array.from({ length: 8192 }, (_, i) => {
      const ring = ringShape([{ experts, blockBytes: 1 } as ExpertBank], [i + 1]);
      return ring.segments * ring.segmentExperts;
    });
    expect(sizes).toEqual(sizes.toSorted((a, b) => a - b));
  },
);

test("a guess settles around the truth, and stays within its bounds", () => {
  const settled = (truth: number) => {
    const guess = new Guess(1, { up: 1.05, down: 0.87, least: 0.25, most: 4 });
    for (let i = 0; i < 100; i++) guess.correct(guess.value < truth);
    return guess.value;
  };
  expect(settled(2)).toBeGreaterThan(0.87 * 2);
  expect(settled(2)).toBeLessThan(1.05 * 2);
  expect([settled(0), settled(100)]).toEqual([0.25, 4]);
});

describe("the cache hears of a pass", () => {
  const banks = [
    { experts: 3, firstBlock: 0, used: 1 },
    { experts: 3, firstBlock: 3, used: 2 },
  ] as ExpertBank[];
  const scheduleOf = (...routes: number[]) =>
    ({
      routes: Int32Array.from(routes),
      countOf: (expert) => routes.filter((route) => route === expert).length,
    }) as Schedule;

  function afterLayers(count: number) {
    const cache = { hostTable: { bytes: 8 * 6 }, observe: vi.fn(), observeTotals: vi.fn() };
    const request = { banks, chunks: [3, 2] } as unknown as FeedRequest;
    const observed = new ObservedRoutes(cache as unknown as ExpertCache, request);
    const layers = [
      [scheduleOf(0, 0, 1), scheduleOf(2, 0)],
      [scheduleOf(0, 1, 0, 1, 0, 1), scheduleOf(1, 2, 2, 0)],
    ];
    layers.slice(0, count).forEach(([first, last], i) => {
      observed.add(banks[i], first, false);
      observed.add(banks[i], last, true);
    });
    observed.report();
    return cache;
  }

  test("every block's routes, and the last chunk's token by token", () => {
    const { observe, observeTotals } = afterLayers(2);
    expect(observeTotals).toHaveBeenCalledWith(Float64Array.of(3, 1, 1, 4, 4, 2), 5);
    expect(observe).toHaveBeenCalledWith(Int32Array.of(2, 4, 5, 0, 5, 3), 2);
  });

  test("only the totals, if it failed on the way", () => {
    const { observe, observeTotals } = afterLayers(1);
    expect(observeTotals).toHaveBeenCalledWith(Float64Array.of(3, 1, 1, 0, 0, 0), 5);
    expect(observe).not.toHaveBeenCalled();
  });
});
