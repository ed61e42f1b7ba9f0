import { fileURLToPath } from "node:url";
import {
  afterAll,
  afterEach,
  beforeAll,
  beforeEach,
  describe,
  expect,
  onTestFinished,
  test,
  vi,
} from "vitest";
import {
  cudaAvailable,
  type CudaDevice,
  CudaError,
  type CudaStream,
  DeviceError,
  type Memory,
  type Module,
  openCudaDevice,
} from "../src/index.ts";
import { deviceSuite, download, expectSameBytes } from "./device-suite.ts";
import { testKernels } from "./kernels.ts";

const drivers = [
  { name: "CUDA", library: process.env.MORAINE_CUDA_DRIVER, available: cudaAvailable() },
  {
    name: "the simulator",
    library: fileURLToPath(new URL("../build/Release/simulated_gpu.so", import.meta.url)),
    available: true,
  },
];

function parametersOf(data: Memory, amount = 0): Uint8Array {
  const bytes = Buffer.alloc(16);
  bytes.writeBigUInt64LE(BigInt(data.address));
  bytes.writeUInt32LE(data.bytes / 4, 8);
  bytes.writeUInt32LE(amount, 12);
  return bytes;
}

function wordsOf(bytes: Uint8Array): Uint32Array {
  return new Uint32Array(bytes.buffer, bytes.byteOffset, bytes.length / 4);
}

for (const { name, library, available } of drivers) {
  describe.skipIf(!available)(`on ${name}`, () => {
    // Keeps the primary context alive between tests: creating it takes a good part of a second.
    let keeper: CudaDevice;
    beforeAll(() => {
      vi.stubEnv("MORAINE_CUDA_DRIVER", library);
      keeper = openCudaDevice();
    });
    afterAll(async () => {
      vi.unstubAllEnvs();
      await keeper.close();
    });

    describe("as a device", () => deviceSuite(openCudaDevice));
    describe("kernels and graphs", kernelSuite);
  });
}

test("without a driver, no GPU is available and opening says why", () => {
  vi.stubEnv("MORAINE_CUDA_DRIVER", "/nowhere/libcuda.so.1");
  onTestFinished(() => void vi.unstubAllEnvs());
  expect(cudaAvailable()).toBe(false);
  expect(() => openCudaDevice()).toThrow(/Cannot load the NVIDIA driver: \/nowhere/);
});

function kernelSuite(): void {
  let device: CudaDevice;
  let stream: CudaStream;
  let module: Module;
  beforeEach(() => {
    device = openCudaDevice();
    stream = device.createStream();
    module = device.loadModule(testKernels(device.computeCapability));
  });
  afterEach(() => device.close());

  function add(data: Memory, amount: number, overlap = false): void {
    const grid = [Math.ceil(data.bytes / 4 / 128)] as const;
    const parameters = parametersOf(data, amount);
    stream.launch(module.kernel("add"), { grid, block: [128], parameters, overlap });
  }

  async function distinctWords(data: Memory): Promise<number[]> {
    await stream.synchronize();
    return [...new Set(wordsOf(await download(device, data)))];
  }

  test("knows its size and generation", () => {
    expect(device.multiprocessors).toBeGreaterThan(0);
    expect(device.sharedBytesPerBlock).toBeGreaterThanOrEqual(99 * 1024);
    expect(device.computeCapability).toBeGreaterThanOrEqual(75);
  });

  test("a kernel works on device memory, and on pinned RAM in place", async () => {
    const ram = await device.allocateHost(4004, { pin: true });
    for (const data of [device.allocate(4004), ram]) {
      stream.fill(data, 0);
      add(data, 3);
      add(data.slice(4000), 4);
      expect(await distinctWords(data)).toEqual([3, 7]);
    }
  });

  test("the limit on shared memory follows the launch", async () => {
    for (const count of [16, 16 * 1024, 100]) {
      const ram = await device.allocateHost(4 * count, { pin: true });
      const rising = Uint32Array.from({ length: count }, (_, index) => index);
      wordsOf(ram.view()).set(rising);
      // Its parameters end in four bytes of padding, as a C struct of them would.
      const launch = { sharedBytes: ram.bytes, parameters: parametersOf(ram) };
      stream.launch(module.kernel("reverse"), { grid: [1], block: [1], ...launch });
      await stream.synchronize();
      expectSameBytes(ram.view(), new Uint8Array(rising.toReversed().buffer));
    }
  });

  test("overlapping kernels stay in order, in a stream and in a graph", async () => {
    const data = device.allocate(1 << 18);
    const chain = () => {
      for (let link = 0; link < 50; link++) add(data, 1, true);
    };
    stream.fill(data, 0);
    chain();
    const graph = stream.capture(chain);
    stream.replay(graph);
    stream.replay(graph);
    expect(await distinctWords(data)).toEqual([150]);
  });

  test.for([true, false])("a graph reads RAM anew at each replay, pinned: %s", async (pin) => {
    const [input, output] = await Promise.all([1, 2].map(() => device.allocateHost(12, { pin })));
    const data = device.allocate(8);
    const graph = stream.capture(() => {
      stream.fill(data, 0);
      stream.copy(data.slice(0, 4), input.slice(0, 4));
      add(data, 10, true);
      stream.copy(output.slice(0, 8), data);
      stream.fill(output.slice(8), 255);
    });
    await stream.synchronize();
    expect([...wordsOf(output.view())]).toEqual([0, 0, 0]);
    for (const value of [1, 2]) {
      wordsOf(input.view())[0] = value;
      stream.replay(graph);
      await stream.synchronize();
      expect([...wordsOf(output.view())]).toEqual([value + 10, 10, 0xffffffff]);
    }
  });

  test("a capture that throws leaves the stream usable", async () => {
    const [data, spare] = [device.allocate(4), device.allocate(4)];
    stream.fill(data, 0);
    const record = () => {
      add(data, 1);
      spare.free();
      stream.capture(() => {});
    };
    expect(() => stream.capture(record)).toThrow(/while a graph is being captured/);
    add(data, 2);
    expect(await distinctWords(data)).toEqual([2]);
  });

  test("a graph or a kernel dies with what it uses", () => {
    const [data, other] = [device.allocate(4), device.allocate(4)];
    const filling = stream.capture(() => stream.fill(other, 0));
    const adding = stream.capture(() => add(data, 1));
    const kernel = module.kernel("add");
    other.free();
    module.free();
    expect(() => stream.replay(filling)).toThrow(/memory was used after/);
    expect(() => stream.replay(adding)).toThrow(/module was used after/);
    const launch = { grid: [1], block: [1], parameters: parametersOf(data) } as const;
    expect(() => stream.launch(kernel, launch)).toThrow(/module was used after/);
  });

  test("the driver's refusals name the call, and leave the device usable", async () => {
    const data = device.allocate(4);
    const launch = { grid: [1], block: [2048], parameters: parametersOf(data) } as const;
    expect(() => device.allocate(2 ** 44)).toThrow(
      expect.objectContaining({ call: "cuMemAlloc", code: "CUDA_ERROR_OUT_OF_MEMORY" }),
    );
    expect(() => device.loadModule(Buffer.from("not a module"))).toThrow(CudaError);
    expect(() => module.kernel("absent")).toThrow(/cuModuleGetFunction\(absent\)/);
    expect(() => stream.launch(module.kernel("add"), launch)).toThrow(/cuLaunchKernelEx.* add /);
    expect(() => openCudaDevice(99)).toThrow(DeviceError);
    stream.fill(data, 0);
    expect(await distinctWords(data)).toEqual([0]);
  });

  test("parameters of the wrong size are refused", () => {
    const launch = { grid: [1], block: [1], parameters: new Uint8Array(12) } as const;
    expect(() => stream.launch(module.kernel("add"), launch)).toThrow(/takes 16 bytes .* not 12/);
  });
}
