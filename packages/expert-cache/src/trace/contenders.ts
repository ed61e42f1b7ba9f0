// The caches of a replay: our own policy, and LRU. Both follow the rules of a live cache. Blocks
// change place only between windows, and every copy needs a slot that was emptied beforehand.

import { Directory, NONE } from "../directory.ts";
import { planLayout } from "../layout.ts";
import { Policy } from "../policy.ts";
import { Transfers, type Link, type Move } from "../transfers.ts";
import type { TraceWindow } from "./windows.ts";

export interface Contender {
  /** Opens a window, and gives its number of spares. */
  begin(): number;
  has(block: number): boolean;
  end(window: TraceWindow, fetched: readonly number[]): void;
  /** Blocks copied into a slot so far. */
  copies(): number;
}

/** A mirrored cache without memory, whose copies land at once. `first` are the blocks it starts with. */
export function ownPolicy(blocks: number, slots: number): Contender & { first: number[] } {
  const sent: Move[] = [];
  const link: Link = {
    send(moves) {
      for (const move of moves) sent.push({ ...move, outcome: "direct" });
    },
    landed: () => sent.splice(0),
  };
  const sizes = new Uint8Array(blocks).fill(1);
  const directory = new Directory(planLayout({ sizes, slots, mode: "mirror" }));
  const transfers = new Transfers(directory, link);
  const policy = new Policy(directory, transfers);
  const [pool] = directory.pools;
  const { inSlots, inRam } = policy.firstPlaces();
  for (const block of inRam) directory.setBuffer(block, directory.holdBuffer(pool));
  for (const block of inSlots) directory.setSlot(block, directory.holdSlot(pool));
  return {
    first: inSlots,
    begin() {
      policy.prepare();
      policy.offerSpares();
      policy.maintain();
      return policy.pools[0].offered;
    },
    has: (block) => directory.slotOf[block] !== NONE,
    end({ used, tokens }, fetched) {
      policy.report({ used, tokens, fetched: [fetched] }, true);
      policy.commit();
    },
    copies: () => transfers.counters.bytesToDevice,
  };
}

export interface LruSettings {
  readonly spares: number;
  /** Whether it copies the misses that the reader left in RAM, during the next window. */
  readonly copiesMisses: boolean;
}

export class LeastRecentlyUsed implements Contender {
  /** It has an entry for every read, and only a cached block's latest one counts. */
  private readonly queue: number[] = [];
  private readonly latest: Int32Array;
  private oldest = 0;
  private size = 0;
  private arriving: number[] = [];
  private admitted = 0;

  constructor(
    blocks: number,
    private readonly first: readonly number[],
    private readonly settings: LruSettings,
  ) {
    this.latest = new Int32Array(blocks).fill(NONE);
    for (const block of first) this.touch(block);
  }

  begin(): number {
    const { queue, latest, settings } = this;
    while (this.size + settings.spares + this.arriving.length > this.first.length) {
      while (latest[queue[this.oldest]] !== this.oldest) this.oldest++;
      latest[queue[this.oldest]] = NONE;
      this.size--;
    }
    return settings.spares;
  }

  has(block: number): boolean {
    return this.latest[block] !== NONE;
  }

  end({ used, layers }: TraceWindow, fetched: readonly number[]): void {
    for (const block of [...this.arriving, ...fetched]) this.touch(block);
    this.admitted += this.arriving.length + fetched.length;
    for (const block of used) if (this.has(block)) this.touch(block);
    if (!this.settings.copiesMisses) return;
    const room = this.first.length - this.settings.spares;
    this.arriving = layers
      .flatMap((blocks) => blocks.filter((block) => !this.has(block)))
      .slice(0, room);
  }

  copies(): number {
    return this.admitted;
  }

  private touch(block: number): void {
    if (!this.has(block)) this.size++;
    this.latest[block] = this.queue.push(block) - 1;
  }
}
