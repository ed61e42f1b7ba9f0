// The CPU's end of the hand-off: the pool computes experts for the GPU, and reads from the file those
// that RAM lacks. No wait for it is without a limit.

import { setImmediate, setTimeout } from "node:timers/promises";
import type { Stream } from "@moraine/cuda-runtime";
import { addon, type Pool } from "../backend/addon.ts";
import type { HandOffMemory } from "../backend/cuda/hand-off-memory.ts";
import { offsetOf, pack } from "../backend/structs.ts";
import { EngineError } from "../errors.ts";
import { int32s, onHost } from "../ops/memory.ts";
import type { Structs } from "../ops/native.gen.ts";
import type { ExpertBank } from "../ops/operations.ts";
import type { Rates } from "./rates.ts";
import type { Schedule } from "./schedule.ts";

const LIMIT_SECONDS = 20;
/** For so long a wait looks on every turn of the event loop, and after that each millisecond. */
const EAGER_MILLISECONDS = 5;

/** Only time in which the process ran counts, so that a stop by Ctrl-Z costs nothing. */
async function until(holds: () => boolean): Promise<void> {
  for (let waited = 0, last = performance.now(); !holds();) {
    await (waited < EAGER_MILLISECONDS ? setImmediate() : setTimeout(1));
    const now = performance.now();
    [waited, last] = [waited + Math.min(now - last, 100), now];
    if (waited < 1000 * LIMIT_SECONDS) continue;
    throw new Error(`the CPU's experts took over ${LIMIT_SECONDS} s; is the model's disk stalled?`);
  }
}

export class HandOff {
  private readonly mailbox: Int32Array;
  private readonly at = {
    posted: offsetOf("Mailbox", "posted") / 4,
    served: offsetOf("Mailbox", "served") / 4,
    timedOut: offsetOf("Mailbox", "timed_out") / 4,
  };

  constructor(
    private readonly pool: Pool,
    readonly memory: HandOffMemory,
    private readonly rates: Rates,
    banks: readonly ExpertBank[],
    private readonly tiers: Structs["HostTiers"],
  ) {
    const { mailbox, inputs, outputs } = memory.host;
    this.mailbox = int32s(mailbox);
    const ends = { mailbox: onHost(mailbox), inputs: onHost(inputs), outputs: onHost(outputs) };
    pool.attach(
      pack("HandOff", { ...ends, waitMilliseconds: 0 }),
      banks.map((bank) => pack("ExpertBank", bank)),
      pack("HostTiers", tiers),
    );
  }

  /** Whether the GPU gave up waiting in the last window, whose results are then wrong. */
  get timedOut(): boolean {
    return this.mailbox[this.at.timedOut] !== 0;
  }

  /** Answers the GPU's requests for as long as `work` takes. */
  async serving(work: () => Promise<void>): Promise<void> {
    this.pool.serve();
    let served;
    try {
      await work();
    } finally {
      served = this.pool.rest();
    }
    if (served.failure) throw new EngineError("bad-model", served.failure);
    this.rates.noteCpu(served, served.microseconds);
    if (served.readBytes > 0) this.rates.disk.add(served.readBytes, served.readMicroseconds);
  }

  /** Answers the request that is posted, if there is one. */
  async answer(): Promise<void> {
    const { mailbox, at } = this;
    const isAnswered = () => Atomics.load(mailbox, at.served) === mailbox[at.posted];
    if (!isAnswered()) await this.serving(() => until(isAnswered));
  }

  /** Waits until no thread is inside a request, and starts both sides afresh. */
  async reset(stream: Stream): Promise<void> {
    await stream.synchronize();
    await until(() => !this.pool.busy());
    this.mailbox.fill(0);
    for (const region of this.memory.onDevice) stream.fill(region.memory, 0);
  }

  /** Computes some experts of a chunk into the outputs, and gives their number of routes. */
  async share(bank: ExpertBank, schedule: Schedule, experts: readonly number[]): Promise<number> {
    const { inputs, outputs, misses } = this.memory.host;
    const count = schedule.listMisses(experts, int32s(misses));
    const args = pack("MissedExpertsArgs", {
      x: onHost(inputs),
      bank,
      hostTable: this.tiers.hostTable,
      misses: onHost(misses),
      outputs: onHost(outputs),
      count,
      tokens: schedule.tokens,
      used: bank.used,
    });
    const times = await this.pool.run(addon().compile([{ name: "MissedExperts", args }]), true);
    const work = { requests: 1, experts: experts.length, routes: count, inChunk: true };
    this.rates.noteCpu(work, 1000 * times![0], bank.blockBytes);
    return count;
  }
}
