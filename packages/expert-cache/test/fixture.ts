// A cache over known bytes, on either device, with a reader that checks all that it reads.

import {
  cudaAvailable,
  openCudaDevice,
  openHostDevice,
  type Device,
  type HostMemory,
  type Memory,
  type Stream,
} from "@moraine/cuda-runtime";
import { onTestFinished } from "vitest";
import { openExpertCache, type CacheOptions, type ExpertCache } from "../src/index.ts";
import { Random } from "./routing.ts";

export const devices = [
  { kind: "host", available: true },
  { kind: "cuda", available: cudaAvailable() },
] as const;

export const switches = [
  { rotate: true, duplex: true },
  { rotate: true, duplex: false },
  { rotate: false, duplex: true },
  { rotate: false, duplex: false },
];

export const range = (length: number) => Array.from({ length }, (_, i) => i);

/** Blocks come in layers of 8, whose sizes take turns. */
export const layered = (blocks: number, sizes: number[]) =>
  range(blocks).map((block) => sizes[(block >> 3) % sizes.length]);

interface BenchOptions {
  kind?: string;
  seed?: number;
  pinLimitBytes?: number;
}

/** A device, a source on it, and switches that make the cache's copies fail. */
export class Bench {
  /** The chance that a copy fails. The reader's never do. */
  failureRate = 0;
  failures = 0;
  device!: Device;
  blocks!: number[];
  source!: CacheOptions["source"];
  readonly random: Random;
  private readonly expected: Buffer[] = [];
  private readonly idleReaders: { stream: Stream; landing: HostMemory }[] = [];
  private readonly slots = new Map<number, Memory>();

  private constructor(seed: number) {
    this.random = new Random(seed);
  }

  static async open(sizes: number[], { kind = "host", seed = 1, ...options }: BenchOptions = {}) {
    const bench = new Bench(seed);
    const failCopy = () => (bench.fails() ? "later" : undefined);
    const device =
      kind === "cuda"
        ? openCudaDevice()
        : openHostDevice({ hostileSeed: seed, failCopy, ...options });
    onTestFinished(() => device.close());
    bench.device = device;
    bench.injectFailures();
    await bench.makeSource(sizes);
    return bench;
  }

  async openCache(options: Omit<CacheOptions, "device" | "source">) {
    const cache = await openExpertCache({ device: this.device, source: this.source, ...options });
    // Spares come as addresses. All slots are full at first, so this learns the memory of each.
    this.slots.clear();
    for (const block of this.blocks) {
      const place = cache.locate(block);
      if (place.tier === "device") this.slots.set(place.memory.address, place.memory);
    }
    return cache;
  }

  inTier(cache: ExpertCache, tier: string) {
    return this.blocks.filter((block) => cache.locate(block).tier === tier);
  }

  /** Up to `count` pairs that `exchange` accepts. */
  randomPairs(cache: ExpertCache, count: number, fromSource = false) {
    const { sizes } = this.source;
    const inSlots = this.inTier(cache, "device");
    const others = [
      ...this.inTier(cache, "host"),
      ...(fromSource ? this.inTier(cache, "source") : []),
    ];
    const newcomers = new Map(cache.poolSizes.map((size) => [size, [] as number[]]));
    for (const block of this.random.shuffle(others)) newcomers.get(sizes[block])!.push(block);
    return this.random
      .shuffle(inSlots)
      .flatMap((victim) => {
        const newcomer = newcomers.get(sizes[victim])!.pop();
        return newcomer === undefined ? [] : { newcomer, victim };
      })
      .slice(0, count);
  }

  /**
   * One window, as the engine runs it. It reads each block where the cache says, on a stream of
   * its own, and copies `fetchShare` of the misses into spares. Without `tokens` it reports nothing.
   */
  async read(cache: ExpertCache, used: number[], { tokens = 0, fetchShare = 0 } = {}) {
    const { sizes } = this.source;
    const reader = this.idleReaders.pop() ?? (await this.makeReader());
    const window = cache.begin();
    const tables = () => Buffer.concat([cache.deviceTable.view(), cache.hostTable.view()]);
    const before = tables();
    const fetched = cache.poolSizes.map(() => [] as number[]);
    const { failureRate } = this;
    this.failureRate = 0;
    let offset = 0;
    const reads = [...new Set(used)].flatMap((block) => {
      const place = cache.locate(block);
      if (place.tier === "source") return [];
      const target = reader.landing.slice(offset, sizes[block]);
      offset += sizes[block];
      reader.stream.copy(target, place.memory);
      const pool = cache.poolSizes.indexOf(sizes[block]);
      const spare = window.spares[pool][fetched[pool].length];
      if (place.tier === "host" && place.memory.pinned && spare && this.random.chance(fetchShare)) {
        reader.stream.copy(this.slots.get(spare)!, place.memory);
        fetched[pool].push(block);
      }
      return { block, target };
    });
    this.failureRate = failureRate;
    try {
      if (tokens > 0) cache.maintain();
      await reader.stream.synchronize();
      for (const { block, target } of reads) {
        if (!this.expected[block].equals(target.view()))
          throw new Error(`block ${block} is corrupt`);
      }
      if (!before.equals(tables())) throw new Error("the tables changed during a window");
    } finally {
      window.end(tokens > 0 ? { used, tokens, fetched } : undefined);
      this.idleReaders.push(reader);
    }
    if (this.random.chance(0.5)) cache.prepare();
    return { fetched: fetched.flat(), spares: window.spares.flat().length };
  }

  /** Checks the bytes and the owner of every block. */
  async verify(cache: ExpertCache) {
    await this.read(cache, this.blocks);
    cache.checkInvariants();
  }

  /** Overwrites memory as a borrower would. */
  async scribble(memory: Memory) {
    const stream = this.device.createStream();
    stream.fill(memory, 0);
    await stream.synchronize();
    stream.free();
  }

  private fails() {
    const fails = this.failureRate > 0 && this.random.chance(this.failureRate);
    if (fails) this.failures++;
    return fails;
  }

  private injectFailures() {
    const { device } = this;
    const createStream = device.createStream.bind(device);
    const copyHost = device.copyHost.bind(device);
    device.createStream = () => {
      const stream = createStream();
      const copy = stream.copy.bind(stream);
      stream.copy = (target, source) => {
        if (this.fails()) throw new Error("a copy failed at once");
        copy(target, source);
      };
      return stream;
    };
    device.copyHost = async (copies) => {
      const fails = this.fails();
      await copyHost(fails ? copies.slice(0, copies.length >> 1) : copies);
      if (fails) throw new Error("a host copy failed half way");
    };
  }

  /** Each block is two pieces, stored in the opposite order. Even one-byte blocks all differ. */
  private async makeSource(sizes: number[]) {
    const starts = [0];
    for (const size of sizes) starts.push(starts.at(-1)! + size);
    const file = await this.device.allocateHost(starts.at(-1)!);
    sizes.forEach((size, block) => {
      const pattern = Uint8Array.from(range(Math.min(size, 4099)), () => this.random.below(256));
      pattern[0] = 1 + (block % 255);
      const bytes = Buffer.alloc(size, pattern);
      this.expected.push(bytes);
      file.view().set(bytes.subarray(size >> 1), starts[block]);
      file.view().set(bytes.subarray(0, size >> 1), starts[block + 1] - (size >> 1));
    });
    const pieces = (block: number) => {
      const half = sizes[block] >> 1;
      return [
        { offset: 0, source: file.slice(starts[block + 1] - half, half) },
        { offset: half, source: file.slice(starts[block], sizes[block] - half) },
      ].filter(({ source }) => source.bytes > 0);
    };
    this.source = { sizes, pieces };
    this.blocks = range(sizes.length);
  }

  private async makeReader() {
    const bytes = this.expected.reduce((total, block) => total + block.length, 0);
    const pin = this.device.kind === "cuda";
    const landing = await this.device.allocateHost(bytes, { pin });
    return { stream: this.device.createStream(), landing };
  }
}
