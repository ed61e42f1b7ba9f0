// The simulator stands in for a GPU only if faulty kernels fail on it.

import { fileURLToPath } from "node:url";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { type CudaDevice, openCudaDevice } from "../src/index.ts";

const THREADS = 256;

let device: CudaDevice;
beforeEach(() => {
  const library = new URL("../build/Release/simulated_gpu.so", import.meta.url);
  vi.stubEnv("MORAINE_CUDA_DRIVER", fileURLToPath(library));
  device = openCudaDevice();
});
afterEach(async () => {
  vi.unstubAllEnvs();
  await device.close();
});

/** A thread's word of the data is at %word, and its word of shared memory at %cell. */
const kernelOf = (body: string) => `.version 8.0
.target sm_90
.address_size 64
.shared .align 16 .b8 cells[${4 * THREADS}];
.visible .entry kernel(.param .u64 data) {
  .reg .b32 %cell, %other, %value;
  .reg .b64 %word;
  ld.param.u64 %word, [data];
  mad.wide.u32 %word, %tid.x, 4, %word;
  mov.u32 %cell, cells;
  mad.lo.u32 %cell, %tid.x, 4, %cell;
  ${body}
  ret;
}`;

/** Runs the kernel `times` over words that start at 1, and gives the distinct words after it. */
async function run(body: string, times = 1): Promise<number[]> {
  const kernel = device.loadModule(Buffer.from(kernelOf(body))).kernel("kernel");
  const data = await device.allocateHost(4 * THREADS, { pin: true });
  const words = new Int32Array(data.view().buffer).fill(1);
  const parameters = new Uint8Array(BigUint64Array.of(BigInt(data.address)).buffer);
  const stream = device.createStream();
  for (let i = 0; i < times; i++) {
    stream.launch(kernel, { grid: [1], block: [THREADS], parameters, overlap: true });
  }
  await stream.synchronize();
  return [...new Set(words)];
}

test.for([
  {
    wait: "bar.sync 0;",
    before: "st.shared.u32 [%cell], 2; xor.b32 %other, %cell, 128;",
    after: "ld.shared.u32 %value, [%other]; st.global.u32 [%word], %value;",
    times: 1,
    expected: 2,
  },
  {
    wait: "cp.async.wait_group 0;",
    before: "cp.async.ca.shared.global [%cell], [%word], 4; cp.async.commit_group;",
    after: "ld.shared.u32 %value, [%cell]; atom.global.add.u32 %value, [%word], %value;",
    times: 1,
    expected: 2,
  },
  {
    wait: "griddepcontrol.wait;",
    before: "griddepcontrol.launch_dependents;",
    after: `ld.global.u32 %value, [%word]; griddepcontrol.wait;
      add.u32 %value, %value, 1; st.global.u32 [%word], %value;`,
    times: 3,
    expected: 4,
  },
])("a kernel that lacks its $wait goes wrong", async ({ wait, before, after, times, expected }) => {
  expect(await run(before + wait + after, times)).toEqual([expected]);
  expect(await run(before + after, times)).not.toEqual([expected]);
});

test("a bulk copy over what was loaded needs a proxy fence", async () => {
  const before =
    "ld.shared.u32 %value, [%cell]; and.b32 %cell, %cell, -16; and.b64 %word, %word, -16;";
  const copy =
    "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%cell], [%word], 16, [%cell];";
  expect(await run(`${before} fence.proxy.async.shared::cta; ${copy}`)).toEqual([1]);
  await expect(run(before + copy)).rejects.toThrow(/may overtake a load/);
});

test.for([
  ["ld.global.u32 %value, [%word+4];", /kernel: an access outside every allocation, at ld.global/],
  ["st.shared.u32 [%cell+4], 0;", /past the end/],
  ["ld.global.u64 %word, [%word];", /misaligned/],
  ["brev.b32 %value, 1;", /brev.b32 is not simulated/],
] as const)("%s is a fault", async ([body, message]) => {
  await expect(run(body)).rejects.toThrow(message);
});
