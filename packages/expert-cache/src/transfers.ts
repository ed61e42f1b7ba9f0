// The bookkeeping of background copies: each holds its target and marks its block busy until it
// is committed. A `Link` moves the bytes.

import type { CacheCounters } from "./contract.ts";
import { NONE, type Directory } from "./directory.ts";

/**
 * - `fill`: from a buffer, or the source, to a slot
 * - `writeBack`: from a slot to a buffer
 * - `load`: from the source to a buffer
 * - `shift`: from a slot to another
 */
export type MoveKind = "fill" | "writeBack" | "load" | "shift";

export interface Move {
  readonly kind: MoveKind;
  readonly block: number;
  /** A slot or a buffer, as the kind says; `NONE` for the source. */
  readonly from: number;
  readonly to: number;
  /** Set by the link once nothing touches either place any more. */
  outcome: "pending" | "direct" | "staged" | "failed";
}

export interface Link {
  /** Starts moves of one kind. A failure shows in their outcomes, and is never thrown. */
  send(moves: readonly Move[]): void;
  /** Takes the moves that have ended since the last call. Never waits. */
  landed(): readonly Move[];
}

export const zeroCounters = (): CacheCounters => ({
  hits: 0,
  misses: 0,
  exchanges: 0,
  bytesToDevice: 0,
  bytesToHost: 0,
  hostCopyBytes: 0,
  hostCopyBytesAvoided: 0,
  sourceReads: 0,
});

export class Transfers {
  readonly counters = zeroCounters();
  /** Moves that are started and not yet committed. */
  readonly pending: Record<MoveKind, number> = { fill: 0, writeBack: 0, load: 0, shift: 0 };

  constructor(
    private readonly directory: Directory,
    private readonly link: Link,
  ) {}

  /** The blocks must not be busy, and their pools must have a free target for each. */
  start(kind: MoveKind, blocks: readonly number[]): void {
    if (blocks.length === 0) return;
    const { directory } = this;
    const origins =
      kind === "writeBack" || kind === "shift" ? directory.slotOf : directory.bufferOf;
    const moves = blocks.map((block): Move => {
      const pool = directory.poolOf(block);
      const to = targetsSlot(kind) ? directory.holdSlot(pool) : directory.holdBuffer(pool);
      directory.busy[block] = 1;
      return { kind, block, from: origins[block], to, outcome: "pending" };
    });
    this.pending[kind] += moves.length;
    this.link.send(moves);
  }

  /** Commits the moves that have landed. No window may be open. */
  commit(): void {
    const { directory } = this;
    for (const move of this.link.landed()) {
      const { kind, block, to } = move;
      this.pending[kind]--;
      directory.busy[block] = 0;
      if (move.outcome !== "failed") this.apply(move);
      else if (targetsSlot(kind)) directory.releaseSlot(to);
      else directory.releaseBuffer(directory.poolOf(block), to);
      // A reader may have fetched the block while this move kept its buffer.
      if (kind !== "writeBack" && directory.slotOf[block] !== NONE)
        directory.shedUnderBudget(block);
    }
  }

  /** Commits and counts a block that has been copied into a held slot, by anyone. */
  admit(block: number, slot: number): void {
    if (this.directory.slotOf[block] === NONE) this.counters.exchanges++;
    this.counters.bytesToDevice += this.directory.poolOf(block).layout.size;
    this.directory.admit(block, slot);
  }

  /** Counts a block that has reached RAM, with or without a second copy on the host. */
  countWriteBack(block: number, copiedOnHost: boolean): void {
    const { size } = this.directory.poolOf(block).layout;
    this.counters.bytesToHost += size;
    if (copiedOnHost) this.counters.hostCopyBytes += size;
    else this.counters.hostCopyBytesAvoided += size;
  }

  private apply({ kind, block, to, outcome }: Move): void {
    if (kind === "fill") this.admit(block, to);
    else if (kind === "shift")
      this.directory.setSlot(block, to); // the old slot stays held
    else this.directory.setBuffer(block, to);
    if (kind === "writeBack") this.countWriteBack(block, outcome === "staged");
  }
}

function targetsSlot(kind: MoveKind): boolean {
  return kind === "fill" || kind === "shift";
}
