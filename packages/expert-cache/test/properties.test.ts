// Seeded random use of the cache, under which every block must stay exact and have one owner.

import { describe, expect, test } from "vitest";
import { cacheFootprint, type CacheOptions, type ExpertCache } from "../src/index.ts";
import { Bench, devices, layered, range, switches } from "./fixture.ts";

type Options = Omit<CacheOptions, "device" | "source">;

const EXPERT_BYTES = 1_382_400;

/** Waits for work that may meet an injected failure or a cancellation, but nothing else. */
async function tolerate<T>(work: Promise<T>) {
  try {
    return await work;
  } catch (error) {
    expect(String(error)).toMatch(/copy.* failed|cancelled|(cache|device) is closed/);
    return undefined;
  }
}

/** Two readers whose windows overlap, and who reopen at once, until `work` is over. */
async function readDuring(
  bench: Bench,
  cache: ExpertCache,
  work: Promise<unknown>,
  from: number[],
) {
  let over = false;
  const done = work.finally(() => (over = true));
  const some = () => [from[bench.random.below(from.length)]];
  while (!over) {
    await Promise.all([bench.read(cache, some()), bench.read(cache, some())]);
    await new Promise(setImmediate);
  }
  await done;
}

/** One batch of exchanges, which may meet readers, failures and a cancellation. */
async function exchangeBatch(bench: Bench, cache: ExpertCache, limit: number) {
  const { random } = bench;
  const pairs = bench.randomPairs(cache, 1 + random.below(limit));
  const controller = new AbortController();
  const before = bench.failures;
  bench.failureRate = random.chance(0.05) ? 0.5 / pairs.length : 0;
  const done = tolerate(cache.exchange(pairs, controller.signal).then(() => true));
  if (random.chance(0.05)) setImmediate(() => controller.abort(new Error("cancelled")));
  if (random.chance(0.25)) await readDuring(bench, cache, done, pairs.flatMap(Object.values));
  const succeeded = await done;
  bench.failureRate = 0;

  if (succeeded) {
    const moved = pairs.every(
      ({ newcomer, victim }) =>
        cache.locate(newcomer).tier === "device" && cache.locate(victim).tier === "host",
    );
    expect(moved).toBe(true);
    expect(bench.failures).toBe(before);
  } else {
    await cache.settle();
  }
  await bench.read(cache, pairs.flatMap(Object.values));
}

/** Opens, exchanges, closes with copies in flight, and reopens, until `total` are committed. */
async function runExchanges(bench: Bench, options: Options, total: number) {
  const { slots } = options;
  for (let done = 0, session = 0; done < total; session++) {
    // Half of the sessions have spares for a whole batch; the others split it.
    const maxLoanBytes = session % 2 === 0 ? Infinity : 0;
    const cache = await bench.openCache({ ...options, maxLoanBytes });
    while (cache.counters.exchanges < total / 4) await exchangeBatch(bench, cache, slots);
    await bench.verify(cache);
    expect(bench.inTier(cache, "source")).toEqual([]);

    const { exchanges, bytesToHost, hostCopyBytes, hostCopyBytesAvoided } = cache.counters;
    expect(bytesToHost).toBeGreaterThan(0);
    expect([hostCopyBytes, hostCopyBytesAvoided]).toEqual(
      options.rotate ? [0, bytesToHost] : [bytesToHost, 0],
    );
    done += exchanges;

    const last = tolerate(cache.exchange(bench.randomPairs(cache, slots)));
    await new Promise(setImmediate);
    await cache.close();
    await last;
  }
}

/** Windows over a drifting set of blocks, with loans, exchanges and failures between them. */
async function runWindows(bench: Bench, options: Options, steps: number) {
  const { random, blocks } = bench;
  const cache = await bench.openCache(options);
  const spread = Math.min(blocks.length, 2 * options.slots + 4);
  const reads = (step: number, count: number) =>
    range(count).map(() => (step + random.below(1 + random.below(spread))) % blocks.length);

  for (let step = 0; step < steps; step++) {
    bench.failureRate = random.chance(0.03) ? 0.2 : 0;
    const tokens = random.chance(0.1) ? 8 : 1;
    const fetchShare = [0.5, 1, 0][Math.floor(step / 40) % 3];
    const { fetched } = await bench.read(cache, reads(step, 10 * tokens), { tokens, fetchShare });
    cache.checkInvariants();

    const action = random.below(40);
    if (action === 0) await tolerate(cache.settle());
    else if (action === 1) await borrow(bench, cache, options, reads(step, 20));
    else if (action === 2) {
      await tolerate(cache.settle());
      // A newcomer from the source leaves no buffer to copy into, which would upset the counters.
      await tolerate(cache.exchange(bench.randomPairs(cache, 5, options.rotate)));
    } else {
      const window = cache.begin();
      expect(fetched.filter((block) => cache.locate(block).tier !== "device")).toEqual([]);
      window.end();
    }
    if (options.mode !== "budget" && bench.failures === 0) {
      expect(bench.inTier(cache, "source")).toEqual([]);
    }
  }

  bench.failureRate = 0;
  await tolerate(cache.settle());
  await cache.settle();
  await bench.verify(cache);
  if (options.mode !== "budget") expect(bench.inTier(cache, "source")).toEqual([]);
  const counters = { ...cache.counters };
  await cache.close();
  return counters;
}

async function borrow(bench: Bench, cache: ExpertCache, options: Options, used: number[]) {
  const lending = tolerate(cache.lend(1 + bench.random.below(options.maxLoanBytes!)));
  if (bench.random.chance(0.5)) await readDuring(bench, cache, lending, used);
  const loan = await lending;
  if (!loan) return;
  await bench.scribble(loan.memory);
  await bench.verify(cache);
  await bench.read(cache, used, { tokens: 2, fetchShare: 1 });
  await bench.scribble(loan.memory);
  cache.observe(used, 2);
  loan.release();
}

function windowOptions(sizes: number[], slots: number, mode: Options["mode"], budgetShare = 0.3) {
  const { deviceBytes } = cacheFootprint({ sizes, slots, mode: "mirror" });
  const budgetBytes = budgetShare * sizes.reduce((a, b) => a + b);
  return { slots, mode, budgetBytes, maxLoanBytes: Math.ceil(0.3 * deviceBytes) };
}

describe.for(devices)("on the $kind device", ({ kind, available }) => {
  describe.for(switches)("rotate $rotate, duplex $duplex", { skip: !available }, (flags) => {
    const seed = 100 * switches.indexOf(flags);

    test.for([
      { name: "1 byte", sizes: [1] },
      { name: "127 bytes", sizes: [127] },
      { name: "mixed sizes", sizes: [1, 127, 48, 1000] },
    ])("34,000 exchanges of $name", async ({ sizes }) => {
      const bench = await Bench.open(layered(224, sizes), { kind, seed: seed + sizes[0] });
      await runExchanges(bench, { slots: 96, mode: "resident", ...flags }, 34_000);
      expect(bench.failures).toBeGreaterThan(10);
    });

    test("500 exchanges of 1,382,400 bytes", async () => {
      // A GPU is quick enough for full batches at this size.
      const slots = kind === "cuda" ? 96 : 8;
      const bench = await Bench.open(layered(2 * slots, [EXPERT_BYTES]), { kind, seed });
      await runExchanges(bench, { slots, mode: "resident", ...flags }, 500);
    });

    test.for(["mirror", "resident", "budget"] as const)("windows in %s mode", async (mode) => {
      const sizes = layered(160, [127, 1, 300]);
      const bench = await Bench.open(sizes, { kind, seed });
      const counters = await runWindows(
        bench,
        { ...windowOptions(sizes, 48, mode), ...flags },
        kind === "cuda" ? 600 : 300, // real copies can take longer than a window
      );
      const { exchanges, bytesToHost, hostCopyBytes, sourceReads } = counters;
      expect(exchanges).toBeGreaterThan(200);
      expect(bytesToHost > 0).toBe(mode !== "mirror");
      expect(hostCopyBytes).toBe(flags.rotate ? 0 : bytesToHost);
      if (mode === "budget") expect(sourceReads).toBeGreaterThan(0);
    });
  });
});

test.for(range(24))("windows over an awkward cache, seed %i", async (seed) => {
  const sizes = layered(64, [[33], [1, 127, 16, 90]][seed % 2]);
  const pinLimitBytes = [undefined, 0, 2500, 4000][(seed >> 1) % 4];
  const bench = await Bench.open(sizes, { seed, pinLimitBytes });
  const pick = <T>(choices: T[]) => choices[bench.random.below(choices.length)];
  const mode = (["mirror", "resident", "budget"] as const)[seed % 3];
  const options = windowOptions(sizes, pick([1, 2, 3, 7, 30, 63, 64]), mode, pick([0, 0.2, 2]));
  const { hits, misses } = await runWindows(bench, { ...options, ...pick(switches) }, 120);
  expect(hits + misses).toBeGreaterThanOrEqual(1200);
});

describe("the properties fail", () => {
  test.for([true, false])("if no wait waits (rotate %s)", async (rotate) => {
    const bench = await Bench.open(layered(224, [127]));
    const { device } = bench;
    const [createStream, createEvent] = [
      device.createStream.bind(device),
      device.createEvent.bind(device),
    ];
    const hasty = { synchronize: async () => {} };
    // The reader's stream is made first, and still waits.
    await bench.read(await bench.openCache({ slots: 1, mode: "mirror" }), [0]);
    device.createStream = () => Object.assign(createStream(), hasty);
    device.createEvent = () => Object.assign(createEvent(), hasty);
    await expect(
      runExchanges(bench, { slots: 96, mode: "resident", rotate, duplex: true }, 1000),
    ).rejects.toThrow(/is corrupt/);
  });

  test("if background copies are published before they land", async () => {
    const sizes = layered(160, [127]);
    const bench = await Bench.open(sizes);
    const createEvent = bench.device.createEvent.bind(bench.device);
    bench.device.createEvent = () => Object.defineProperty(createEvent(), "done", { value: true });
    await expect(runWindows(bench, windowOptions(sizes, 48, "resident"), 300)).rejects.toThrow(
      /is corrupt/,
    );
  });
});
