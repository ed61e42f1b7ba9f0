import {
  cudaAvailable,
  type Device,
  type HostMemory,
  openCudaDevice,
  openHostDevice,
} from "@moraine/cuda-runtime";
import { describe, expect, onTestFinished, test } from "vitest";
import { type Matrix, placementBytes, placePairs } from "../src/index.ts";
import { holds, misreads, randomMatrix, randomPair, randomPairs, referenceQ8 } from "./fixture.ts";

const MODES = [
  { q8: false, host: false },
  { q8: true, host: false },
  { q8: true, host: true },
];
const STAGED = { q8: true, host: true };

function closing<D extends Device>(device: D): D {
  onTestFinished(() => device.close());
  return device;
}

/** Every kind of pair; the last three cannot have a copy, or not of both matrices. */
async function mixedPairs(device: Device) {
  return [
    ...(await randomPairs(device, ["BF16", "F32", "F16", "Q8_0"])),
    await randomPair(device, "BF16", 96, 12),
    {
      down: await randomMatrix(device, "Q8_0", 64, 32),
      up: await randomMatrix(device, "F16", 32, 64),
    },
  ];
}
const COPIED = ["down up", "down up", "down up", "", "", "up"];

describe.for([
  { name: "the host", open: () => openHostDevice(), available: true },
  { name: "a hostile host", open: () => openHostDevice({ hostileSeed: 1 }), available: true },
  { name: "CUDA", open: () => openCudaDevice(), available: cudaAvailable() },
])("on $name", ({ open, available }) => {
  test.skipIf(!available).for(MODES)("q8 $q8, host $host: every byte is right", async (mode) => {
    const device = closing<Device>(open());
    const pairs = await mixedPairs(device);
    const placement = await placePairs({ device, pairs, ...mode });

    let copiedBytes = 0;
    for (const [index, pair] of pairs.entries()) {
      for (const side of ["down", "up"] as const) {
        const [source, placed] = [pair[side], placement.decode(index)[side]];
        const copied = mode.q8 && COPIED[index].includes(side);
        if (copied) copiedBytes += source.memory.bytes;
        expect([placed.columns, placed.rows]).toEqual([source.columns, source.rows]);
        expect(placed.type).toBe(copied ? "Q8_0" : source.type);
        expect(placed.memory.address % 256).toBe(0);
        const expected = copied ? referenceQ8(source) : source.memory.view();
        expect(await holds(device, placed.memory, expected)).toBe(true);
      }
    }

    const all = [...pairs.keys()];
    const stream = device.createStream();
    expect(await misreads({ device, stream, placement }, pairs, [all, all])).toBe(0);
    expect(placement.counters.stagedBytes).toBe(mode.host ? 2 * copiedBytes : 0);
    await placement.close();
  });

  test.skipIf(!available)("pairs of the real size, converted on workers", async () => {
    const device = closing<Device>(open());
    const pairs = [
      await randomPair(device, "BF16", 10240, 320),
      await randomPair(device, "F16"),
      await randomPair(device, "F32"),
    ];
    const placement = await placePairs({ device, pairs, ...STAGED });
    for (const [index, { up }] of pairs.entries()) {
      expect(await holds(device, placement.decode(index).up.memory, referenceQ8(up))).toBe(true);
    }
    const stream = device.createStream();
    expect(
      await misreads({ device, stream, placement }, pairs, [
        [0, 1, 2],
        [0, 2],
      ]),
    ).toBe(0);
    expect(placement.counters.waitedMilliseconds).toBeGreaterThan(0);
  });
});

describe("the plan", () => {
  test("of the real model: staging frees over 1.1 GiB", () => {
    const shapes = Array.from({ length: 97 }, () => ({
      down: { type: "BF16" as const, columns: 10240, rows: 320 },
      up: { type: "BF16" as const, columns: 320, rows: 10240 },
    }));
    const [pair, copy] = [13_107_200, 6_963_200];
    expect(MODES.map((mode) => placementBytes(shapes, mode))).toEqual([
      { device: 97 * pair, host: 0 },
      { device: 97 * (pair + copy), host: 0 },
      { device: 97 * copy + 2 * pair, host: 97 * pair },
    ]);
  });

  test.for(MODES)("q8 $q8, host $host: is what is taken, and given back", async (mode) => {
    const device = closing(openHostDevice({ memoryBytes: 1e6 }));
    const pairs = await mixedPairs(device);
    const placement = await placePairs({ device, pairs, ...mode });
    expect(1e6 - device.memory().free).toBe(placementBytes(pairs, mode).device);
    placement.sweep(device.createStream()).acquire(0);
    await Promise.all([placement.close(), placement.close()]);
    expect(device.memory().free).toBe(1e6);
    expect(() => placement.decode(0)).toThrow(/closed/);
  });
});

describe("loading", () => {
  test.for([false, true])("a hook converts on the device, host: %s", async (host) => {
    const device = closing(openHostDevice({ hostileSeed: 3 }));
    const pairs = await mixedPairs(device);
    let calls = 0;
    const placement = await placePairs({
      device,
      pairs,
      q8: true,
      host,
      quantize(source, target, stream) {
        calls++;
        stream.run(() =>
          (target as HostMemory).view().set(referenceQ8(source as Matrix<HostMemory>)),
        );
      },
    });
    expect(calls).toBe(7);
    for (const index of [0, 1, 2, 5]) {
      const expected = referenceQ8(pairs[index].up);
      expect(await holds(device, placement.decode(index).up.memory, expected)).toBe(true);
    }
  });

  test("RAM that cannot be pinned is logged, and still staged", async () => {
    const device = closing(openHostDevice({ pinLimitBytes: 0 }));
    const pairs = await randomPairs(device, ["BF16"]);
    const lines: string[] = [];
    const placement = await placePairs({
      device,
      pairs,
      ...STAGED,
      log: (line) => lines.push(line),
    });
    expect(lines).toEqual([expect.stringMatching(/Could not pin 1 MiB/)]);
    expect(await misreads({ device, stream: device.createStream(), placement }, pairs, [[0]])).toBe(
      0,
    );
  });

  test.for(["now", "later", "abort"] as const)(
    "a failure (%s) leaves nothing behind",
    async (how) => {
      const aborter = new AbortController();
      let copies = 0;
      const failCopy = () => {
        if (++copies !== 3) return undefined;
        if (how !== "abort") return how;
        aborter.abort(new Error("cancelled"));
        return undefined;
      };
      const device = closing(openHostDevice({ hostileSeed: 2, memoryBytes: 1e6, failCopy }));
      const pairs = await mixedPairs(device);
      const placing = placePairs({ device, pairs, ...STAGED, signal: aborter.signal });
      await expect(placing).rejects.toThrow(how === "abort" ? /cancelled/ : /failCopy/);
      expect(device.memory().free).toBe(1e6);
    },
  );

  test("a wrong size or mode is refused", async () => {
    const device = closing(openHostDevice());
    const { down, up } = await randomPair(device, "BF16");
    const pairs = [{ down, up: { ...up, rows: 95 } }];
    await expect(placePairs({ device, pairs, ...STAGED })).rejects.toThrow(/Pair 0, up: 95 BF16/);
    expect(() => placementBytes([], { q8: false, host: true })).toThrow(/needs `q8`/);
  });
});
