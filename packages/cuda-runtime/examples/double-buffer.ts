// Sends blocks through two device slots and back, uploading one while the other downloads.
// Without a GPU it runs on the hostile host device: remove either `wait`, and blocks get damaged.

import { randomFillSync } from "node:crypto";
import { cudaAvailable, openCudaDevice, openHostDevice } from "@moraine/cuda-runtime";

const BLOCKS = 16;
const BYTES = 2 ** 20;

const device = cudaAvailable() ? openCudaDevice() : openHostDevice({ hostileSeed: 1 });
const input = await device.allocateHost(BLOCKS * BYTES, { pin: true });
const output = await device.allocateHost(BLOCKS * BYTES, { pin: true });
randomFillSync(input.view());

const [up, down] = [device.createStream(), device.createStream()];
const slots = [0, 1].map(() => ({
  memory: device.allocate(BYTES),
  filled: device.createEvent(),
  emptied: device.createEvent(),
}));

for (let block = 0; block < BLOCKS; block++) {
  const { memory, filled, emptied } = slots[block % 2];
  up.wait(emptied);
  up.copy(memory, input.slice(block * BYTES, BYTES));
  up.record(filled);
  down.wait(filled);
  down.copy(output.slice(block * BYTES, BYTES), memory);
  down.record(emptied);
}
await down.synchronize();

const intact = Buffer.compare(input.view(), output.view()) === 0;
console.log(`${device.name}: ${BLOCKS} blocks arrived ${intact ? "intact" : "damaged"}.`);
await device.close();
