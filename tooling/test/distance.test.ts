import { expect, test } from "vitest";
import { distance } from "../src/index.ts";

const rows = (...values) => values.map((row) => Float32Array.from(row));

test("measures each figure by its definition", () => {
  const result = distance(rows([1, -1], [1, -1], [1, -1]), rows([1, -1], [2, 0], [-1, 1]));
  expect(result).toMatchObject({ maxAbs: 2, medianRelative: 1, top1: 2 / 3 });
  // A shift changes no probability; the swap costs (p - q) · ln(p / q) = 2 tanh 1.
  expect(result.meanKl).toBeCloseTo((2 * Math.tanh(1)) / 3, 12);
});

test("one NaN cannot hide behind a median", () => {
  const result = distance(rows([1, 0], [1, 0], [1, 0]), rows([1, 0], [1, 0], [NaN, 0]));
  expect(Object.values(result)).toEqual([NaN, NaN, NaN, NaN]);
});

test("refuses runs of different sizes", () => {
  expect(() => distance(rows([1]), [])).toThrow("1 positions with 0");
  expect(() => distance(rows([1]), rows([1, 2]))).toThrow("1 logits with 2");
});
