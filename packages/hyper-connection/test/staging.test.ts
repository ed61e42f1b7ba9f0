import { type HostDeviceOptions, openHostDevice } from "@moraine/cuda-runtime";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { placePairs } from "../src/index.ts";
import { misreads, randomPairs, same } from "./fixture.ts";

const TYPES = ["BF16", "F16", "Q8_0", "F32", "BF16", "BF16", "F16", "BF16"] as const;
const ALL = [...TYPES.keys()];

async function stage(options: HostDeviceOptions) {
  const device = openHostDevice(options);
  onTestFinished(() => device.close());
  const pairs = await randomPairs(device, TYPES);
  const created = vi.spyOn(device, "createStream");
  const placement = await placePairs({ device, pairs, q8: true, host: true });
  const stagingStream = created.mock.results.at(-1)!.value;
  return { device, pairs, placement, stagingStream, stream: device.createStream() };
}

test("in any order of the device, sweeps that skip and stop read the originals", async () => {
  const sweeps = fc.array(fc.subarray(ALL), { maxLength: 4 });
  const property = fc.asyncProperty(fc.nat(), sweeps, async (hostileSeed, visits) => {
    const staged = await stage({ hostileSeed });
    expect(await misreads(staged, staged.pairs, visits)).toBe(0);
  });
  await fc.assert(property, { seed: 1, numRuns: 40 });
});

test.for([
  { wait: "the fill waiting for readers", on: "stagingStream" },
  { wait: "the reader waiting for the fill", on: "stream" },
] as const)("without $wait, readers see wrong bytes", async ({ on }) => {
  let caught = 0;
  for (let hostileSeed = 0; hostileSeed < 20; hostileSeed++) {
    const staged = await stage({ hostileSeed });
    vi.spyOn(staged[on], "wait").mockImplementation(() => {});
    if ((await misreads(staged, staged.pairs, [ALL, ALL, ALL])) > 0) caught++;
  }
  expect(caught).toBeGreaterThan(10);
});

test("the next pair is staged while this one is read, and no further", async () => {
  const { placement, pairs, stream } = await stage({});
  let finishReading!: () => void;
  const sweep = placement.sweep(stream);
  const first = sweep.acquire(4);
  stream.run(() => new Promise((resolve) => (finishReading = resolve)));
  sweep.release(4);
  const second = sweep.acquire(5);
  const shows = (pair, index) => same(pair.up.memory.view(), pairs[index].up.memory.view());
  expect([shows(first, 4), shows(second, 5)]).toEqual([true, true]);
  finishReading();
  await stream.synchronize();
  expect(shows(first, 6)).toBe(true);
});

test("a sweep holds two pairs at most, and only goes forward", async () => {
  const staged = await stage({ hostileSeed: 1 });
  const sweep = staged.placement.sweep(staged.stream);
  sweep.acquire(0);
  sweep.acquire(1);
  expect(() => sweep.acquire(3)).toThrow(/both slots are held/);
  expect(() => sweep.acquire(1)).toThrow(/from 1 to 1/);
  expect(() => sweep.acquire(8)).toThrow(/no pair 8/);
  expect(() => sweep.release(2)).toThrow(/does not hold/);
  expect(await misreads(staged, staged.pairs, [ALL])).toBe(0);
  expect(() => sweep.acquire(7)).toThrow(/has ended/);
});

test.for(["now", "later"] as const)("a copy that fails %s fails one sweep only", async (when) => {
  let untilFailure = Infinity;
  const failCopy = () => (--untilFailure === 0 ? when : undefined);
  const staged = await stage({ hostileSeed: 5, failCopy });
  untilFailure = 6;
  await expect(misreads(staged, staged.pairs, [ALL])).rejects.toThrow(/failCopy/);
  expect(await misreads(staged, staged.pairs, [ALL])).toBe(0);
});
