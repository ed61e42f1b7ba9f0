// Times a batch of expert exchanges with rotation and duplex each on and off.
// Run it with: tsx --conditions=@moraine/source tooling/src/bench/exchange.ts

import { pathToFileURL } from "node:url";
import { cudaAvailable, openCudaDevice, openHostDevice, type Device } from "@moraine/cuda-runtime";
import { openExpertCache, type BlockSource } from "@moraine/expert-cache";
import { median } from "../statistics.ts";
import { markdownTable } from "./harness/format.ts";

export interface ExchangeBenchOptions {
  /** Default: 96. */
  exchanges?: number;
  /** Default: 1,382,400, one expert of Qwen3.8-Flash-Next at 2 bits. */
  blockBytes?: number;
  /** Timed batches in each order. Default: 20. */
  batches?: number;
}

export interface ExchangeTiming {
  readonly rotate: boolean;
  readonly duplex: boolean;
  /** The median batch, when the four arms run in the listed order, and then in reverse. */
  readonly milliseconds: readonly [forward: number, reverse: number];
  /** Bytes copied on the host for one batch. */
  readonly hostCopyBytes: number;
}

const ARMS = [
  { rotate: false, duplex: false },
  { rotate: false, duplex: true },
  { rotate: true, duplex: false },
  { rotate: true, duplex: true },
];
const WARM_UP_BATCHES = 3;

function withDefaults({
  exchanges = 96,
  blockBytes = 1_382_400,
  batches = 20,
}: ExchangeBenchOptions) {
  return { exchanges, blockBytes, batches };
}

export async function benchExchange(
  device: Device,
  options: ExchangeBenchOptions = {},
): Promise<ExchangeTiming[]> {
  const { exchanges, blockBytes, batches } = withDefaults(options);
  const bytes = await device.allocateHost(blockBytes);
  const source: BlockSource = {
    sizes: new Int32Array(2 * exchanges).fill(blockBytes),
    pieces: () => [{ offset: 0, source: bytes }],
  };
  const timeArms = async (arms: typeof ARMS) => {
    const timings = [];
    for (const arm of arms) timings.push(await timeArm(device, source, arm, batches));
    return timings;
  };
  try {
    const forward = await timeArms(ARMS);
    const reverse = (await timeArms(ARMS.toReversed())).toReversed();
    return ARMS.map((arm, i) => ({
      ...arm,
      milliseconds: [forward[i].milliseconds, reverse[i].milliseconds],
      hostCopyBytes: forward[i].hostCopyBytes,
    }));
  } finally {
    bytes.free();
  }
}

/** Half of the blocks have slots, and each batch swaps the halves. */
async function timeArm(
  device: Device,
  source: BlockSource,
  arm: (typeof ARMS)[number],
  batches: number,
): Promise<{ milliseconds: number; hostCopyBytes: number }> {
  const blocks = Array.from(source.sizes, (_, block) => block);
  const cache = await openExpertCache({
    device,
    source,
    slots: blocks.length / 2,
    mode: "resident",
    maxLoanBytes: Infinity, // a spare buffer for every slot, so that the batch is not split
    log: console.error,
    ...arm,
  });
  try {
    const times: number[] = [];
    for (let batch = 0; batch < WARM_UP_BATCHES + batches; batch++) {
      const [victims, newcomers] = ["device", "host"].map((tier) =>
        blocks.filter((block) => cache.locate(block).tier === tier),
      );
      const pairs = victims.map((victim, i) => ({ victim, newcomer: newcomers[i] }));
      const start = performance.now();
      await cache.exchange(pairs);
      times.push(performance.now() - start);
    }
    return {
      milliseconds: median(times.slice(WARM_UP_BATCHES)),
      hostCopyBytes: cache.counters.hostCopyBytes / times.length,
    };
  } finally {
    await cache.close();
  }
}

/** The floor of a duplex batch, in milliseconds: its bytes in one copy each way, with no wait. */
export async function timeLink(
  device: Device,
  options: ExchangeBenchOptions = {},
): Promise<number> {
  const { exchanges, blockBytes, batches } = withDefaults(options);
  const bytes = exchanges * blockBytes;
  const ram = await device.allocateHost(2 * bytes, { pin: true });
  const vram = device.allocate(2 * bytes);
  const [outward, inward] = [device.createStream(), device.createStream()];
  try {
    const times: number[] = [];
    while (times.length < WARM_UP_BATCHES + batches) {
      const start = performance.now();
      outward.copy(ram.slice(0, bytes), vram.slice(0, bytes));
      inward.copy(vram.slice(bytes, bytes), ram.slice(bytes, bytes));
      await Promise.all([outward.synchronize(), inward.synchronize()]);
      times.push(performance.now() - start);
    }
    return median(times.slice(WARM_UP_BATCHES));
  } finally {
    for (const resource of [outward, inward, ram, vram]) resource.free();
  }
}

/** A Markdown table. Each gain is over the arm that differs in that switch only. */
export function formatExchangeTable(timings: readonly ExchangeTiming[]): string {
  const total = ({ milliseconds }: ExchangeTiming) => milliseconds[0] + milliseconds[1];
  const gain = (timing: ExchangeTiming, name: "rotate" | "duplex") => {
    const other = name === "rotate" ? "duplex" : "rotate";
    const baseline = timings.find((arm) => !arm[name] && arm[other] === timing[other]);
    return timing[name] && baseline ? `${(total(baseline) / total(timing)).toFixed(2)}×` : "";
  };
  const rows = timings.map((timing) => [
    timing.rotate ? "on" : "off",
    timing.duplex ? "on" : "off",
    ...timing.milliseconds.map((value) => value.toFixed(2)),
    timing.hostCopyBytes.toLocaleString("en"),
    gain(timing, "rotate"),
    gain(timing, "duplex"),
  ]);
  const header = [
    "Rotation",
    "Duplex",
    "Batch, ms",
    "In reverse order",
    "Host bytes copied",
    "Rotation's gain",
    "Duplex's gain",
  ];
  return markdownTable(header, rows, 2);
}

if (import.meta.url === pathToFileURL(process.argv[1] ?? "").href) {
  const device = cudaAvailable() ? openCudaDevice() : openHostDevice();
  console.log(`96 exchanges of 1,382,400 bytes on ${device.name} (${device.kind} device)\n`);
  console.log(formatExchangeTable(await benchExchange(device)));
  await device.close();
}
