// A short run of the leak benchmark. The heap and resident RAM settle slowly, so only the long run
// judges them.

import { closeSync, openSync } from "node:fs";
import { type Device, openCudaDevice } from "@moraine/cuda-runtime";
import { DEMO_MODEL, planModel } from "@moraine/engine";
import { expect, onTestFinished, test } from "vitest";
import { loadAndDispose, watch } from "../src/bench/leaks.ts";

const hasCuda = (await planModel(DEMO_MODEL)).device === "cuda";
const CACHED = { context: 256, threads: 2, cacheSlots: 16, residentExperts: true, hcHost: true };

async function leaked(round: () => Promise<void>, gpu?: Device): Promise<string[]> {
  const trends = await watch(round, 3, gpu);
  const names = trends.filter(({ leaks }) => leaks).map(({ quantity }) => quantity);
  return names.filter((name) => !/heap|resident/.test(name));
}

test("a model on the CPU gives back all that it took", async () => {
  const round = () => loadAndDispose(DEMO_MODEL, { ...CACHED, device: "cpu" });
  expect(await leaked(round)).toEqual([]);
});

test.skipIf(!hasCuda)("a model on CUDA gives back all that it took", async () => {
  const gpu = openCudaDevice();
  onTestFinished(() => gpu.close());
  const round = () => loadAndDispose(DEMO_MODEL, { ...CACHED, device: "cuda" });
  expect(await leaked(round, gpu)).toEqual([]);
});

test("a descriptor and a buffer that are kept show as leaks", async () => {
  const kept: [number, Uint8Array][] = [];
  onTestFinished(() => kept.forEach(([descriptor]) => closeSync(descriptor)));
  const round = async () => void kept.push([openSync(DEMO_MODEL, "r"), new Uint8Array(2 ** 16)]);
  expect(await leaked(round)).toEqual(["file descriptors", "array buffers (KiB)"]);
});
