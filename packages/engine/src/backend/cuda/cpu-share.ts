// The CPU's share of a short prompt's absent experts. It takes those with the fewest routes, since
// the link charges for an expert's bytes alone, and so many that both finish together.

import type { CudaDevice, HostBuffer } from "@moraine/cuda-runtime";
import type { ExpertCache } from "@moraine/expert-cache";
import type { ExpertBank } from "../../ops/operations.ts";
import { addon, type Pool } from "../addon.ts";
import { LONGEST_SHORT_PROMPT } from "../backend.ts";
import { pack } from "../structs.ts";
import { int32s, type Schedule } from "./expert-schedule.ts";
import { onHost } from "./transfers.ts";

const MOST_ROUTES = 2048;
const MISS_BYTES = 8;
/** So many routes' arithmetic takes the pool about as long as reading their expert. */
const ROUTES_PER_READ = 6;
/** The link moves so many experts in the time that starting the pool and hearing back take. */
const HAND_OFF_EXPERTS = 6;

/** Pinned: the GPU writes the layer's inputs, and reads the misses with their answers once `done` is set. */
type Buffers = Readonly<Record<"inputs" | "misses" | "answers" | "done", HostBuffer>>;

/** The pool's work on an expert, in reads of it. */
const workOf = (routes: number): number => 1 + routes / ROUTES_PER_READ;

/** How many of the experts, with these numbers of routes, the CPU takes from the start. */
export function splitExperts(routes: readonly number[], readsPerFetch: number): number {
  let [work, taken] = [0, 0];
  for (const [i, count] of routes.entries()) {
    [work, taken] = [work + workOf(count), taken + count];
    const fetches = routes.length - i - HAND_OFF_EXPERTS;
    if (work > fetches * readsPerFetch || taken > MOST_ROUTES) return i;
  }
  return routes.length;
}

export class CpuShare {
  /** Experts computed, and those of them that were read in the file, since loading. */
  readonly counters = { experts: 0, sourceReads: 0 };
  /** How many routes the latest `start` took. */
  answers = 0;
  /** How many experts the pool reads while the link carries one. Other programs can change it. */
  private readsPerFetch = 1;
  private job = Promise.resolve();

  private constructor(
    readonly buffers: Buffers,
    private readonly pool: Pool,
    private readonly cache: ExpertCache,
    private readonly linkRate: number,
  ) {}

  /** Gives nothing if no more RAM can be pinned. The link then carries every absent expert. */
  static async open(
    device: CudaDevice,
    pool: Pool,
    cache: ExpertCache,
    banks: readonly ExpertBank[],
    linkRate: number,
  ): Promise<CpuShare | undefined> {
    const rowBytes = 4 * banks[0].down.matrix.rows;
    const pin = (bytes: number) => device.allocateHost(bytes, { pin: true });
    const buffers = {
      inputs: await pin(LONGEST_SHORT_PROMPT * rowBytes),
      misses: await pin(MOST_ROUTES * MISS_BYTES),
      answers: await pin(MOST_ROUTES * rowBytes),
      done: await pin(4),
    };
    const all = Object.values(buffers);
    if (all.every(({ pinned }) => pinned)) return new CpuShare(buffers, pool, cache, linkRate);
    for (const buffer of all) buffer.free();
  }

  /** Starts on some of the absent experts, and gives the others. */
  start(bank: ExpertBank, schedule: Schedule, absent: readonly number[]): number[] {
    // What is not in RAM goes first: it would reach the link only through the driver's own copy.
    const inFile = new Set(absent.filter((expert) => this.isInFile(bank, expert)));
    const ranked = absent.toSorted(
      (a, b) => +inFile.has(b) - +inFile.has(a) || schedule.countOf(a) - schedule.countOf(b),
    );
    const counts = ranked.map((expert) => schedule.countOf(expert));
    const own = ranked.splice(0, splitExperts(counts, this.readsPerFetch));
    this.counters.experts += own.length;
    this.counters.sourceReads += Math.min(own.length, inFile.size);
    this.answers = this.listMisses(bank, schedule, own);
    if (own.length > 0) {
      this.job = this.compute(bank, schedule.tokens, own.length);
      this.job.catch(() => this.setDone(1)); // the GPU must not wait, and `end` reports it
    } else {
      // With no work to measure, the estimate drifts up until the pool gets another try.
      this.readsPerFetch += Math.max(0, 1 - this.readsPerFetch) / 64;
    }
    return ranked;
  }

  /** Waits for the pool. Call it before the next `start`, and before the cache's window ends. */
  end(): Promise<void> {
    const { job } = this;
    this.job = Promise.resolve();
    return job;
  }

  private setDone(value: 0 | 1): void {
    int32s(this.buffers.done)[0] = value;
  }

  private isInFile(bank: ExpertBank, expert: number): boolean {
    return this.cache.locate(bank.firstBlock + expert).tier === "source";
  }

  private async compute(bank: ExpertBank, tokens: number, experts: number): Promise<void> {
    const { buffers, answers: count } = this;
    const args = pack("MissedExpertsArgs", {
      x: onHost(buffers.inputs),
      bank,
      hostTable: onHost(this.cache.hostTable),
      misses: onHost(buffers.misses),
      outputs: onHost(buffers.answers),
      done: onHost(buffers.done),
      count,
      tokens,
      used: bank.used,
    });
    this.setDone(0);
    const times = await this.pool.run(addon().compile([{ name: "MissedExperts", args }]), true);

    const fetches = (1000 * times![0] * this.linkRate) / bank.blockBytes;
    this.readsPerFetch += ((experts * workOf(count / experts)) / fetches - this.readsPerFetch) / 4;
  }

  /** Writes a Miss for each of the experts' routes, an expert's together, and counts them. */
  private listMisses(bank: ExpertBank, schedule: Schedule, experts: readonly number[]): number {
    const next = new Int32Array(bank.experts).fill(-1);
    let count = 0;
    for (const expert of experts) {
      next[expert] = count;
      count += schedule.countOf(expert);
    }
    const misses = int32s(this.buffers.misses);
    schedule.routes.forEach((expert, route) => {
      if (next[expert] < 0) return;
      const at = 2 * next[expert]++;
      misses[at] = expert;
      misses[at + 1] = route;
    });
    return count;
  }
}
