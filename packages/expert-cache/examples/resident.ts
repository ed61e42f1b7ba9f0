// Caches 256 blocks in 64 slots, with RAM for the others only, and reads a hot set of them.
// It runs on a GPU if there is one, and on the host device otherwise.

import { cudaAvailable, openCudaDevice, openHostDevice } from "@moraine/cuda-runtime";
import { openExpertCache } from "@moraine/expert-cache";

const BLOCKS = 256;
const BYTES = 4096;
const device = cudaAvailable() ? openCudaDevice() : openHostDevice();

// A real source is usually `device.mapFile(path)`. Here block n is the byte n, over and over.
const file = await device.allocateHost(BLOCKS * BYTES);
for (let block = 0; block < BLOCKS; block++)
  file
    .slice(block * BYTES, BYTES)
    .view()
    .fill(block);

const cache = await openExpertCache({
  device,
  source: {
    sizes: new Int32Array(BLOCKS).fill(BYTES),
    pieces: (block) => [{ offset: 0, source: file.slice(block * BYTES, BYTES) }],
  },
  slots: 64,
  mode: "resident",
});

const hot = Array.from({ length: 32 }, (_, i) => 100 + i);
const stream = device.createStream();
const result = await device.allocateHost(hot.length * BYTES, { pin: true });

/** One window. A copy stands in for the kernel that would read each block. */
async function readHotBlocks(): Promise<void> {
  const window = cache.begin();
  hot.forEach((block, i) => {
    const place = cache.locate(block);
    const memory = place.tier === "source" ? file.slice(block * BYTES, BYTES) : place.memory;
    stream.copy(result.slice(i * BYTES, BYTES), memory);
  });
  cache.maintain(); // while the device works
  await stream.synchronize();
  window.end({ used: hot, tokens: 1, fetched: [] });
  if (result.view().some((byte, at) => byte !== hot[Math.floor(at / BYTES)])) {
    throw new Error("a block changed");
  }
}

for (let round = 1; round <= 5; round++) {
  const { hits } = cache.counters;
  for (let i = 0; i < 8; i++) await readHotBlocks();
  const rate = (cache.counters.hits - hits) / (8 * hot.length);
  console.log(`round ${round}: ${Math.round(100 * rate)}% hits`);
}

// A program can also choose for itself.
await cache.settle();
const newcomer = [...Array(BLOCKS).keys()].findIndex(
  (block) => cache.locate(block).tier === "host",
);
await cache.exchange([{ newcomer, victim: hot[0] }]);
const { exchanges, hostCopyBytes } = cache.counters;
console.log(`${exchanges} exchanges on ${device.name}, ${hostCopyBytes} bytes copied on the host`);

await cache.close();
await device.close();
