import fc from "fast-check";
import { expect, test } from "vitest";
import { sharedLength } from "../../src/reuse/chain.ts";
import { Siblings } from "../../src/reuse/siblings.ts";

const words = fc.int32Array({ min: -1, max: 1, minLength: 1, maxLength: 5 });

test("lookups agree with a scan of all, after additions and deletions", () => {
  const all = fc.uniqueArray(words, { selector: String, maxLength: 80, size: "max" });
  const agrees = fc.property(all, words, (lists, symbols) => {
    const siblings = new Siblings();
    const items = lists.map((list) => ({ symbols: list }));
    for (const item of items) siblings.add(item);
    for (const item of items.splice(0, items.length >> 2)) siblings.delete(item);

    const sharedBy = (item) => sharedLength(item.symbols, symbols);
    const starts = items.filter((item) => sharedBy(item) === item.symbols.length);
    expect(siblings.size).toBe(items.length);
    expect(siblings.closest(symbols)?.shared ?? 0).toBe(Math.max(0, ...items.map(sharedBy)));
    expect(siblings.startsOf(symbols)).toEqual(starts.sort((a, b) => sharedBy(a) - sharedBy(b)));
  });
  fc.assert(agrees, { seed: 1, numRuns: 300 });
});

test("a lookup reads few of many", () => {
  let reads = 0;
  const siblings = new Siblings();
  for (let i = 0; i < 4096; i++) {
    const symbols = Int32Array.of(7, i, 1);
    siblings.add({
      get symbols() {
        return (reads++, symbols);
      },
    });
  }
  reads = 0;
  expect(siblings.startsOf(Int32Array.of(7, 99, 1, 5))).toHaveLength(1);
  expect(siblings.closest(Int32Array.of(7, 99, 2))?.shared).toBe(2);
  expect(reads).toBeLessThan(100);
});
