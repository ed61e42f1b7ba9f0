// The memory plan of the full-size model, from its header alone, and the engine's small decisions.

import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";

import { hashedRows } from "../../src/model/parts/ngram.ts";
import type { RuntimeOptions } from "../../src/options.ts";
import { cgroupCores, cgroupRoom, performanceCores } from "../../src/plan/machine.ts";
import { continueRepeat } from "../../src/runtime/speculation.ts";
import { GIB, MIB, sum } from "../../src/sizes.ts";
import { splitExperts, splitMisses } from "../../src/supply/rates.ts";
import { planForCard, wholePlan } from "./card.ts";
import { folder } from "./support.ts";

const FOUR_LAYERS = { dims: { layers: 4 } };
const EXPERT_BYTES = 1_382_400;

const plan = (options: RuntimeOptions) =>
  planForCard(FOUR_LAYERS, { vramGib: 2, context: 32_768, ...options });
const total = (entries: readonly { bytes: number }[]) => sum(entries.map(({ bytes }) => bytes));

describe("the plan", () => {
  test.for([1.25, 1.5, 3])("fills a budget of %f GiB to within a slot", (vramGib) => {
    const { vram, expertMode } = plan({ vramGib });
    expect(vramGib * GIB - total(vram)).toBeGreaterThanOrEqual(0);
    expect(vramGib * GIB - total(vram)).toBeLessThan(EXPERT_BYTES);
    expect(expertMode).toBe("mirror");
  });

  test("keeps no copy in RAM when every expert has a slot for good", () => {
    const { slots, lentBytes, ram } = plan({ vramGib: 12 });
    expect([slots, lentBytes]).toEqual([2048, 0]);
    expect(ram.find(({ name }) => name === "experts")?.bytes).toBeLessThan(512 * MIB);
  });

  test.for([
    [4.3, "resident", /only those that are not in VRAM/],
    [3, "budget", /read from the file/],
  ] as const)("with %f GiB of RAM picks %s mode, and says so", ([ramGib, mode, note]) => {
    const { expertMode, notes, ram } = plan({ ramGib, vramGib: 3 });
    expect(expertMode).toBe(mode);
    expect(notes.join()).toMatch(note);
    expect(ram.map(({ name }) => name)).toContain("saved conversations");
    expect(total(ram)).toBeLessThanOrEqual(ramGib * GIB);
  });

  test("rounds no weight unless asked, and says what that would give", () => {
    const [exact, staged] = [plan({}), plan({ hcHost: true })];
    const [, promised] = /--hc-host would give (\d+) more slots/.exec(exact.limits.join())!;
    expect(Math.abs(staged.slots - exact.slots - Number(promised))).toBeLessThanOrEqual(1);
    expect([exact, staged].map(({ notes }) => /rounded/.test(notes.join()))).toEqual([false, true]);
  });

  test("turns the hyper-connections' VRAM into slots", () => {
    const [staged, kept] = [plan({ hcHost: true }), plan({ hcQ8: true, hcHost: false })];
    const freed = (9 - 2) * 2 * 2 * 10_240 * 320; // nine pairs, less two staging slots
    expect(Math.abs(staged.slots - kept.slots - freed / EXPERT_BYTES)).toBeLessThan(1);
  });

  test("gives an unused context no slot", () => {
    expect(plan({ context: 8192 }).slots - plan({ context: 262_144 }).slots).toBeLessThan(3);
  });

  test("reserves enough for every size of pass, with F32 hyper-connections too", () => {
    const model = { ...FOUR_LAYERS, types: { small: "F32" } } as const;
    const { passes, shapes } = wholePlan(model, { hcQ8: true });
    const bytesOf = (chunks) => passes.prefillBytes(chunks);
    for (const tokens of [1, 7, 9, 63, 64, 65, 1000, 1024, 1025, 2047]) {
      const planned = shapes.chunkBytes(shapes.chunks.findLast((chunk) => chunk >= tokens));
      expect(bytesOf([tokens])).toBeLessThanOrEqual(planned);
    }
    const span = { chunk: 512, count: 9 };
    for (const tokens of [513, 1027, 4001, 4608]) {
      const chunks = shapes.firstPass(span, tokens);
      expect(bytesOf(chunks)).toBeLessThanOrEqual(shapes.spanBytes(span));
    }
  });

  test("has usable chunks on an 8 GB card at a long context, and names what limits it", () => {
    const options = { vramGib: 8, kv: "q8", context: 131_072, ramGib: 27 } as const;
    const { chunkTokens, limits } = planForCard({ pack: "gsq-iq3_xxs" }, options);
    expect(chunkTokens).toBeGreaterThanOrEqual(2048);
    expect(limits[0]).toMatch(/The disk limits the speed/);
  });

  test("names what to lower", () => {
    expect(() => plan({ vramGib: 0.7 })).toThrow(/needs \d\.\d+ GiB of VRAM.*--context/);
    expect(() => plan({ cacheSlots: 2000 })).toThrow(/--cache-slots/);
    expect(() => plan({ residentExperts: true, ramGib: 2 })).toThrow(/--resident-budget-gib/);
  });
});

function writeFiles(files: Record<string, string>): void {
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), `${text}\n`);
  }
}

test("threads stay within a quota, and on physical performance cores", () => {
  writeFiles({ "q/cpu.max": "250000 100000", "q/r/cpu.max": "max 100000", "cpu_core/cpus": "0-3" });
  for (const [cpu, siblings] of ["0-1", "0-1", "2-3", "2-3", "4", "5"].entries()) {
    writeFiles({ [`system/cpu/cpu${cpu}/topology/thread_siblings_list`]: siblings });
  }
  expect(cgroupCores("0::/q/r\n", folder)).toBe(2.5);
  expect(["0-5", "0,1,4"].map((allowed) => performanceCores(allowed, folder))).toEqual([2, 1]);
});

test("free RAM heeds the tightest cgroup above the process, whose cached files can give way", () => {
  writeFiles({
    "a/memory.max": "1000",
    "a/memory.current": "900",
    "a/memory.stat": "anon 5\ninactive_file 300\nactive_file 1",
    "a/b/memory.max": "max",
    "a/b/memory.current": "100",
  });
  expect(cgroupRoom("0::/a/b\n", folder)).toBe(401);
  writeFiles({ "a/b/memory.high": "150" });
  expect(cgroupRoom("0::/a/b\n", folder)).toBe(50);
  expect(cgroupRoom("0::/elsewhere\n", folder)).toBe(Infinity);
});

test("n-gram rows are exact with the real model's 45-bit multipliers", () => {
  const extras = [3, 23, 33, 47, 59, 63, 69, 77, 81, 93, 107, 147, 153, 159, 161, 171];
  const sizes = extras.map((extra) => 20_000_000 + extra);
  const rows = hashedRows({
    boundary: 248_044,
    multipliers: [23_703_573_157_769n, 20_109_073_645_365n, 8_052_911_324_071n],
    sizes: sizes.map(BigInt),
    offsets: sizes.map((_, head) => BigInt(sum(sizes.slice(0, head)))),
  })((position) => [760, 6511, 314][position], 0, 3);
  expect([0, 15, 32, 47].map((i) => rows[i])).toEqual([19535898, 315261947, 7226134, 310036090]);
});

test("misses go mostly to the faster side", () => {
  const split = (fetchTime: number, computeTime: number) => {
    const counts = new Uint8Array(11);
    splitMisses(fetchTime, computeTime, counts);
    return counts[10];
  };
  expect([split(10, 1000), split(30, 30), split(120, 30), split(1000, 10)]).toEqual([10, 6, 2, 0]);
});

test("the CPU takes more of a prompt's experts the faster it is, and as its buffers allow", () => {
  const split = (experts: number, routes: number, readsPerFetch: number) =>
    splitExperts(Array<number>(experts).fill(routes), readsPerFetch);
  // An expert with two routes costs two reads.
  expect([0.001, 2, 6].map((reads) => split(106, 2, reads))).toEqual([0, 50, 75]);
  expect(split(5, 1, 100)).toBe(0);
  expect(split(500, 100, 1000)).toBe(20);
});

test("a repeat is continued from its longest match", () => {
  expect(continueRepeat([9, 1, 2, 3, 4, 5, 0, 1, 2, 3, 7, 9, 1, 2], 3).slice(0, 2)).toEqual([4, 5]);
  expect(continueRepeat([1, 2, 3, 4, 5, 2], 3)).toEqual([]);
  expect(continueRepeat([], 3)).toEqual([]);
});
