import { readFile } from "node:fs/promises";
import { DEMO_MODEL } from "@moraine/engine";
import { expect, test } from "vitest";
import { compareWithOracle, firstDifference } from "../src/oracle/compare.ts";

test("the demo model agrees with llama.cpp on the start of the multilingual text", async () => {
  const text = await readFile(new URL("../src/oracle/multilingual.txt", import.meta.url), "utf8");
  const options = { threads: 1, kv: "f16", control: true } as const;
  const comparison = await compareWithOracle(DEMO_MODEL, text.slice(0, 200), options);
  expect(comparison.firstDifference).toBeUndefined();
  expect(comparison.tokens).toBeGreaterThan(40);
  expect(Object.keys(comparison.distances)).toEqual(["prefill", "decode", "control"]);
  for (const { meanKl } of Object.values(comparison.distances)) expect(meanKl).toBeLessThan(0.02);
});

test("tokens differ where one is another, or where a list ends early", () => {
  expect(firstDifference([1, 2, 3], [1, 5, 3])).toBe(1);
  expect(firstDifference([1, 2], [1, 2, 3])).toBe(2);
  expect(firstDifference([1, 2, 3], [1, 2])).toBe(2);
});
