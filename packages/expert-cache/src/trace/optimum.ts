// A bound for any policy: it knows the future, and copies a block at once and without a spare.

import { NONE } from "../directory.ts";

interface Outcome {
  /** 1 for each read that missed. */
  readonly missed: Uint8Array;
  readonly copies: number;
}

/** Belady's rule: of the cached blocks and a missed one, drop the one that is read again last. */
export function offlineOptimum(reads: number[], first: number[], blocks: number): Outcome {
  // A block stands for the time of its next read. Each has a last, imaginary one of its own.
  const upcoming = new Int32Array(blocks).map((_, block) => reads.length + block);
  const nextRead = new Int32Array(reads.length);
  for (let at = reads.length - 1; at >= 0; at--) {
    nextRead[at] = upcoming[reads[at]];
    upcoming[reads[at]] = at;
  }
  const cached = new TimeSet(reads.length + blocks);
  for (const block of first) cached.set(upcoming[block], true);
  const missed = new Uint8Array(reads.length);
  let copies = 0;
  nextRead.forEach((next, now) => {
    if (!cached.has(now)) {
      missed[now] = 1;
      if (next >= reads.length || next > cached.last()) return;
      copies++;
    }
    cached.set(cached.has(now) ? now : cached.last(), false);
    cached.set(next, true);
  });
  return { missed, copies };
}

/** A set of small integers that knows its largest: a tournament tree. */
class TimeSet {
  private readonly tree: Int32Array;

  constructor(private readonly size: number) {
    this.tree = new Int32Array(2 * size).fill(NONE);
  }

  has(time: number): boolean {
    return this.tree[this.size + time] !== NONE;
  }

  last(): number {
    return this.tree[1];
  }

  set(time: number, present: boolean): void {
    const { tree, size } = this;
    tree[size + time] = present ? time : NONE;
    for (let node = (size + time) >> 1; node >= 1; node >>= 1) {
      tree[node] = Math.max(tree[2 * node], tree[2 * node + 1]);
    }
  }
}
