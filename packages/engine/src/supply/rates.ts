// One estimate of how fast the link, the CPU and the disk deliver experts, and the splits that follow
// from it. It follows all three while running, since other programs can change them.

import { MOST_SHARED_ROUTES } from "../backend/cuda/hand-off-memory.ts";
import { MAX_ROUTES } from "../ops/native.gen.ts";

/** The round trip through the mailbox, which the pool's own clock does not see. */
const HAND_OFF_MICROSECONDS = 5;
/**
 * The pool's work is counted in reads of one expert's weights. Each request adds this many, for its
 * cold inputs and its barrier.
 */
const READS_PER_REQUEST = 0.7;
/** A chunk's sums are in the serial order, which takes more arithmetic. */
const ROUTES_PER_READ = { window: 6, chunk: 2 };
/** In a chunk, the link moves so many experts while the pool is started and heard from. */
const HAND_OFF_EXPERTS = 6;
/** Until it is measured: an ordinary SSD, in bytes a microsecond. */
const FIRST_DISK_RATE = 2000;

interface Work {
  readonly requests: number;
  readonly experts: number;
  readonly routes: number;
  readonly inChunk?: boolean;
}

const readsOf = ({ requests, experts, routes, inChunk }: Work): number =>
  READS_PER_REQUEST * requests + experts + routes / ROUTES_PER_READ[inChunk ? "chunk" : "window"];

/** For each number of misses in a layer, how many to fetch so that both sides finish together. */
export function splitMisses(fetchTime: number, readTime: number, counts: Uint8Array): void {
  const time = (misses: number, fetched: number): number => {
    const left = misses - fetched;
    const work = readsOf({ requests: 1, experts: left, routes: left });
    return Math.max(fetched * fetchTime, left > 0 ? HAND_OFF_MICROSECONDS + work * readTime : 0);
  };
  for (let misses = 1, fetched = 0; misses < counts.length; misses++) {
    if (time(misses, fetched + 1) <= time(misses, fetched)) fetched++;
    counts[misses] = fetched;
  }
}

/** How many of a chunk's experts, with these numbers of routes, the CPU takes from the start. */
export function splitExperts(routes: readonly number[], readsPerFetch: number): number {
  let taken = 0;
  for (const [i, count] of routes.entries()) {
    const work = readsOf({ requests: 0, experts: i + 1, routes: (taken += count), inChunk: true });
    const fetches = routes.length - i - HAND_OFF_EXPERTS;
    if (work > fetches * readsPerFetch || taken > MOST_SHARED_ROUTES) return i;
  }
  return routes.length;
}

/** The time for a byte. The cap keeps one stall from counting for much. */
class Pace {
  constructor(public microseconds: number) {}

  add(bytes: number, microseconds: number): void {
    const sample = Math.min(microseconds / bytes, 4 * this.microseconds);
    this.microseconds += (sample - this.microseconds) / 16;
  }
}

/** A number that is corrected in steps, by whether it has just proved too low or too high. */
export class Guess {
  constructor(
    public value: number,
    private readonly steps: Readonly<Record<"up" | "down" | "least" | "most", number>>,
  ) {
    this.scale(1);
  }

  correct(wasTooLow: boolean): void {
    this.scale(wasTooLow ? this.steps.up : this.steps.down);
  }

  private scale(factor: number): void {
    this.value = Math.max(this.steps.least, Math.min(this.value * factor, this.steps.most));
  }
}

export class Rates {
  /**
   * What the CPU's share of a chunk is multiplied by. The paces leave out the GPU's own work and the
   * threads' start. A late CPU holds up everything, so this falls faster than it rises.
   */
  readonly chunkShare = new Guess(1, { up: 1.05, down: 0.87, least: 0.25, most: 4 });
  readonly link: Pace;
  readonly disk = new Pace(1 / FIRST_DISK_RATE);
  private readonly cpu: Pace;
  private readonly counts = new Uint8Array(MAX_ROUTES + 1);

  /** `linkRate` is in bytes a microsecond, and `expertBytes` is the mean. */
  constructor(
    linkRate: number,
    private readonly expertBytes: number,
  ) {
    this.link = new Pace(1 / linkRate);
    this.cpu = new Pace(1 / linkRate);
    this.update();
  }

  /** How many of a layer's misses a window fetches, by their number. */
  get fetchCounts(): Uint8Array {
    return this.counts;
  }

  get readsPerFetch(): number {
    return this.link.microseconds / this.cpu.microseconds;
  }

  /**
   * While the CPU gets no work, its estimated time shrinks, so that it is eventually tried and
   * measured again.
   */
  noteCpu(work: Work, microseconds: number, expertBytes = this.expertBytes): void {
    if (work.experts > 0) this.cpu.add(readsOf(work) * expertBytes, microseconds);
    else if (this.readsPerFetch < 1) this.cpu.add(1, 0.9 * this.cpu.microseconds);
  }

  /** Brings `fetchCounts` up to date. */
  update(): void {
    const { link, cpu, expertBytes } = this;
    splitMisses(expertBytes * link.microseconds, expertBytes * cpu.microseconds, this.counts);
  }

  /** The milliseconds that the link and the CPU need for so many misses, if neither ever idles. */
  floor(misses: number): number {
    const bytesPerMicrosecond = 1 / this.link.microseconds + 1 / this.cpu.microseconds;
    return (misses * this.expertBytes) / bytesPerMicrosecond / 1000;
  }
}
