// The CPU's end of a window's misses, and how they are split between it and the link.

import type { CudaDevice, CudaStream, DeviceBuffer, HostMemory } from "@moraine/cuda-runtime";
import type { ExpertCache } from "@moraine/expert-cache";
import { MAX_ROUTES, MAX_WINDOW, type ExpertBank } from "../../ops/operations.ts";
import { sum } from "../../plan/sizes.ts";
import type { Pool } from "../addon.ts";
import { copyRate } from "../copy-rate.ts";
import { allocatePinned } from "../pinned.ts";
import { offsetOf, pack, sizeOf } from "../structs.ts";
import { onHost } from "./transfers.ts";

/** The round trip through the mailbox, which the pool's own clock does not see. */
const HAND_OFF_MICROSECONDS = 5;
/** A request costs the pool this many experts' time besides its experts: cold inputs, a barrier. */
const REQUEST_OVERHEAD = 0.7;
const PROBE_BYTES = 32 * 2 ** 20;

/** For each number of misses in a layer, how many to fetch so that both sides finish together. */
export function splitMisses(fetchTime: number, computeTime: number, counts: Uint8Array): void {
  const time = (misses: number, fetched: number): number =>
    Math.max(
      fetched * fetchTime,
      fetched < misses
        ? HAND_OFF_MICROSECONDS + (REQUEST_OVERHEAD + misses - fetched) * computeTime
        : 0,
    );
  for (let misses = 1, fetched = 0; misses < counts.length; misses++) {
    if (time(misses, fetched + 1) <= time(misses, fetched)) fetched++;
    counts[misses] = fetched;
  }
}

async function linkBytesPerMicrosecond(device: CudaDevice): Promise<number> {
  const source = await device.allocateHost(PROBE_BYTES, { pin: true });
  const target = device.allocate(PROBE_BYTES);
  const rate = await copyRate(device, target, source, 1);
  for (const buffer of [source, target]) buffer.free();
  return rate / 1e6;
}

export class MissServer {
  readonly fetchCounts = new Uint8Array(MAX_ROUTES + 1);
  /** Until `attach`, there is no hand-off. */
  private idle = true;
  private serving = false;
  private fetchTime = 0;
  private computeTime = 0;
  private readonly timedOut: Uint8Array;

  private constructor(
    private readonly pool: Pool,
    readonly handOff: Record<"mailbox" | "inputs" | "outputs", HostMemory>,
    readonly plan: DeviceBuffer,
    /** In bytes a microsecond. */
    readonly linkRate: number,
  ) {
    this.timedOut = handOff.mailbox.slice(offsetOf("Mailbox", "timed_out"), 1).view();
  }

  /** Open it before the slots take the last of the VRAM: timing the link borrows some. */
  static async open(device: CudaDevice, stream: CudaStream, pool: Pool, width: number) {
    const handOff = {
      mailbox: await allocatePinned(device, sizeOf("Mailbox")),
      inputs: await allocatePinned(device, 4 * MAX_WINDOW * width),
      outputs: await allocatePinned(device, 4 * MAX_ROUTES * width),
    };
    const plan = device.allocate(sizeOf("RoutePlan"));
    stream.fill(plan, 0);
    return new MissServer(pool, handOff, plan, await linkBytesPerMicrosecond(device));
  }

  attach(banks: readonly ExpertBank[], cache: ExpertCache): void {
    const { mailbox, inputs, outputs } = this.handOff;
    const handOff = { mailbox: onHost(mailbox), inputs: onHost(inputs), outputs: onHost(outputs) };
    const packed = banks.map((bank) => pack("ExpertBank", bank));
    this.pool.attach(pack("HandOff", handOff), packed, cache.hostTable.hostAddress);
    const meanBytes = sum(banks.map((bank) => bank.blockBytes)) / banks.length;
    this.computeTime = this.fetchTime = meanBytes / this.linkRate;
    splitMisses(this.fetchTime, this.computeTime, this.fetchCounts);
    this.idle = false;
  }

  /** The milliseconds that the link and the CPU need for so many misses, if neither ever idles. */
  floor(misses: number): number {
    return misses / (1 / this.fetchTime + 1 / this.computeTime) / 1000;
  }

  serve(): void {
    if (this.idle) return;
    this.pool.serve();
    this.serving = true;
    splitMisses(this.fetchTime, this.computeTime, this.fetchCounts); // for the next window
  }

  /** Call after the window's last layer. Follows the CPU's rate, which other programs can change. */
  rest(): void {
    if (!this.serving) return;
    this.serving = false;
    const { requests, experts, microseconds } = this.pool.rest();
    if (this.timedOut[0]) throw new Error("the GPU timed out waiting for the CPU's experts");
    // With no work to measure, the estimate drifts down until the CPU gets another try.
    const sample = experts
      ? microseconds / (experts + REQUEST_OVERHEAD * requests)
      : 0.9 * this.computeTime;
    this.computeTime += (Math.min(sample, 4 * this.computeTime) - this.computeTime) / 16;
  }
}
