// The trace format, the replay and its command.

import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { decodeTrace, encodeTraceRecord, replayTrace } from "../src/index.ts";
import { LeastRecentlyUsed } from "../src/trace/contenders.ts";
import { DEFAULT_COSTS, splitMisses } from "../src/trace/reader.ts";
import { Random, routing } from "./routing.ts";

/** One layer, one expert a token. */
const single = (ids: number[]) =>
  ids.flatMap((id) => [...decodeTrace(encodeTraceRecord(0, [id], [1]))]);

function runScript(path: string, ...args: string[]) {
  const script = fileURLToPath(new URL(path, import.meta.url));
  const flags = ["--conditions=@moraine/source", "--import=tsx"];
  return spawnSync(process.execPath, [...flags, script, ...args], { encoding: "utf8" });
}

test("a record has the published layout, and reads back", () => {
  const record = Buffer.from(encodeTraceRecord(3, [258, 7], [0.5, -2]));
  expect(record.toString("hex")).toBe("030000000200000002010000070000000000003f000000c0");
  const unaligned = Buffer.concat([Buffer.of(0), record, record]).subarray(1);
  const expected = { layer: 3, ids: Int32Array.of(258, 7), weights: Float32Array.of(0.5, -2) };
  expect([...decodeTrace(unaligned)]).toEqual([expected, expected]);
});

test("bad traces are refused with the cause", () => {
  const record = encodeTraceRecord(0, [1, 2], [1, 1]);
  const replay = (bytes: Uint8Array) => () => replayTrace(decodeTrace(bytes), { slots: 1 });
  expect(replay(Buffer.concat([record, record.subarray(0, 5)]))).toThrow("byte 24 is cut short");
  expect(replay(record.subarray(0, 20))).toThrow("cut short of its 2 experts");
  expect(replay(Buffer.from(record).fill(255, 8, 12))).toThrow("negative id");
  expect(replay(new Uint8Array(0))).toThrow("names no expert");
  expect(replay(encodeTraceRecord(1e6, [1e6], [1]))).toThrow("1000001 layers");
  expect(() => replayTrace([], { slots: 1, costs: { fetch: NaN } })).toThrow("fetch cost");
  expect(() => encodeTraceRecord(0, [1], [])).toThrow("1 ids but 0 weights");
});

test("the optimum agrees with a slow, obvious version", () => {
  for (let seed = 0; seed < 20; seed++) {
    const random = new Random(seed);
    const reads = [4, ...Array.from({ length: 11 }, () => random.below(5))];
    const first = [1, 3]; // the two of five blocks that the cache starts with
    const mostHits = (at: number, cached: number[]): number => {
      if (at === reads.length) return 0;
      if (cached.includes(reads[at])) return 1 + mostHits(at + 1, cached);
      const choices = [cached, cached.with(0, reads[at]), cached.with(1, reads[at])];
      return Math.max(...choices.map((choice) => mostHits(at + 1, choice)));
    };
    const { optimum } = replayTrace(single(reads), { slots: 2 });
    expect(Math.round(optimum.hitRate * reads.length)).toBe(mostHits(0, first));
  }
});

test.for([false, true])(
  "LRU agrees with a slow, obvious version; copying misses: %s",
  (copiesMisses) => {
    const random = new Random(1);
    let [recent, arriving] = [[1, 3, 5, 7], []];
    const lru = new LeastRecentlyUsed(9, recent, { spares: 1, copiesMisses });
    for (let window = 0; window < 200; window++) {
      expect(lru.begin()).toBe(1);
      recent = recent.slice(Math.max(0, recent.length + arriving.length - 3));
      const cached = Array.from({ length: 9 }, (_, block) => block).filter((block) =>
        lru.has(block),
      );
      expect(cached).toEqual(recent.toSorted((a, b) => a - b));

      const used = [random.below(4), 4 + random.below(5)];
      const fetched = used.filter((block) => !recent.includes(block)).slice(0, 1);
      lru.end({ tokens: 1, used, layers: [used] }, fetched);
      const kept = [...recent, ...arriving, ...fetched];
      recent = [...kept.filter((b) => !used.includes(b)), ...used.filter((b) => kept.includes(b))];
      arriving = copiesMisses ? used.filter((block) => !kept.includes(block)) : [];
    }
  },
);

test("a layer's misses are shared between the link and the CPU, and the slower sets the wait", () => {
  const splits = [0, 1, 2, 3, 4].map((misses) => splitMisses(DEFAULT_COSTS, misses));
  expect(splits.map(({ fetches }) => fetches)).toEqual([0, 1, 1, 1, 2]);
  expect(splits.map(({ wait }) => wait)).toEqual([0, 26, 29, 46, 52]);
  expect(splitMisses(DEFAULT_COSTS, 4, 1)).toEqual({ fetches: 1, wait: 63 });
});

test("a window's tokens share their misses, and its layers do not", () => {
  const token = [0, 1].flatMap((layer) => [...decodeTrace(encodeTraceRecord(layer, [9], [1]))]);
  // The one slot is the spare: the first layer fetches its miss, and the CPU computes the second's.
  const waits = [1, 2].map(
    (windowTokens) => replayTrace([...token, ...token], { slots: 1, windowTokens }).lru.wait,
  );
  expect(waits).toEqual([26 + 29, (26 + 29) / 2]);
});

test("our policy matches LRU when every miss is fetched, and otherwise copies far less", () => {
  const trace = [...routing({ tokens: 400 })];
  const [all, some, none] = [{ fetch: 0 }, {}, { fetch: 1000 }].map((costs) =>
    replayTrace(trace, { slots: 512, costs }),
  );
  const { lru, optimum } = all;
  expect(all.moraine.hitRate).toBeGreaterThan(0.98 * lru.hitRate);
  expect(all.moraine.hitRate).toBeLessThan(optimum.hitRate);
  for (const { moraine } of [some, none]) {
    expect(moraine.hitRate).toBeGreaterThan(0.85 * lru.hitRate);
    expect(moraine.copies).toBeLessThan(0.8 * lru.copies);
  }
});

test("where some blocks are always popular, our policy waits less than LRU", () => {
  const trace = routing({ tokens: 1000, bias: 1, topic: 0.3 });
  const { moraine, lru } = replayTrace(trace, { slots: 512 });
  expect(moraine.wait).toBeLessThan(0.95 * lru.wait);
});

test("the command prints a table, and one line for a mistake", () => {
  const folder = mkdtempSync(join(tmpdir(), "moraine-trace-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const path = join(folder, "routing.bin");
  const trace = [...routing({ tokens: 20 })];
  writeFileSync(
    path,
    Buffer.concat(trace.map((r) => encodeTraceRecord(r.layer, r.ids, r.weights))),
  );

  const { stdout } = runScript("../src/trace/command.ts", path, "--slots=100", "--hand-off=40");
  const results = replayTrace(trace, { slots: 100, costs: { handOff: 40 } });
  for (const [name, { copies, wait }] of Object.entries(results)) {
    expect(stdout).toMatch(new RegExp(`${name} .*% +${copies.toFixed(1)} +${wait.toFixed(0)}`));
  }
  expect(runScript("../src/trace/command.ts", path, "--slots", "0")).toMatchObject({
    status: 1,
    stderr: "error: slots must be an integer, 1 or more, not 0\n",
  });
});

test("the example runs", () => {
  const { status, stdout, stderr } = runScript("../examples/resident.ts");
  expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
  expect(stdout).toMatch(
    /round 1: \d\d?% hits[^]*round 5: 100% hits[^]*0 bytes copied on the host/,
  );
});
