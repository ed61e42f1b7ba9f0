// Seeded random use of a cache under a budget, over a real file. disk.test.ts runs it in a process
// whose reads misbehave. It prints its counts, and throws if a block is ever wrong.

import assert from "node:assert/strict";
import { rmSync, writeFileSync } from "node:fs";
import { openHostDevice } from "@moraine/cuda-runtime";
import { cacheFootprint, openExpertCache } from "../src/index.ts";
import { Random } from "./routing.ts";

const [path, seeds] = [process.argv[2], Number(process.argv[3])];
const counts = { shipped: 0, loaded: 0, failed: 0, cancelled: 0, loans: 0 };
const range = (length: number) => Array.from({ length }, (_, i) => i);

/** No block starts or ends on a sector. */
const sizes = range(192).map((block) => (block % 16 < 8 ? 9001 : 30_011));
const starts = sizes.map((_, block) => sizes.slice(0, block).reduce((a, b) => a + b, 77));
const contents = Buffer.alloc(starts.at(-1)! + sizes.at(-1)!);
for (let at = 0; at < contents.length; at++) contents[at] = Math.imul(at, at >> 3) >>> 11;
writeFileSync(path, contents);
const expected = (block: number) => contents.subarray(starts[block], starts[block] + sizes[block]);
const check = (block: number, bytes: Uint8Array) =>
  assert.ok(expected(block).equals(bytes.subarray(0, sizes[block])), `block ${block} is corrupt`);

async function tolerate(work: Promise<unknown>): Promise<boolean> {
  try {
    await work;
    return true;
  } catch (error) {
    if (/cancelled/.test(String(error))) counts.cancelled++;
    else if (String(error).includes(path)) counts.failed++;
    else throw error;
    return false;
  }
}

async function run(seed: number): Promise<void> {
  const random = new Random(seed);
  const device = openHostDevice({
    hostileSeed: seed,
    pinLimitBytes: [undefined, 0, 9e5][seed % 3],
  });
  const file = device.mapFile(path, { direct: true });
  const pieces = (block: number) => [
    { offset: 0, source: file.slice(starts[block], sizes[block]) },
  ];
  const buffers = new Map<number, ReturnType<typeof file.slice>>();
  const allocateHost = device.allocateHost.bind(device);
  device.allocateHost = async (bytes, options) => {
    const buffer = await allocateHost(bytes, options);
    buffers.set(buffer.hostAddress, buffer);
    return buffer;
  };
  const shape = { slots: 40, mode: "budget", budgetBytes: 0.45 * contents.length } as const;
  const cache = await openExpertCache({ device, source: { sizes, pieces }, ...shape });
  const arenaBytes = cacheFootprint({ sizes, ...shape }).deviceBytes;
  const stream = device.createStream();
  const landing = device.allocate(32 * 32_768);
  const targets = range(32).map((i) => landing.slice(32_768 * i, 32_768));
  const bufferAt = (address: number, bytes: number) => {
    const [start, owner] = [...buffers].find(
      ([at, { bytes }]) => at <= address && address < at + bytes,
    )!;
    return owner.slice(address - start, bytes);
  };

  /** As a prompt does: several shipments, of which the later wait for the earlier. */
  async function ship(blocks: number[]): Promise<void> {
    const window = cache.begin();
    const cancels = random.chance(0.2);
    const half = blocks.length >> 1;
    const first = window.ship(blocks.slice(0, half), targets, stream);
    const ready = first.then(() => (cancels ? Promise.reject(new Error("cancelled")) : undefined));
    const second = window.ship(blocks.slice(half), targets.slice(half), stream, ready);
    const arrived = await Promise.all([tolerate(first), tolerate(second)]);
    await stream.synchronize();
    window.end();
    for (const [i, block] of blocks.entries()) {
      if (!arrived[i < half ? 0 : 1]) continue;
      check(block, targets[i].view());
      counts.shipped++;
    }
  }

  /** As decoding does: the reader itself reads the source into the spare buffers. */
  async function decode(used: number[]): Promise<void> {
    const window = cache.begin();
    cache.maintain();
    const loaded = cache.poolSizes.map(() => [] as number[]);
    for (const block of used) {
      const place = cache.locate(block);
      const pool = cache.poolSizes.indexOf(sizes[block]);
      const spare = window.spareBuffers[pool].at(loaded[pool].length);
      if (place.tier !== "source") check(block, (place.memory as typeof landing).view());
      else if (spare) {
        const copy = { target: bufferAt(spare, sizes[block]), source: pieces(block)[0].source };
        if (await tolerate(device.copyHost([copy]))) counts.loaded += +!!loaded[pool].push(block);
      }
    }
    window.end({ used, tokens: 1, fetched: [], loaded });
    await new Promise(setImmediate);
  }

  const loans: { memory: typeof landing; release(): void }[] = [];
  for (let step = 0; step < 150; step++) {
    if (random.chance(0.15)) writeFileSync(`${path}.now`, "");
    const some = [
      ...new Set(range(24).map(() => (step + random.below(1 + random.below(192))) % 192)),
    ];
    const action = random.below(12);
    if (action < 3) await ship(some);
    else if (action === 3)
      await tolerate(cache.read(some[0]).then((bytes) => check(some[0], bytes)));
    else if (action === 4)
      cache.observeTotals(
        range(192).map(() => random.below(50)),
        500,
      );
    else if (action === 5 && loans.length < 2) {
      // The second loan adjoins the first, and so shares a slot with it.
      const offset = loans[0] ? arenaBytes >> 2 : 0;
      await tolerate(cache.lend(arenaBytes >> 2, offset).then((loan) => loans.push(loan as never)));
      counts.loans++;
    } else if (action === 6) loans.pop()?.release();
    else await decode(some);
    for (const { memory } of loans) memory.view().fill(0);
    rmSync(`${path}.now`, { force: true });
    cache.checkInvariants();
  }
  for (const block of range(192)) check(block, await cache.read(block));
  await cache.close();
  await device.close();
}

for (const seed of range(seeds)) await run(seed);
console.log(JSON.stringify(counts));
