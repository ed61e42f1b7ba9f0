import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Results } from "../../src/bench/harness/results.ts";
import { startPeer } from "../../src/bench/harness/servers.ts";
import { drawChart, formatTable, type Entry } from "../../src/bench/side-by-side/report.ts";
import { bench, ON_CPU, useFolder } from "./fixture.ts";

const { model, path } = useFolder();
const MOCK = join(import.meta.dirname, "mock-llama-server.mjs");

test("cells with the same settings share a start, and both engines fill the table", () => {
  const flags = `${ON_CPU} --context 512 --repeats 2 --cells decode-12,prompt-256,start --peer`;
  const files = ["--out", path("a.json"), "--chart", path("a.svg")];
  const { status, stdout, stderr } = bench("side-by-side", model, flags, MOCK, ...files);
  expect(status).toBe(0);
  expect(stderr.match(/\w+(?= has ended)/g)).toEqual(["moraine", "peer", "peer"]);
  expect(stdout).toMatch(/H100 \| Decode \| .*\) \| .*\) \| [\d.]+× /);
  expect(stdout).toMatch(/H100 \| Prompt of 256 \| .*\) \| .*\) \| [\d.]+× /);
  expect(readFileSync(path("a.svg"), "utf8")).toContain("Start to first token");
  expect(new Results("side-by-side", { merge: [path("a.json")] }).entries).toHaveLength(6);
});

test.for([
  ["is missing", path("absent"), [], 60, /ENOENT/],
  ["refuses a flag", MOCK, ["--fast"], 60, /ended with 1\s+error: invalid argument: --fast/],
  ["is too slow", MOCK, [], 0.001, /ended with SIGKILL/],
] as const)("a peer that %s fails with the cause", async ([, server, flags, limit, cause]) => {
  await expect(startPeer(server, flags, { limit })).rejects.toThrow(cause);
});

const entry = (cell: string, engine: Entry["engine"], values: number[], more = {}): Entry => ({
  profile: "h100",
  cell,
  engine,
  values,
  run: "first",
  model: "",
  settings: "",
  ...more,
});

test("the table marks a budget exceeded and figures of different runs", () => {
  const entries = [
    entry("decode-12", "moraine", [100, 200], { run: "second", vramBytes: 13 * 2 ** 30 }),
    entry("decode-12", "peer", [60]),
    entry("decode-24", "moraine", [300]),
    entry("start", "moraine", [5]),
    entry("start", "peer", [30]),
  ];
  expect(formatTable(entries)[0].split("\n").slice(2)).toEqual([
    "| H100 | Decode | 150 (100–200) | 60.0 | 2.50× † | 13.00 (over) / – |",
    "| H100 | Decode, 24 GiB | 300 | – |  | – / – |",
    "| H100 | Start to first token | 5.00 s | 30.0 s | 6.00× | – / – |",
  ]);
  expect(drawChart(entries)).not.toContain("24 GiB");
  expect(drawChart(entries)).toContain("† The two engines");
});

test("a later run replaces results and failures, and a foreign file is left alone", async () => {
  const [first, second] = ["1.json", "2.json"].map((name) => new Results("x", { out: path(name) }));
  first.set("kept", 1);
  first.set("replaced", 2);
  await first.attempt("step", () => Promise.reject(new Error("broken")));
  expect(first.failures).toEqual(["FAILED: step: broken"]);
  await second.attempt("step", () => Promise.resolve(second.set("replaced", 3)));
  const merged = new Results("x", { out: path("1.json"), merge: [path("2.json")] });
  expect([merged.entries, merged.failures]).toEqual([[1, 3], []]);

  writeFileSync(path("notes"), "mine");
  expect(() => new Results("x", { out: path("notes") })).toThrow("holds no results");
  expect(readFileSync(path("notes"), "utf8")).toBe("mine");
});
