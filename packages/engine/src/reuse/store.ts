// All saved state, in RAM and on disk, by the prefix that it belongs to. It keeps both within their
// limits by letting go of what saves the fewest tokens for its age. One call at a time.

import { PIECE, type SavedBytes, type StateFormat } from "../runtime/contract.ts";
import { Budget } from "./budget.ts";
import { type Chain, nameOf, type Prefix } from "./chain.ts";
import type { Folder } from "./folder.ts";
import { Siblings } from "./siblings.ts";

/** "keys" are the keys and values of a prefix's last piece; "state" is a checkpoint at its end. */
export type Kind = "keys" | "state";

export interface Label extends Prefix {
  readonly kind: Kind;
}

export interface Value {
  /** The tokens that it stands for. */
  weight: number;
  /** Whether reading its tokens again costs less than writing it to disk. */
  minor: boolean;
  /** The request that last used it. */
  usedAt: number;
}

export interface Entry extends Label, Value {
  /** Whether a prompt ever resumed from it. */
  resumed: boolean;
  buffer?: SavedBytes;
  onDisk: boolean;
}

/** What is saved of a prompt. */
export interface Found {
  /** For each piece, the entry that has most of its keys and values, and up to which position. */
  readonly keys: readonly ({ entry: Entry; end: number } | undefined)[];
  /** Shortest first. */
  readonly checkpoints: readonly Entry[];
  /** The most tokens that it shares with anything saved. */
  readonly shared: number;
}

/** A buffer that is counted already, and becomes an entry once it is filled. */
export interface Reservation {
  readonly buffer: SavedBytes;
  readonly finish: (filled: boolean) => Entry | undefined;
}

/** What an entry takes beside its buffer: its symbols, its names and its place in the index. */
export const ENTRY_BYTES = 4 * PIECE + 1024;

export class Store {
  /** Counts requests. */
  now = 0;
  readonly budget: Budget;
  private readonly entries = new Set<Entry>();
  private readonly byParent: Record<Kind, Map<string, Siblings<Entry>>> = {
    keys: new Map(),
    state: new Map(),
  };
  private needed = new Set<Entry>();

  constructor(
    private readonly format: StateFormat,
    limitBytes: number,
    private readonly folder?: Folder,
  ) {
    this.budget = new Budget(limitBytes, format);
    if (folder) this.adopt(folder.labels);
  }

  get hasDisk(): boolean {
    return this.folder !== undefined;
  }

  get checkpoints(): number {
    let count = 0;
    for (const { kind, buffer } of this.entries) if (kind === "state" && buffer) count++;
    return count;
  }

  /** The RAM that an entry of this kind takes. */
  costOf(kind: Kind): number {
    return this.bytesOf(kind) + ENTRY_BYTES;
  }

  find(chain: Chain): Found {
    const keys: Found["keys"][number][] = [];
    const checkpoints: Entry[] = [];
    let shared = 0;
    for (let piece = 0; piece * PIECE < chain.length; piece++) {
      const symbols = chain.piece(piece);
      const [parent, start] = [chain.names[piece], piece * PIECE];
      const states = this.byParent.state.get(parent);
      const closest = this.byParent.keys.get(parent)?.closest(symbols);
      keys.push(closest && { entry: closest.item, end: start + closest.shared });
      checkpoints.push(...(states?.startsOf(symbols) ?? []));
      for (const near of [closest, states?.closest(symbols)]) {
        if (near) shared = Math.max(shared, start + near.shared);
      }
    }
    return { keys, checkpoints, shared };
  }

  /** Until the next call, these are not lost, though they may leave RAM for the disk. */
  protect(entries: Iterable<Entry>): void {
    this.needed = new Set(entries);
  }

  worthOf({ weight, usedAt }: Pick<Entry, "weight" | "usedAt">): number {
    return weight / (this.now - usedAt + 1);
  }

  /** The RAM that evicting would free, if only entries worth less than `claim` may go. */
  roomFor(claim: number): number {
    let room = this.budget.free;
    for (const entry of this.entries) {
      if (entry.buffer && this.yields(entry, claim)) room += entry.buffer.bytes;
    }
    return room;
  }

  /** Undefined if there is no room at this `claim`, or the system has no RAM. */
  async reserve(label: Label, value: Value, claim: number): Promise<Reservation | undefined> {
    const buffer = await this.take(label.kind, ENTRY_BYTES, claim);
    const finish = (filled: boolean): Entry | undefined => {
      // Equal prompts that are read together each fill a buffer under the same label.
      const twin = filled ? this.entryOf(label) : undefined;
      if (filled && !twin) return this.add(label, value, buffer);
      this.budget.giveBack(buffer!);
      this.budget.charge(-ENTRY_BYTES);
      return twin;
    };
    return buffer && { buffer, finish };
  }

  /** Its bytes, valid until the next call. Undefined, and the entry is gone, if they cannot be had. */
  async open(entry: Entry): Promise<SavedBytes | undefined> {
    if (entry.buffer || !entry.onDisk) return entry.buffer;
    const buffer = await this.take(entry.kind, 0, Infinity);
    if (buffer && entry.onDisk && (await this.folder!.read(entry, buffer.view()))) {
      return (entry.buffer = buffer);
    }
    if (buffer) this.budget.giveBack(buffer);
    await this.remove(entry);
    return undefined;
  }

  /** Gives the disk a copy, if there is a disk, and room on it. One that it has counts as new. */
  async write(entry: Entry): Promise<void> {
    const { folder } = this;
    if (entry.onDisk) return folder!.touch(entry);
    if (!folder || !entry.buffer) return;
    const bytes = entry.buffer.view();
    // The index of what is on disk may take half of the RAM.
    const isCrowded = () => 2 * ENTRY_BYTES * this.entries.size > this.budget.limit;
    while (!(await folder.makeRoom(bytes.length)) || isCrowded()) {
      const victim = this.leastUsedOnDisk();
      if (!victim || !isUsedLess(victim, entry)) return;
      await folder.remove(victim);
      victim.onDisk = false;
      if (!victim.buffer) await this.remove(victim);
    }
    entry.onDisk = await folder.write(entry, bytes);
  }

  /** Frees the RAM of an entry that is on disk too. */
  unload(entry: Entry): void {
    if (!entry.onDisk || !entry.buffer) return;
    this.budget.giveBack(entry.buffer);
    entry.buffer = undefined;
  }

  /** Those that would be missed after a restart, the most recently used first. */
  unwritten(): Entry[] {
    const entries = [...this.entries].filter(({ onDisk, minor }) => !onDisk && !minor);
    return entries.sort((a, b) => b.usedAt - a.usedAt || a.end - b.end);
  }

  async remove(entry: Entry): Promise<void> {
    const { onDisk } = entry;
    this.forget(entry);
    if (onDisk) await this.folder!.remove(entry);
  }

  /** Frees all RAM. The files stay. */
  async dispose(): Promise<void> {
    for (const entry of this.entries) this.forget(entry);
    await this.budget.dispose();
  }

  private entryOf({ kind, parent, end, symbols }: Label): Entry | undefined {
    const longest = this.byParent[kind].get(parent)?.startsOf(symbols).at(-1);
    return longest?.end === end ? longest : undefined;
  }

  private bytesOf(kind: Kind): number {
    return kind === "keys" ? this.format.pieceBytes : this.format.checkpointBytes;
  }

  /**
   * Whether an entry may be evicted for `claim`. With a disk, an unlimited claim may evict any,
   * since they move there.
   */
  private yields(entry: Entry, claim: number): boolean {
    if (claim === Infinity && this.folder) return true;
    return !this.needed.has(entry) && this.worthOf(entry) < claim;
  }

  private async take(kind: Kind, besides: number, claim: number): Promise<SavedBytes | undefined> {
    const bytes = this.bytesOf(kind);
    const isShort = () => this.budget.free < bytes + besides;
    if (isShort() || !this.budget.hasSpare(bytes)) await this.budget.settle();
    if (isShort() && this.roomFor(claim) < bytes + besides) return undefined;
    while (isShort()) {
      const victim = this.leastWorthInRam(claim);
      if (!victim) return undefined;
      if (!victim.onDisk && (!victim.minor || this.needed.has(victim))) await this.write(victim);
      if (victim.onDisk) this.unload(victim);
      else await this.remove(victim);
    }
    return this.budget.take(bytes, besides);
  }

  /** Among equals, a conversation loses its end first: its start is of use without it. */
  private leastWorthInRam(claim: number): Entry | undefined {
    let [victim, least]: [Entry | undefined, number] = [undefined, Infinity];
    for (const entry of this.entries) {
      if (!entry.buffer || !this.yields(entry, claim)) continue;
      const worth = this.worthOf(entry);
      if (worth < least || (worth === least && entry.end > victim!.end)) {
        [victim, least] = [entry, worth];
      }
    }
    return victim;
  }

  private leastUsedOnDisk(): Entry | undefined {
    let victim: Entry | undefined;
    for (const entry of this.entries) {
      if (!entry.onDisk || this.needed.has(entry)) continue;
      if (!victim || isUsedLess(entry, victim)) victim = entry;
    }
    return victim;
  }

  /** Without a buffer it is on disk. A spread would give each entry its own shape, and slow scans. */
  private add(
    { kind, parent, symbols, end }: Label,
    { weight, minor, usedAt }: Value,
    buffer?: SavedBytes,
  ): Entry {
    const onDisk = !buffer;
    const entry = {
      kind,
      parent,
      symbols,
      end,
      weight,
      minor,
      usedAt,
      resumed: false,
      buffer,
      onDisk,
    };
    this.entries.add(entry);
    const siblings = this.byParent[kind].get(parent) ?? new Siblings();
    this.byParent[kind].set(parent, siblings);
    siblings.add(entry);
    return entry;
  }

  private forget(entry: Entry): void {
    if (!this.entries.delete(entry)) return;
    const siblings = this.byParent[entry.kind].get(entry.parent)!;
    siblings.delete(entry);
    if (siblings.size === 0) this.byParent[entry.kind].delete(entry.parent);
    if (entry.buffer) this.budget.giveBack(entry.buffer);
    this.budget.charge(-ENTRY_BYTES);
    entry.buffer = undefined;
    entry.onDisk = false;
  }

  /**
   * Indexes the files of an earlier run, given newest first. A piece counts as used when a piece
   * that continues it was.
   */
  private adopt(labels: readonly Label[]): void {
    const most = Math.floor(this.budget.limit / (2 * ENTRY_BYTES));
    const entries = labels.slice(0, most).map((label, rank) => {
      this.folder!.keep(label);
      this.budget.charge(ENTRY_BYTES);
      return this.add(label, { weight: label.end, minor: false, usedAt: -1 - rank });
    });
    const newest = new Map<string, number>();
    for (const entry of entries.sort((a, b) => b.end - a.end)) {
      const sequel = entry.kind === "keys" ? newest.get(nameOf(entry)) : undefined;
      entry.usedAt = Math.max(entry.usedAt, sequel ?? -Infinity);
      newest.set(entry.parent, Math.max(entry.usedAt, newest.get(entry.parent) ?? -Infinity));
    }
  }
}

/** The order in which the disk lets go. */
function isUsedLess(a: Entry, b: Entry): boolean {
  if (a.minor !== b.minor) return a.minor;
  return a.usedAt !== b.usedAt ? a.usedAt < b.usedAt : a.end > b.end;
}
