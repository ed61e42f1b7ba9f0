// Measures opening MODEL. With PATTERN, also dequantising each type and converting what matches.

import { randomBytes } from "node:crypto";
import { rm, stat } from "node:fs/promises";
import { convertToQ8, dequantize, openGguf, rowBytes, TENSOR_TYPES } from "../src/index.ts";

const [path, pattern] = process.argv.slice(2);
if (!path) {
  console.error("usage: measure.ts MODEL [PATTERN]");
  process.exit(2);
}

async function milliseconds(work: () => unknown): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

async function reportOnce<T>(what: string, work: () => T | Promise<T>): Promise<T> {
  const [start, before] = [performance.now(), process.cpuUsage()];
  const result = await work();
  const { user, system } = process.cpuUsage(before);
  const [wall, cpu] = [performance.now() - start, (user + system) / 1000];
  console.log(`${what}: ${wall.toFixed(0)} ms, ${cpu.toFixed(0)} ms of CPU`);
  return result;
}

const model = await reportOnce("first open", () => openGguf(path));
await reportOnce("first use of every value", () => [...model.metadata.values()]);
await model.close();
if (pattern === undefined) process.exit();

const out = new Float32Array(2 ** 20);
for (const type of TENSOR_TYPES) {
  const bytes = randomBytes(rowBytes(type, out.length));
  let best = Infinity;
  for (let run = 0; run < 5; run++) {
    best = Math.min(best, await milliseconds(() => dequantize(type, bytes, out)));
  }
  console.log(`${type}: ${(out.length / best / 1000).toFixed(0)} million weights/s`);
}

const output = `${path}.${process.pid}.converted`;
const converting = await milliseconds(() => convertToQ8(path, output, pattern));
const [from, to] = await Promise.all(
  [path, output].map(async (file) => (await stat(file)).size / 1e9),
);
await rm(output);
const peak = (process.resourceUsage().maxRSS * 1024) / 1e6;
console.log(
  `convert: ${from.toFixed(2)} GB to ${to.toFixed(2)} GB in ${(converting / 1000).toFixed(0)} s, ` +
    `peak memory ${peak.toFixed(0)} MB`,
);
