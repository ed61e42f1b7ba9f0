// What the cache promises, case by case.

import type { HostDevice, HostMemory, Resource } from "@moraine/cuda-runtime";
import { describe, expect, test, vi } from "vitest";
import { cacheFootprint, type ExpertCache } from "../src/index.ts";
import { Bench, layered, range, switches } from "./fixture.ts";

const modes = ["mirror", "resident", "budget"] as const;

function entry(table: HostMemory, block: number) {
  return Number(Buffer.from(table.view()).readBigUInt64LE(8 * block));
}

function hostAddress(cache: ExpertCache, block: number) {
  return entry(cache.hostTable, block);
}

/** Counts the bytes that the device has handed out, and the resources not yet given back. */
function audit({ device }: Bench) {
  const ledger = { deviceBytes: 0, hostBytes: 0, live: new Set<Resource>() };
  const watch = <T extends Resource>(resource: T) => {
    const free = resource.free.bind(resource);
    ledger.live.add(resource);
    resource.free = () => {
      ledger.live.delete(resource);
      free();
    };
    return resource;
  };
  const allocate = device.allocate.bind(device);
  const allocateHost = device.allocateHost.bind(device);
  const createStream = device.createStream.bind(device);
  const createEvent = device.createEvent.bind(device);
  device.allocate = (bytes) => ((ledger.deviceBytes += bytes), watch(allocate(bytes)));
  device.allocateHost = (bytes, options) => {
    ledger.hostBytes += bytes;
    return allocateHost(bytes, options).then(watch);
  };
  device.createStream = () => watch(createStream());
  device.createEvent = () => watch(createEvent());
  return ledger;
}

/** Reads the same blocks until the cache has had time to adapt, and returns the last hit rate. */
async function repeat(bench: Bench, cache: ExpertCache, used: number[], fetchShare: number) {
  for (let window = 0; window < 40; window++) {
    await bench.read(cache, used, { tokens: 1, fetchShare });
    await cache.settle();
  }
  const { hits } = cache.counters;
  await bench.read(cache, used, { tokens: 1, fetchShare });
  return (cache.counters.hits - hits) / used.length;
}

describe("opening", () => {
  test.for(modes)("allocates exactly the footprint in %s mode, and frees it", async (mode) => {
    const sizes = layered(200, [127, 1, 300]);
    const shape = { slots: 70, mode, budgetBytes: 9000, maxLoanBytes: 3000 };
    const bench = await Bench.open(sizes);
    const ledger = audit(bench);
    const cache = await bench.openCache(shape);
    expect(ledger).toMatchObject(cacheFootprint({ sizes, ...shape }));
    expect(cache.poolSizes).toEqual([127, 1, 300]);
    expect(Object.values(cache.counters).every((count) => count === 0)).toBe(true);
    await cache.close();
    expect(ledger.live.size).toBe(0);
  });

  test("fills the slots evenly, with aligned places that the tables name", async () => {
    const bench = await Bench.open(layered(1024, [127]));
    const cache = await bench.openCache({ slots: 256, mode: "budget", budgetBytes: 400 * 128 });
    const inSlots = bench.inTier(cache, "device");
    for (const layer of range(16)) {
      const count = inSlots.filter((block) => block >> 6 === layer).length;
      expect(Math.abs(count - 16)).toBeLessThanOrEqual(2);
    }
    expect(bench.inTier(cache, "host").length).toBeLessThanOrEqual(400);
    for (const block of bench.blocks) {
      const place = cache.locate(block);
      const address = place.tier === "source" ? 0 : place.memory.address;
      expect(address % 16).toBe(0);
      expect(entry(cache.deviceTable, block)).toBe(place.tier === "host" ? address + 1 : address);
      expect(hostAddress(cache, block)).toBe(place.tier === "host" ? place.memory.hostAddress : 0);
    }
  });

  test("runs with part of the RAM pinned, and says how much", async () => {
    const bench = await Bench.open(layered(256, [1024]), { pinLimitBytes: 150 * 1024 });
    const log = vi.fn();
    const cache = await bench.openCache({ slots: 32, mode: "mirror", log });
    expect(log).toHaveBeenCalledExactlyOnceWith(expect.stringMatching(/only 128 KiB of 256 KiB/));
    const unreachable = bench.blocks.filter((block) => entry(cache.deviceTable, block) === 0);
    expect(unreachable.length).toBeGreaterThan(100);
    expect(unreachable.every((block) => hostAddress(cache, block) !== 0)).toBe(true);
    await bench.verify(cache);
  });

  test.for(modes)("reports progress in %s mode, and an abort leaves nothing", async (mode) => {
    const bench = await Bench.open(layered(600, [64]));
    const ledger = audit(bench);
    const shape = { slots: 300, mode, budgetBytes: 6400 };
    const steps: number[] = [];
    const cache = await bench.openCache({ ...shape, onProgress: (n, of) => steps.push(n / of) });
    await cache.close();
    expect(steps).toEqual(steps.toSorted((a, b) => a - b));
    expect(steps.at(-1)).toBe(1);

    const controller = new AbortController();
    const onProgress = () => controller.abort(new Error("stop"));
    const opening = bench.openCache({ ...shape, onProgress, signal: controller.signal });
    await expect(opening).rejects.toThrow("stop");
    expect(ledger.live.size).toBe(0);
  });

  test("a failed copy fails it and leaves nothing", async () => {
    const bench = await Bench.open(layered(600, [64]));
    const ledger = audit(bench);
    bench.failureRate = 0.05;
    await expect(bench.openCache({ slots: 300, mode: "resident" })).rejects.toThrow("failed");
    expect(ledger.live.size).toBe(0);
  });
});

describe("the footprint", () => {
  const sizes = new Int32Array(24_576).fill(1_382_400);

  test("in resident mode is lower by 70% of the cache, loans included", () => {
    const mirror = cacheFootprint({ sizes, slots: 6000, mode: "mirror" });
    const maxLoanBytes = 0.3 * mirror.deviceBytes;
    const resident = cacheFootprint({ sizes, slots: 6000, mode: "resident", maxLoanBytes });
    expect(mirror.deviceBytes).toBe(6000 * 1_382_400);
    expect(mirror.hostBytes - resident.hostBytes).toBe(4200 * 1_382_400);
  });

  test("grows with every slot, up to all blocks", () => {
    const mixed = layered(100, [16, 4096, 160]);
    const bytes = range(102).map(
      (n) => cacheFootprint({ sizes: mixed, slots: n + 1, mode: "mirror" }).deviceBytes,
    );
    expect(range(99).every((n) => bytes[n] < bytes[n + 1])).toBe(true);
    expect(bytes.slice(99)).toEqual(range(3).map(() => mixed.reduce((a, b) => a + b)));
  });

  test.for([
    [{ slots: 0 }, "slots must be an integer, 1 or more, not 0"],
    [{ sizes: [] }, "the number of blocks"],
    [{ sizes: [4, 0] }, "the size of block 1"],
    [{ mode: "all" }, 'not "all"'],
    [{ mode: "budget" }, "needs budgetBytes"],
    [{ maxLoanBytes: -1 }, "maxLoanBytes"],
  ])("refuses %j", ([change, message]) => {
    expect(() => cacheFootprint({ sizes, slots: 1, mode: "mirror", ...change })).toThrow(message);
  });
});

describe("windows", () => {
  test.for(modes)("a reader that never fetches still gets its blocks in %s mode", async (mode) => {
    const bench = await Bench.open(layered(256, [32]), { pinLimitBytes: 0 });
    const cache = await bench.openCache({ slots: 64, mode, budgetBytes: 0 });
    expect(await repeat(bench, cache, range(40), 0)).toBe(1);
  });

  test("a single slot goes to the block in use", async () => {
    const bench = await Bench.open(layered(16, [32]));
    const cache = await bench.openCache({ slots: 1, mode: "resident" });
    for (const block of [3, 11]) expect(await repeat(bench, cache, [block], 1)).toBe(1);
  });

  test("spares follow the demand, up and down", async () => {
    const bench = await Bench.open(layered(8192, [16]));
    const cache = await bench.openCache({ slots: 2048, mode: "mirror" });
    const spares = async (windows: number, reads: number) => {
      let last = 0;
      for (let i = 0; i < windows; i++) {
        const used = bench.random.shuffle(bench.inTier(cache, "host")).slice(0, reads);
        last = (await bench.read(cache, used, { tokens: 1, fetchShare: 1 })).spares;
      }
      return last;
    };
    expect(await spares(4, 300)).toBeGreaterThanOrEqual(300);
    expect(await spares(100, 20)).toBeLessThan(30);
  });

  test("there are no spares when every block has a slot", async () => {
    const bench = await Bench.open(layered(64, [16, 48]));
    const cache = await bench.openCache({ slots: 64, mode: "resident" });
    for (let i = 0; i < 3; i++) {
      expect((await bench.read(cache, [1, 9], { tokens: 1 })).spares).toBe(0);
    }
    expect(cache.counters).toMatchObject({ hits: 6, misses: 0, bytesToHost: 0 });
  });

  test("a victim that is read again keeps its slot", async () => {
    const bench = await Bench.open(layered(256, [32]));
    const cache = await bench.openCache({ slots: 64, mode: "mirror" });
    const worst = bench.inTier(cache, "device").sort((a, b) => cache.score(a) - cache.score(b));
    await bench.read(cache, [worst[0]], { tokens: 1 });
    await bench.read(cache, []);
    expect(worst.slice(0, 2).map((block) => cache.locate(block).tier)).toEqual(["device", "host"]);
  });

  test("a score tends to the block's reads a token, and observing counts nothing", async () => {
    const bench = await Bench.open(layered(8, [1]));
    const cache = await bench.openCache({ slots: 2, mode: "mirror" });
    cache.observe([7], 100_000);
    cache.observe(range(20_000).fill(1), 10_000);
    expect(cache.score(1)).toBeCloseTo(2, 9);
    expect(cache.counters).toMatchObject({ hits: 0, misses: 0 });
  });

  test("a block that was long popular yields to a burst of reads, and outlasts it", async () => {
    const bench = await Bench.open(layered(8, [1]));
    const cache = await bench.openCache({ slots: 2, mode: "mirror" });
    const [popular, fleeting] = [1, 2];
    cache.observe(range(200).fill(popular), 1000);
    cache.observe(range(8).fill(fleeting), 8);
    expect(cache.score(fleeting)).toBeGreaterThan(cache.score(popular));
    cache.observe([], 64);
    expect(cache.score(fleeting)).toBeLessThan(cache.score(popular));
  });

  test("under a budget, blocks in use leave the source", async () => {
    const bench = await Bench.open(layered(256, [32]));
    const cache = await bench.openCache({ slots: 16, mode: "budget", budgetBytes: 80 * 32 });
    const used = bench.inTier(cache, "source").slice(0, 60);
    await bench.read(cache, used, { tokens: 1 });
    expect(cache.counters).toMatchObject({ misses: 60, sourceReads: 60 });
    await repeat(bench, cache, used, 0.5);
    expect(used.filter((block) => cache.locate(block).tier === "source")).toEqual([]);
  });

  test.for([
    [{ used: [64] }, "from 0 to 63, not 64"],
    [{ used: [-1] }, "not -1"],
    [{ tokens: 0.5 }, "tokens must be an integer"],
    [{ fetched: [range(20)] }, "more fetches than spares"],
    [{ fetched: [[8]] }, "block 8 is not in pool 0"],
  ])("a report with %j is refused, and still ends the window", async ([change, message]) => {
    const bench = await Bench.open(layered(64, [16, 48]));
    const cache = await bench.openCache({ slots: 32, mode: "mirror" });
    cache.maintain();
    const window = cache.begin();
    expect(() => window.end({ used: [0], tokens: 1, fetched: [], ...change })).toThrow(message);
    await cache.settle();
    expect(cache.counters).toMatchObject({ hits: 0, misses: 0 });
    await bench.verify(cache);
  });
});

describe("backups in resident mode", () => {
  /** Reads a hot set that nearly fills the slots, and in each window two blocks that never recur. */
  async function withPassersBy() {
    const bench = await Bench.open(layered(512, [32]));
    const cache = await bench.openCache({ slots: 128, mode: "resident", maxLoanBytes: 48 * 32 });
    const hot = bench.inTier(cache, "device").slice(0, 104);
    const others = bench.inTier(cache, "host");
    for (let window = 0; window < 150; window++) {
      await bench.read(cache, [...hot, ...others.splice(0, 2)], { tokens: 1, fetchShare: 1 });
      await cache.settle();
    }
    return { bench, cache };
  }

  test("let a block that is not read again leave without a write-back", async () => {
    const { bench, cache } = await withPassersBy();
    expect(cache.counters.exchanges).toBe(2 * 149); // the first window has no spares
    // The 24 cold blocks that began in a slot, and the first window's 8 victims, chosen blind.
    expect(cache.counters.bytesToHost / 32).toBeLessThanOrEqual(24 + 8);
    await bench.verify(cache);
  });

  test("give way to the largest loan, and to an exchange", async () => {
    const { bench, cache } = await withPassersBy();
    const loan = await cache.lend(48 * 32);
    await bench.scribble(loan.memory);
    loan.release();
    await cache.settle();
    const pairs = bench.randomPairs(cache, 96);
    await cache.exchange(pairs);
    expect(pairs.filter(({ newcomer }) => cache.locate(newcomer).tier !== "device")).toEqual([]);
    expect(bench.inTier(cache, "source")).toEqual([]);
    await bench.verify(cache);
  });
});

describe("an exchange", () => {
  test.for([
    { rotate: true, pinLimitBytes: Infinity, rotates: true },
    { rotate: false, pinLimitBytes: Infinity, rotates: false },
    { rotate: true, pinLimitBytes: 0, rotates: false },
  ])("with rotate $rotate and $pinLimitBytes bytes pinned", async (given) => {
    const { rotate, pinLimitBytes, rotates } = given;
    const bench = await Bench.open(layered(64, [100]), { pinLimitBytes });
    const log = vi.fn();
    const cache = await bench.openCache({ slots: 16, mode: "resident", rotate, log });
    const [first, second] = bench.randomPairs(cache, 2);
    const homes = [first, second].map(({ newcomer }) => hostAddress(cache, newcomer));
    await cache.exchange([first]);
    await cache.exchange([second]);

    expect(hostAddress(cache, second.victim)).toBe(homes[0]);
    expect(cache.counters).toMatchObject({ exchanges: 2, hostCopyBytes: rotates ? 0 : 200 });
    expect(log.mock.calls.join().includes("no rotation or duplex")).toBe(pinLimitBytes === 0);
    await bench.verify(cache);
  });

  test("waits for an open window, and can be cancelled meanwhile", async () => {
    const bench = await Bench.open(layered(64, [100]));
    const cache = await bench.openCache({ slots: 16, mode: "mirror" });
    const [first, second] = bench.randomPairs(cache, 2);
    const window = cache.begin();
    await expect(cache.exchange([first], AbortSignal.timeout(5))).rejects.toThrow("timeout");
    const waiting = cache.exchange([second]);
    await new Promise((resolve) => setTimeout(resolve, 5));
    expect(cache.locate(second.victim).tier).toBe("device");
    window.end();
    await waiting;
    expect([first, second].map(({ victim }) => cache.locate(victim).tier)).toEqual([
      "device",
      "host",
    ]);
    expect(cache.counters).toMatchObject({ bytesToDevice: 100, bytesToHost: 0 });
  });

  test("refuses pairs that make no sense, before it changes anything", async () => {
    const bench = await Bench.open(layered(64, [100, 7]));
    const cache = await bench.openCache({ slots: 16, mode: "resident" });
    const [good, ...rest] = bench.randomPairs(cache, 16);
    const { sizes } = bench.source;
    const like = rest.find(({ victim }) => sizes[victim] === sizes[good.victim])!;
    const unlike = rest.find(({ victim }) => sizes[victim] !== sizes[good.victim])!;
    for (const [newcomer, victim, message] of [
      [like.newcomer, good.victim, "appears twice"],
      [like.newcomer, unlike.newcomer, "the victim has no slot"],
      [like.victim, unlike.victim, "already has a slot"],
      [like.newcomer, unlike.victim, "sizes differ"],
      [64, like.victim, "not 64"],
    ] as const) {
      await expect(cache.exchange([good, { newcomer, victim }])).rejects.toThrow(message);
    }
    expect(cache.counters.exchanges).toBe(0);
  });
});

describe("a loan", () => {
  test.for(["mirror", "resident"] as const)("costs the worst blocks in %s mode", async (mode) => {
    const bench = await Bench.open(layered(256, [64, 192]));
    const cache = await bench.openCache({ slots: 80, mode, maxLoanBytes: 3072 });
    const ranked = bench.random.shuffle(bench.inTier(cache, "device"));
    const wanted = bench.inTier(cache, "host").slice(0, 10);
    cache.observe(ranked, ranked.length);
    const loan = await cache.lend(3072);
    expect(loan.memory.address % 256).toBe(0);
    expect(loan.memory.bytes).toBe(3072);
    for (const size of cache.poolSizes) {
      const pool = ranked.filter((block) => bench.source.sizes[block] === size);
      expect(pool.filter((block) => cache.locate(block).tier === "host")).toEqual(
        pool.slice(0, 12),
      );
    }
    expect(cache.counters.bytesToDevice).toBe(0);
    await bench.scribble(loan.memory);
    await bench.verify(cache);

    cache.observe(wanted, 1);
    loan.release();
    await vi.waitFor(() => expect(cache.counters.exchanges).toBeGreaterThanOrEqual(20));
    expect(wanted.map((block) => cache.locate(block).tier)).toEqual(wanted.map(() => "device"));
    await bench.verify(cache);
  });

  test.for(modes)("can take every slot in %s mode", async (mode) => {
    const bench = await Bench.open(layered(32, [64]));
    const cache = await bench.openCache({ slots: 32, mode, budgetBytes: 0, maxLoanBytes: 2048 });
    const loan = await cache.lend(2048);
    await bench.scribble(loan.memory);
    await bench.read(cache, bench.blocks, { tokens: 1, fetchShare: 1 });
    loan.release();
    loan.release();
    await cache.settle();
    expect(bench.inTier(cache, "device")).toEqual(bench.blocks);
    await bench.verify(cache);
  });

  test("is refused when it is too large, a second one, or asked in a window", async () => {
    const bench = await Bench.open(layered(256, [64]));
    const cache = await bench.openCache({ slots: 64, mode: "resident", maxLoanBytes: 1024 });
    await expect(cache.lend(4097)).rejects.toThrow("from 1 to 4096");
    await expect(cache.lend(1025)).rejects.toThrow("raise maxLoanBytes");
    const window = cache.begin();
    await expect(cache.lend(1)).rejects.toThrow("between windows");
    window.end();
    await cache.lend(1024);
    await expect(cache.lend(1)).rejects.toThrow("not released");
  });
});

describe("closing", () => {
  test.for(switches)(
    "frees nothing under a copy (rotate $rotate, duplex $duplex)",
    async (flags) => {
      const bench = await Bench.open(layered(256, [64]));
      const device = bench.device as HostDevice;
      const [createStream, allocate] = [
        device.createStream.bind(device),
        device.allocate.bind(device),
      ];
      let inFlight = 0;
      const inFlightAtFree: number[] = [];
      device.createStream = () => {
        const stream = createStream();
        const copy = stream.copy.bind(stream);
        stream.copy = (target, source) => {
          copy(target, source);
          inFlight++;
          stream.run(async () => {
            await new Promise(setImmediate);
            inFlight--;
          });
        };
        return stream;
      };
      device.allocate = (bytes) => {
        const arena = allocate(bytes);
        const free = arena.free.bind(arena);
        return Object.assign(arena, { free: () => (inFlightAtFree.push(inFlight), free()) });
      };

      const starts = [
        async (cache: ExpertCache) => cache.maintain(),
        (cache: ExpertCache) => cache.exchange(bench.randomPairs(cache, 64)),
        (cache: ExpertCache) => cache.lend(512),
      ];
      for (const start of starts) {
        const cache = await bench.openCache({ slots: 64, mode: "resident", ...flags });
        const work = Promise.allSettled([start(cache)]);
        while (inFlight === 0) await new Promise(setImmediate);
        const window = cache.begin();
        await Promise.all([cache.close(), cache.close(), work]);
        window.end();
        expect(() => cache.begin()).toThrow("closed");
      }
      expect(inFlightAtFree).toEqual([0, 0, 0]);
    },
  );
});
