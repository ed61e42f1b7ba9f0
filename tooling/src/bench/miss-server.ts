// Times the CPU's answer to the GPU's misses, with this thread in the GPU's place. The experts are
// random, in the shape and format of Qwen3.8-Flash-Next at 2 bits, and too many for any CPU cache.
// Run it with: tsx --conditions=@moraine/source tooling/src/bench/miss-server.ts [THREADS...]

import { randomFillSync } from "node:crypto";
import { availableParallelism } from "node:os";
import { openHostDevice, type HostMemory } from "@moraine/cuda-runtime";
import { blockFormat, rowBytes, toHalf } from "@moraine/gguf";
import { addon } from "../../../packages/engine/src/backend/addon.ts";
import { offsetOf, pack, sizeOf } from "../../../packages/engine/src/backend/structs.ts";

const WIDTH = 2560;
const HIDDEN = 640;
const USED = 10;
const EXPERTS = 1024;
const REQUESTS = 1000;
const GAP_MILLISECONDS = 0.04;
const PART_BYTES = HIDDEN * rowBytes("Q2_0", WIDTH);
const BLOCK_BYTES = 3 * PART_BYTES;
const POSTED = offsetOf("Mailbox", "posted") / 4;
const SERVED = offsetOf("Mailbox", "served") / 4;

const device = openHostDevice();
const pointer = (memory: HostMemory, offset = 0) => ({ address: memory.hostAddress + offset });

async function randomBank() {
  const block = randomFillSync(Buffer.alloc(BLOCK_BYTES));
  for (let at = 0; at < BLOCK_BYTES; at += blockFormat("Q2_0").bytes) {
    block.writeUInt16LE(toHalf(0.01), at);
  }
  const memory = await device.allocateHost(EXPERTS * BLOCK_BYTES);
  const table = await device.allocateHost(8 * EXPERTS);
  const entries = new BigUint64Array(table.view().buffer);
  for (let expert = 0; expert < EXPERTS; expert++) {
    memory.view().set(block, expert * BLOCK_BYTES);
    entries[expert] = BigInt(memory.hostAddress + expert * BLOCK_BYTES);
  }
  const part = (index: number, rows: number, columns: number) => ({
    matrix: {
      data: pointer(memory, index * PART_BYTES),
      format: blockFormat("Q2_0").id,
      rows,
      columns,
      rowBytes: rowBytes("Q2_0", columns),
    },
    fileStride: BLOCK_BYTES,
    offset: index * PART_BYTES,
  });
  const parts = { gate: part(0, HIDDEN, WIDTH), up: part(1, HIDDEN, WIDTH) };
  const bank = { experts: EXPERTS, firstBlock: 0, blockBytes: BLOCK_BYTES, index: 0 };
  const inRam = { copyFunction: null, spares: null, overflow: null, pools: 0 };
  return {
    bank: pack("ExpertBank", { ...parts, down: part(2, WIDTH, HIDDEN), ...bank }),
    tiers: pack("HostTiers", { hostTable: pointer(table), ...inRam }),
  };
}

let nextExpert = 0;

/** Microseconds from posting to the answer, for each request, sorted. */
function timeRequests(mailbox: Int32Array, count: number): number[] {
  const times = Array.from({ length: REQUESTS }, () => {
    const misses = Array.from({ length: count }, (_, route) => [nextExpert++ % EXPERTS, route]);
    mailbox.set([0, USED, count, ...misses.flat()], POSTED + 1);
    const start = performance.now();
    const ticket = Atomics.add(mailbox, POSTED, 1) + 1;
    while (Atomics.load(mailbox, SERVED) !== ticket);
    const end = performance.now();
    while (performance.now() < end + GAP_MILLISECONDS);
    return 1000 * (end - start);
  });
  return times.sort((a, b) => a - b);
}

const { bank, tiers } = await randomBank();
const mailbox = await device.allocateHost(sizeOf("Mailbox"));
const inputs = await device.allocateHost(4 * WIDTH);
const outputs = await device.allocateHost(4 * WIDTH * USED);
inputs
  .view()
  .set(new Uint8Array(Float32Array.from({ length: WIDTH }, (_, i) => Math.sin(i)).buffer));
const handOff = { mailbox: pointer(mailbox), inputs: pointer(inputs), outputs: pointer(outputs) };

const [instructionSet] = addon().instructionSets;
const asked = process.argv.slice(2).map(Number);
const rows = [];
for (const threads of asked.length > 0 ? asked : [Math.max(1, availableParallelism() - 2)]) {
  const pool = new (addon().Pool)(threads, instructionSet);
  pool.attach(pack("HandOff", { ...handOff, waitMilliseconds: 0 }), [bank], tiers);
  pool.serve();
  for (const experts of [0, 1, 2, 3, 8]) {
    const times = timeRequests(new Int32Array(mailbox.view().buffer), experts);
    const at = (share: number) => Number(times[Math.floor(share * REQUESTS)].toFixed(1));
    const rate = Number(((experts * BLOCK_BYTES) / at(0.5) / 1000).toFixed(1));
    rows.push({ threads, experts, "median, µs": at(0.5), "p99, µs": at(0.99), "GB/s": rate });
  }
  pool.close();
}
console.log(`Requests for one token, on ${instructionSet}`);
console.table(rows);
await device.close();
