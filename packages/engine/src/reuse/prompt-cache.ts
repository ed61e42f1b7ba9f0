// Brings a sequence as close to the end of a prompt as known state allows, and saves what is about to
// be overwritten. Keys and values stay on the device for as long as they can; only recurrent state,
// which cannot be rewound, is saved while a conversation runs. One call at a time.

import { type Checkpoint, PIECE, type Runtime, type SavedBytes } from "../runtime/contract.ts";
import { Chain, pieceOf } from "./chain.ts";
import type { Folder } from "./folder.ts";
import type { Lane } from "./lane.ts";
import { chooseMarks, grainOf, type Mark } from "./marks.ts";
import { type Entry, type Found, type Kind, Store, type Value } from "./store.ts";

/** Tokens to be read, and their names. */
export interface Prompt {
  readonly tokens: readonly number[];
  /** The positions at which its messages start; the last is the reply's. */
  readonly boundaries: readonly number[];
  readonly chain: Chain;
}

/** A lane's conversation on its way to the store, and what the store has of it. */
interface Saving {
  readonly chain: Chain;
  readonly found: Found;
  readonly value: Value;
}

export interface CacheOptions {
  readonly limitBytes: number;
  readonly folder?: Folder;
  readonly log: (message: string) => void;
}

/** A running conversation of this length gets its checkpoints, whatever has to go for them. */
const TOO_LONG_TO_READ_AGAIN = 1024;
/** Behind a conversation's end, checkpoints are kept on disk only this many grains apart. */
const GRAINS_APART_ON_DISK = 16;
/** Checkpoints whose RAM is made ready between requests. */
const SPARE_CHECKPOINTS = 3;

export class PromptCache {
  private readonly store: Store;
  private readonly log: CacheOptions["log"];
  private readonly isRecurrent: boolean;
  private readonly grain: number;
  /** Without room for one checkpoint, a recurrent sequence can only go on from where it stands. */
  private readonly canRewind: boolean;

  constructor(
    private readonly runtime: Runtime,
    { limitBytes, folder, log }: CacheOptions,
  ) {
    const format = runtime.stateFormat;
    this.store = new Store(format, limitBytes, folder);
    this.log = log;
    this.isRecurrent = format.checkpointBytes > 0;
    this.grain = grainOf(format.checkpointBytes);
    this.canRewind = !this.isRecurrent || limitBytes >= this.store.costOf("state");
  }

  get counters(): { checkpoints: number; bytes: number } {
    return { checkpoints: this.store.checkpoints, bytes: this.store.budget.bytes };
  }

  get hasDisk(): boolean {
    return this.store.hasDisk;
  }

  prompt(tokens: readonly number[], boundaries: readonly number[]): Prompt {
    return { tokens, boundaries, chain: new Chain(tokens) };
  }

  /** A lane's worth: its tokens, divided by the number of requests since it was used. */
  worthOf(tokens: number, { usedAt }: Lane): number {
    return this.store.worthOf({ weight: tokens, usedAt });
  }

  /** Starts a request. Until its `resume`, saving others does not cost what it will need. */
  expect({ chain }: Prompt): void {
    const { keys, checkpoints } = this.store.find(chain);
    this.store.now++;
    this.store.protect([...keys.flatMap((piece) => piece?.entry ?? []), ...checkpoints.slice(-1)]);
  }

  /**
   * Puts `lane` at the longest prefix of the prompt that it, the `others` and the store can make up
   * between them. Gives the checkpoints that are wanted in the rest, for `Sequence.read`.
   */
  async resume(lane: Lane, others: readonly Lane[], prompt: Prompt) {
    const { store } = this;
    const { tokens, boundaries, chain } = prompt;
    const known = [lane, ...others];
    const shared = Math.max(
      store.find(chain).shared,
      ...known.map((other) => other.shares(tokens)),
    );
    const isCold = shared === 0 && known.every(({ settled }) => settled === 0);
    try {
      // Each failed attempt has lost the entry that failed it.
      while (!(await this.restore(lane, others, prompt)));
    } finally {
      store.protect([]);
    }
    const start = lane.sequence.tokens.length;
    Object.assign(lane, {
      promptEnd: this.runtime.decodesAsItReads ? Infinity : tokens.length,
      lastMessage: boundaries.at(-2) ?? tokens.length,
      reply: boundaries.at(-1) ?? tokens.length,
      cut: Infinity,
      usedAt: store.now,
    });
    if (!isCold && (shared > start || start === 0)) {
      const message = Math.max(boundaries.filter((boundary) => boundary <= shared).length, 1);
      this.log(
        `prompt cache: the prompt diverges at token ${shared}, in message ${message}; ` +
          `resuming from token ${start}`,
      );
    }

    const found = store.find(chain);
    this.weigh(found, prompt, start);
    const saved = found.checkpoints.map(({ end }) => end);
    const reading = { boundaries, start, end: tokens.length, shared, saved, grain: this.grain };
    const marks = this.isRecurrent && this.canRewind ? chooseMarks(reading) : [];
    const checkpoints = (from: number, to: number) => this.checkpoints(chain, marks, from, to);
    for (const checkpoint of await checkpoints(start - 1, start)) {
      await filling(checkpoint, lane.sequence.saveState(checkpoint.target));
    }
    return checkpoints;
  }

  /** Saves, as far as it fits, what `lane` is about to lose: all from position `from` on. */
  async save(lane: Lane, from: number): Promise<void> {
    const { chain, found, value } = await this.saveState(lane);
    const claim = this.claimOf(value);
    for (const piece of found.keys) if (piece) this.raise(piece.entry, value);
    let end = chain.length;
    if (this.isRecurrent) {
      const furthest = this.furthestToSave(lane, from, found, claim);
      if (furthest) this.raise(furthest, value);
      end = furthest?.end ?? 0;
    }
    for (const pieceEnd of missingPieces(found, from, Math.min(end, lane.held))) {
      if (await this.saveKeys(lane, { chain, found, value }, pieceEnd)) continue;
      end = pieceOf(pieceEnd) * PIECE;
      break;
    }
    // A checkpoint is of no use without its keys and values, and goes first.
    const reach = Math.max(from, end);
    for (const entry of found.checkpoints) if (entry.end > reach) entry.weight = 0;
    if (this.store.budget.limit > 0 && lane.reply - reach > TOO_LONG_TO_READ_AGAIN) {
      this.log(
        `prompt cache: ${chain.length - reach} of a conversation's ${chain.length} tokens do not ` +
          `fit; raise --prompt-cache-gib, or give --prompt-cache-dir`,
      );
    }
  }

  /** Writes to disk what a restart would lose. It asks between files whether to stop. */
  async flush(lanes: readonly Lane[], shouldStop: () => boolean): Promise<void> {
    const { store } = this;
    for (const lane of lanes.filter(({ settled }) => settled >= this.grain)) {
      if (shouldStop()) return;
      const saving = await this.saveState(lane);
      for (const end of missingPieces(saving.found, 0, Math.min(lane.settled, lane.held))) {
        if (shouldStop()) return;
        const entry = await this.saveKeys(lane, saving, end);
        if (entry) await store.write(entry);
        if (!entry?.onDisk) break;
        store.unload(entry);
      }
      const last = saving.found.checkpoints.at(-1) ?? saving.found.keys.at(-1)?.entry;
      if (last) await store.write(last);
    }
    for (const entry of store.unwritten()) {
      if (shouldStop()) return;
      await store.write(entry);
    }
  }

  /** For when nothing runs. */
  prepare(): void {
    const bytes = this.runtime.stateFormat.checkpointBytes;
    if (this.isRecurrent && this.canRewind) this.store.budget.stock(bytes, SPARE_CHECKPOINTS);
  }

  dispose(): Promise<void> {
    return this.store.dispose();
  }

  /** False if something that was saved could not be had. */
  private async restore(lane: Lane, others: readonly Lane[], prompt: Prompt): Promise<boolean> {
    const { sequence } = lane;
    const { tokens, chain } = prompt;
    const heldBy = (holder: Lane) => Math.min(holder.shares(tokens), holder.held);
    const donor = others.reduce((a, b) => (heldBy(b) > heldBy(a) ? b : a), lane);
    const [own, onDevice] = [heldBy(lane), heldBy(donor)];
    const found = this.store.find(chain);
    const reach = reachOf(found, onDevice);

    const { length } = sequence.tokens;
    const live = length <= reach && lane.shares(tokens) === length ? length : 0;
    const checkpoint = found.checkpoints.findLast(({ end }) => live < end && end <= reach);
    const start = this.isRecurrent ? (checkpoint?.end ?? live) : reach;

    lane.cut = own;
    if (own < Math.min(onDevice, start)) {
      await sequence.copyKeys(donor.sequence, own, Math.min(onDevice, start));
    }
    for (let at = onDevice; at < start; at = (pieceOf(at + 1) + 1) * PIECE) {
      const { entry, end } = found.keys[pieceOf(at + 1)]!;
      const wasInRam = entry.buffer !== undefined;
      const saved = await this.store.open(entry);
      if (!saved) return false;
      await sequence.loadKeys(Math.min(end, start), saved);
      if (wasInRam) continue;
      this.store.unload(entry);
      entry.usedAt = this.store.now;
    }
    let state: SavedBytes | undefined;
    if (checkpoint && !(state = await this.store.open(checkpoint))) return false;
    if (checkpoint) checkpoint.resumed = true;
    if (start === 0) sequence.clear();
    else if (start !== live) await sequence.restore(tokens.slice(0, start), state);
    return true;
  }

  // The newest checkpoints of a conversation stand for all of its tokens, so that a long one outlasts
  // many short side requests. One that the conversation has passed is a fallback, and saves only the
  // stretch since the one before it, unless other conversations start from it.
  private weigh({ checkpoints }: Found, { boundaries }: Prompt, start: number): void {
    const system = boundaries[1] ?? 0;
    let [previous, previousOnDisk] = [0, 0];
    for (const entry of checkpoints) {
      const { end } = entry;
      const isOpening = end === system || (end < system && entry.resumed);
      const isPassed = end < (boundaries.at(-2) ?? start);
      const isClose = end - previousOnDisk < GRAINS_APART_ON_DISK * this.grain;
      entry.weight = isPassed ? (end - (isOpening ? 0 : previous)) / 4 : end;
      entry.minor = end < this.grain || (isPassed && !isOpening && isClose);
      entry.usedAt = this.store.now;
      previous = end;
      if (!entry.minor) previousOnDisk = end;
    }
  }

  /** An entry is worth as much as the best conversation that it is part of. */
  private raise(entry: Entry, value: Value): void {
    if (this.store.worthOf(value) >= this.store.worthOf(entry)) entry.weight = value.weight;
    entry.usedAt = Math.max(entry.usedAt, value.usedAt);
    entry.minor &&= value.minor;
  }

  /**
   * The worth below which entries may be evicted for this one. With a disk they move there, so any
   * may.
   */
  private claimOf(value: Value): number {
    return this.hasDisk && !value.minor ? Infinity : this.store.worthOf(value);
  }

  private async checkpoints(chain: Chain, marks: readonly Mark[], from: number, to: number) {
    const wanted = marks.filter(({ length }) => from < length && length <= to);
    // Another request with the same start may have saved one since the marks were chosen.
    const saved = wanted.length > 0 ? this.store.find(chain).checkpoints : [];
    const checkpoints: Checkpoint[] = [];
    for (const { length, weight, isGuess } of wanted) {
      if (saved.some(({ end }) => end === length)) continue;
      const isVital = length === marks[0].length && !isGuess && length >= TOO_LONG_TO_READ_AGAIN;
      const value = { weight, minor: isGuess || length < this.grain, usedAt: this.store.now };
      const room = await this.reserve("state", chain, length, value, isVital ? Infinity : weight);
      if (room) checkpoints.push(room);
    }
    return checkpoints;
  }

  private async reserve(kind: Kind, chain: Chain, length: number, value: Value, claim: number) {
    const room = await this.store.reserve({ kind, ...chain.prefix(length) }, value, claim);
    return room && { length, target: room.buffer, finish: room.finish };
  }

  /** Saves the recurrent state where it stands, if a prompt can use it. */
  private async saveState({ sequence, settled, usedAt }: Lane): Promise<Saving> {
    await this.store.budget.settle();
    const chain = new Chain(sequence.tokens.slice(0, settled));
    const value = { weight: settled, minor: settled < this.grain, usedAt };
    const found = this.store.find(chain);
    const isNew = settled > (found.checkpoints.at(-1)?.end ?? 0);
    if (!this.isRecurrent || !isNew || settled < sequence.tokens.length) {
      return { chain, found, value };
    }
    const room = await this.reserve("state", chain, settled, value, this.claimOf(value));
    if (room) await filling(room, sequence.saveState(room.target));
    return { chain, found: this.store.find(chain), value };
  }

  /** The piece replaces a shorter one that it continues. */
  private async saveKeys({ sequence }: Lane, { chain, found, value }: Saving, end: number) {
    const room = await this.reserve("keys", chain, end, value, this.claimOf(value));
    const entry = room && (await filling(room, sequence.saveKeys(end, room.target)));
    const shorter = found.keys[pieceOf(end)];
    if (entry && shorter && shorter.end === shorter.entry.end) {
      this.raise(entry, shorter.entry);
      await this.store.remove(shorter.entry);
    }
    return entry;
  }

  /** The last checkpoint whose keys and values fit, with room left for the next request's own. */
  private furthestToSave(lane: Lane, from: number, found: Found, claim: number) {
    const { store } = this;
    const fitting = (store.roomFor(claim) - store.costOf("state")) / store.costOf("keys");
    const reach = reachOf(found, lane.held);
    const missing = (end: number) => missingPieces(found, from, Math.min(end, lane.held)).length;
    return found.checkpoints.findLast(
      ({ end }) => end <= reach && (claim === Infinity || missing(end) <= Math.max(fitting, 0)),
    );
  }
}

/** How far saved keys and values carry on without a gap from position `start`. */
function reachOf({ keys }: Found, start: number): number {
  let reach = start;
  for (let next; (next = keys[Math.floor(reach / PIECE)]?.end ?? 0) > reach;) reach = next;
  return reach;
}

/** The ends of the pieces whose positions between `from` and `to` are not all saved. */
function missingPieces({ keys }: Found, from: number, to: number): number[] {
  const ends: number[] = [];
  for (let piece = Math.floor(from / PIECE); from < to && piece * PIECE < to; piece++) {
    const end = Math.min(to, (piece + 1) * PIECE);
    if ((keys[piece]?.end ?? 0) < end) ends.push(end);
  }
  return ends;
}

async function filling<T>(room: { finish(filled: boolean): T }, copy: Promise<void>): Promise<T> {
  try {
    await copy;
  } catch (error) {
    room.finish(false);
    throw error;
  }
  return room.finish(true);
}
