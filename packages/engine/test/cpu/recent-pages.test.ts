import { expect, test } from "vitest";

import { coldRows } from "../../src/passes/recent-pages.ts";

test("a row is cold until all its pages have been read lately", () => {
  const cold = (...rows: number[]) => [...coldRows(Float64Array.from(rows), 2 ** 46, 1000)];
  expect(cold(0, 1, 9)).toEqual([0, 9]);
  expect(cold(3, 4, 5)).toEqual([4]); // it reaches into the second page
  expect(cold(0, 4, 9)).toEqual([]);

  for (let row = 100; row < 300_000; row += 4) cold(row);
  expect(cold(0)).toEqual([0]);
});
