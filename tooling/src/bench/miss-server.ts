// Times the CPU's answer to the GPU's misses, with this thread in the GPU's place. The experts are
// random, in the shape of Qwen3.8-Flash-Next's, and too many for any CPU cache.
// Run it with: tsx --conditions=@moraine/source tooling/src/bench/miss-server.ts --help

import { randomFillSync } from "node:crypto";
import { availableParallelism } from "node:os";
import { openHostDevice, type HostMemory } from "@moraine/cuda-runtime";
import { blockFormat, rowBytes, TENSOR_TYPES, type TensorType, toHalf } from "@moraine/gguf";
import { Command, Option } from "commander";
import { addon, instructionSet } from "../../../packages/engine/src/backend/addon.ts";
import { offsetOf, pack, sizeOf } from "../../../packages/engine/src/backend/structs.ts";

const program = new Command("miss-server")
  .argument("[threads...]", "the sizes of the pool to try")
  .addOption(
    new Option("--type <name>", "of the gate and up matrices; down is Q2_0")
      .choices(TENSOR_TYPES)
      .default("Q2_0"),
  )
  .parse();
const { type } = program.opts<{ type: TensorType }>();

const WIDTH = 2560;
const HIDDEN = 640;
const USED = 10;
const EXPERTS = 1024;
const REQUESTS = 1000;
const GAP_MILLISECONDS = 0.04;
const PART_BYTES = HIDDEN * rowBytes(type, WIDTH);
const BLOCK_BYTES = 2 * PART_BYTES + WIDTH * rowBytes("Q2_0", HIDDEN);
const POSTED = offsetOf("Mailbox", "posted") / 4;
const SERVED = offsetOf("Mailbox", "served") / 4;

const device = openHostDevice();
const pointer = (memory: HostMemory, offset = 0) => ({ address: memory.hostAddress + offset });

async function randomBank() {
  const block = randomFillSync(Buffer.alloc(BLOCK_BYTES));
  // Most formats start a block with its scale.
  for (let at = 0; at < BLOCK_BYTES; at += blockFormat(at < 2 * PART_BYTES ? type : "Q2_0").bytes) {
    block.writeUInt16LE(toHalf(0.01), at);
  }
  const memory = await device.allocateHost(EXPERTS * BLOCK_BYTES);
  const table = await device.allocateHost(8 * EXPERTS);
  const entries = new BigUint64Array(table.view().buffer);
  for (let expert = 0; expert < EXPERTS; expert++) {
    memory
      .slice(expert * BLOCK_BYTES, BLOCK_BYTES)
      .view()
      .set(block);
    entries[expert] = BigInt(memory.hostAddress + expert * BLOCK_BYTES);
  }
  const part = (index: number, rows: number, columns: number, own = type) => ({
    matrix: {
      data: pointer(memory, index * PART_BYTES),
      format: blockFormat(own).id,
      rows,
      columns,
      rowBytes: rowBytes(own, columns),
    },
    fileStride: BLOCK_BYTES,
    offset: index * PART_BYTES,
  });
  const parts = { gate: part(0, HIDDEN, WIDTH), up: part(1, HIDDEN, WIDTH) };
  const bank = { experts: EXPERTS, firstBlock: 0, blockBytes: BLOCK_BYTES, index: 0 };
  const inRam = { copyFunction: null, spares: null, overflow: null, pools: 0 };
  return {
    bank: pack("ExpertBank", { ...parts, down: part(2, WIDTH, HIDDEN, "Q2_0"), ...bank }),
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

const asked = program.args.map(Number);
const rows = [];
for (const threads of asked.length > 0 ? asked : [Math.max(1, availableParallelism() - 2)]) {
  const pool = new (addon().Pool)(threads, instructionSet());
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
console.log(`Requests for one token, on ${instructionSet()}`);
console.table(rows);
await device.close();
