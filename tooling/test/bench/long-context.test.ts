import { expect, test } from "vitest";
import { Results } from "../../src/bench/harness/results.ts";
import { bench, ON_CPU, useFolder } from "./fixture.ts";

const { model, path } = useFolder();

test("one pass serves the prompt of half the context and the one that fills it", () => {
  const { status, stdout } = bench("long-context", model, `${ON_CPU} --context 400`);
  expect(stdout).toContain("| 200 | 153 |");
  expect(stdout).toContain("| 336 | 129 |");
  expect(stdout).toMatch(/Decoding at 200 tokens keeps [\d.]+%/);
  expect(stdout).toContain("fills the context of 400 tokens completes");
  expect(status).toBe(0);
});

test("the full table's passes are compared with the small table's of an earlier run", () => {
  const runs = [{ promptRate: 1e9, decodeRate: 1e9, hitRate: 0.5 }];
  const out = path("tables.json");
  new Results("ngram-table", { out }).set("small warm", { table: "small", pass: "warm", runs });
  const flags = `${ON_CPU} --context 400 --table-shard`;
  const { status, stdout } = bench("ngram-table", model, flags, model, "--out", out);
  expect(stdout).toMatch(/\| full, cold \|.*\n\| full, warm \|/);
  expect(stdout).toMatch(/When warm, the full table keeps 0.0% .* Within 5%: \*\*no\*\*/);
  expect(status).toBe(0);
});
