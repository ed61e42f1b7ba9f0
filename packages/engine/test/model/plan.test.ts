// The memory plan of the full-size model, from its header alone, and the engine's small decisions.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { openGguf } from "@moraine/gguf";
import { describe, expect, test } from "vitest";

import { splitExperts } from "../../src/backend/cuda/cpu-share.ts";
import { splitMisses } from "../../src/backend/cuda/miss-server.ts";
import { describeModel } from "../../src/model/describe.ts";
import { hashedRows } from "../../src/model/parts/ngram.ts";
import type { RuntimeOptions } from "../../src/options.ts";
import { cgroupRoom } from "../../src/plan/free-ram.ts";
import { makePlan } from "../../src/plan/planner.ts";
import { GIB, MIB, sum } from "../../src/plan/sizes.ts";
import { continueRepeat } from "../../src/sequence/speculation.ts";
import { folder, synthetic } from "./support.ts";

/** The real widths and experts, in four layers: the tensors' shapes are all that a plan reads. */
async function plan(options: RuntimeOptions, vramMib: number, ramGib = 64) {
  const dims = { layers: 4, vocab: 512, specials: 32, experts: 2, expertsUsed: 2, pleRows: 10 };
  const file = await openGguf(await synthetic({ preset: "full", dims }));
  await file.close();
  const widen = (name: string, shape: readonly number[]) =>
    name.includes("_exps")
      ? shape.with(2, 512)
      : /gate_inp\./.test(name)
        ? shape.with(1, 512)
        : shape;
  const tensors = [...file.tensors].map(([name, tensor]) => {
    const shape = widen(name, tensor.shape);
    return [name, { ...tensor, shape, bytes: tensor.bytes * (shape === tensor.shape ? 1 : 256) }];
  });
  const metadata = new Map([...file.metadata, ["qwen4exp.expert_count", 512]]);
  const header = { files: file.files, metadata, tensors: new Map(tensors as never) };
  const resources = { vram: { budget: vramMib * MIB, context: 600 * MIB }, ram: ramGib * GIB };
  return makePlan(describeModel(header as never, options), options, resources);
}

const total = (entries: readonly { bytes: number }[]) => sum(entries.map(({ bytes }) => bytes));

describe("the plan", () => {
  test.for([1200, 1500, 2048, 3000])("fills a budget of %i MiB to within a slot", async (mib) => {
    const { summary } = await plan({}, mib);
    expect(mib * MIB - total(summary.vram)).toBeGreaterThanOrEqual(0);
    expect(mib * MIB - total(summary.vram)).toBeLessThan(1_382_400);
    expect(summary.expertMode).toBe("mirror");
  });

  test("keeps no copy in RAM when every expert has a slot for good", async () => {
    const { summary, prefill } = await plan({}, 8192);
    expect([summary.slots, prefill.borrowed]).toEqual([2048, false]);
    expect(total(summary.ram)).toBeLessThan(256 * MIB);
  });

  test.for([
    [4.4, "resident", /only those that are not in VRAM/],
    [3, "budget", /read from the file/],
  ] as const)("with %f GiB of RAM picks %s mode, and says so", async ([ram, mode, note]) => {
    const { summary } = await plan({}, 2048, ram);
    expect(summary.expertMode).toBe(mode);
    expect(summary.notes.join()).toMatch(note);
    expect(total(summary.ram)).toBeLessThan(ram * GIB);
  });

  test("turns the hyper-connections' VRAM into slots", async () => {
    const [staged, kept] = [await plan({}, 2048), await plan({ hcHost: false }, 2048)];
    const freed = (9 - 2) * 2 * 2 * 10_240 * 320; // nine pairs, less two staging slots
    expect(Math.abs(staged.summary.slots - kept.summary.slots - freed / 1_382_400)).toBeLessThan(1);
  });

  test("needs little more prefill scratch for a context 32 times as long", async () => {
    const [short, long] = [
      await plan({ context: 8192 }, 8192),
      await plan({ context: 262_144 }, 8192),
    ];
    expect(long.prefill.bytes - short.prefill.bytes).toBeLessThanOrEqual(64 * MIB);
  });

  test("names what to lower", async () => {
    await expect(plan({}, 900)).rejects.toThrow(/needs 1\.\d+ GiB of VRAM.*--context/);
    await expect(plan({ cacheSlots: 2000 }, 2048)).rejects.toThrow(/--cache-slots/);
    await expect(plan({ residentExperts: true }, 2048, 1)).rejects.toThrow(/--resident-budget-gib/);
  });
});

test("free RAM heeds the tightest cgroup above the process, whose cached files can give way", () => {
  const write = (group: string, most: string, used: number, cached: number) => {
    mkdirSync(join(folder, group), { recursive: true });
    writeFileSync(join(folder, group, "memory.max"), `${most}\n`);
    writeFileSync(join(folder, group, "memory.current"), `${used}\n`);
    writeFileSync(
      join(folder, group, "memory.stat"),
      `anon 5\ninactive_file ${cached}\nactive_file 1\n`,
    );
  };
  write("a", "1000", 900, 300);
  write("a/b", "max", 100, 0);
  expect(cgroupRoom("0::/a/b\n", folder)).toBe(401);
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
  expect([split(10, 1000), split(30, 30), split(120, 30), split(1000, 10)]).toEqual([10, 5, 2, 0]);
});

test("the CPU takes more of a prompt's experts the faster it is, and as its buffers allow", () => {
  const split = (experts: number, routes: number, readsPerFetch: number) =>
    splitExperts(Array<number>(experts).fill(routes), readsPerFetch);
  expect([0.001, 2, 6].map((reads) => split(106, 6, reads))).toEqual([0, 50, 75]);
  expect(split(5, 1, 100)).toBe(0);
  expect(split(500, 100, 1000)).toBe(20);
});

test("a repeat is continued from its longest match", () => {
  expect(continueRepeat([9, 1, 2, 3, 4, 5, 0, 1, 2, 3, 7, 9, 1, 2], 3).slice(0, 2)).toEqual([4, 5]);
  expect(continueRepeat([1, 2, 3, 4, 5, 2], 3)).toEqual([]);
  expect(continueRepeat([], 3)).toEqual([]);
});
