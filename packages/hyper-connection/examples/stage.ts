// Places eight random pairs with their originals in RAM, and reads them as a prefill would.
// It runs on the GPU if there is one.

import { cudaAvailable, openCudaDevice, openHostDevice } from "@moraine/cuda-runtime";
import { placementBytes, placePairs } from "@moraine/hyper-connection";

const device = cudaAvailable() ? openCudaDevice() : openHostDevice();

// A model's matrices would be slices of `device.mapFile(path)`.
async function randomMatrix(columns: number, rows: number) {
  const weights = new Float32Array(columns * rows).map(() => Math.random() - 0.5);
  const memory = await device.allocateHost(weights.byteLength);
  memory.view().set(new Uint8Array(weights.buffer));
  return { type: "F32" as const, columns, rows, memory };
}

const pairs = await Promise.all(
  Array.from({ length: 8 }, async () => ({
    down: await randomMatrix(1024, 64),
    up: await randomMatrix(64, 1024),
  })),
);
for (const host of [false, true]) console.log({ host }, placementBytes(pairs, { q8: true, host }));

const placement = await placePairs({ device, pairs, q8: true, host: true });
console.log(`Decoding reads ${placement.decode(0).down.type}.`);

const stream = device.createStream();
const last = pairs[pairs.length - 1].up.memory;
const result = await device.allocateHost(last.bytes, { pin: true });
const sweep = placement.sweep(stream);
for (const index of pairs.keys()) {
  stream.copy(result, sweep.acquire(index).up.memory); // a model would launch its kernels here
  sweep.release(index);
}
sweep.end();
await stream.synchronize();

const exact = Buffer.compare(result.view(), last.view()) === 0;
console.log(`Prefill staged ${placement.counters.stagedBytes} bytes; exact: ${exact}.`);
await placement.close();
await device.close();
