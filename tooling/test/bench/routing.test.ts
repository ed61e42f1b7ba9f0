import { readFileSync } from "node:fs";
import { decodeTrace } from "@moraine/expert-cache";
import { expect, test } from "vitest";
import { bench, useFolder } from "./fixture.ts";

const { model, path } = useFolder();

test("a recorded trace has every generated token, and can be timed in both modes", () => {
  const trace = path("routing.bin");
  expect(bench("record-routing", model, "--tokens 30 --threads 1 --out", trace).status).toBe(0);
  const firstLayers = [...decodeTrace(readFileSync(trace))].filter(({ layer }) => layer === 0);
  expect(firstLayers).toHaveLength(30);

  const { status, stdout } = bench("between-windows", trace, "--slots 24");
  expect(stdout).toMatch(/\| mirror \| [1-9].*\n\| resident \| [1-9]/);
  expect(status).toBe(0);
});
