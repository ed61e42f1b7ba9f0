// Which request has which sequence, and which range of the KV cache. A finished request's tokens stay
// in their lane for its next turn, and give up only as much of their end as others need.

import { alignUp } from "../ops/memory.ts";
import { PAGE_POSITIONS } from "../ops/native.gen.ts";
import { Lane } from "../reuse/lane.ts";
import type { Prompt, PromptCache } from "../reuse/prompt-cache.ts";
import { PIECE, type Runtime } from "../runtime/contract.ts";

/**
 * The context is divided into so many units, and a lane's range is a whole number of them. That
 * bounds the number of copies when a lane moves.
 */
const UNITS = 512;
/** A running request's range is so many units longer than it has to be. */
const HEADROOM = 4;
/** The KV cache takes its memory from the experts, so lanes keep within so many spare units. */
const MOST_SPARE = 16;
/** After so many later requests have started before it, a request lets no more pass. */
const MOST_PASSES = 16;

/** A request's place in the line, and then on the device. */
export interface Ticket {
  readonly prompt: Prompt | undefined;
  /** The positions that it needs now. */
  positions: number;
  passes: number;
}

export class Lanes {
  readonly all: readonly Lane[];
  private readonly running = new Map<Lane, Ticket>();
  private line: Ticket[] = [];
  private readonly capacity: number;
  private readonly unit: number;

  constructor(
    private readonly runtime: Runtime,
    private readonly cache: PromptCache,
  ) {
    const { sequences, contextLength } = runtime;
    this.all = sequences.map((sequence) => new Lane(sequence));
    this.capacity = contextLength;
    this.unit = alignUp(contextLength / UNITS, PAGE_POSITIONS);
  }

  get idle(): Lane[] {
    return this.all.filter((lane) => !this.running.has(lane));
  }

  /** A request that had started before goes to the front. */
  enqueue(ticket: Ticket, { atFront = false } = {}): void {
    this.line.splice(atFront ? 0 : Infinity, 0, ticket);
  }

  /** Whether it is the first in line that can start. */
  admits(ticket: Ticket): boolean {
    if (this.running.size === this.all.length) return false;
    for (const next of this.line) {
      if (this.fits(this.sizeFor(next.positions)) && !this.isBeingRead(next))
        return next === ticket;
      if (next.passes >= MOST_PASSES) break;
    }
    return false;
  }

  /** Gives an admitted request the lane that costs the fewest tokens, and room in it. */
  async enter(ticket: Ticket, prompt: Prompt): Promise<Lane> {
    const lane = this.choose(prompt, this.sizeFor(ticket.positions));
    const shared = lane.shares(prompt.tokens);
    this.start(ticket, lane);
    this.cache.expect(prompt);
    // A reply that was dropped or is generated again is not worth saving.
    if (shared < Math.min(lane.settled, lane.reply)) await this.cache.save(lane, shared);
    lane.cut = Math.min(lane.cut, shared);
    await this.makeRoom(lane);
    return lane;
  }

  /** Goes on in a lane that the request had left, and that nobody has touched. */
  async reenter(ticket: Ticket, lane: Lane): Promise<void> {
    this.start(ticket, lane);
    await this.makeRoom(lane);
  }

  /** Saves and empties all lanes, and gives the first one the whole KV cache. */
  async enterAlone(ticket: Ticket): Promise<Lane> {
    const [first] = this.all;
    this.start(ticket, first);
    for (const lane of this.all) {
      await this.cache.save(lane, 0);
      lane.abandon();
      lane.sequence.clear();
    }
    this.runtime.trim(0);
    await first.sequence.moveTo(0, 0);
    return first;
  }

  hasRoom(ticket: Ticket, positions: number): boolean {
    return Math.min(positions, this.capacity) <= this.sizeFor(ticket.positions);
  }

  /** False if the running requests do not fit together any more. */
  async grow(ticket: Ticket, lane: Lane, positions: number): Promise<boolean> {
    if (!this.fits(this.sizeFor(positions) - this.sizeOf(lane))) return false;
    ticket.positions = positions;
    await this.makeRoom(lane);
    return true;
  }

  /** Out of the line, or off the device. Gives the lane that it had. */
  leave(ticket: Ticket): Lane | undefined {
    this.line = this.line.filter((other) => other !== ticket);
    const lane = this.all.find((one) => this.running.get(one) === ticket);
    if (lane) this.running.delete(lane);
    return lane;
  }

  private start(ticket: Ticket, lane: Lane): void {
    const place = this.line.indexOf(ticket);
    for (const passed of this.line.slice(0, place)) passed.passes++;
    this.line.splice(place, 1);
    this.running.set(lane, ticket);
  }

  private sizeFor(positions: number): number {
    return this.inUnits(positions + HEADROOM * this.unit);
  }

  private inUnits(positions: number): number {
    return Math.min(Math.ceil(positions / this.unit) * this.unit, this.capacity);
  }

  private sizeOf(lane: Lane): number {
    const ticket = this.running.get(lane);
    return ticket ? this.sizeFor(ticket.positions) : this.inUnits(lane.held);
  }

  private freeBeside(lanes: Iterable<Lane>): number {
    return [...lanes].reduce((free, lane) => free - this.sizeOf(lane), this.capacity);
  }

  private fits(more: number): boolean {
    return more <= this.freeBeside(this.running.keys());
  }

  /** Requests with a long common start wait until the first has read it, and then copy it. */
  private isBeingRead({ prompt }: Ticket): boolean {
    return [...this.running].some(([{ held }, other]) => {
      const piece = Math.max(Math.floor(held / PIECE), 2);
      const name = prompt?.chain.names[piece];
      const isCommon = name !== undefined && name === other.prompt?.chain.names[piece];
      return isCommon && held < other.prompt!.tokens.length;
    });
  }

  private choose({ tokens }: Prompt, size: number): Lane {
    const choices = this.idle.map((lane) => {
      const shared = lane.shares(tokens);
      return { lane, shared, loss: this.cache.worthOf(lane.settled - shared, lane) };
    });
    // The same conversation stays in its lane. Another with the same start gets a copy, if it fits.
    const closest = choices.reduce((a, b) => (b.shared > a.shared ? b : a));
    const isSame = closest.shared >= Math.min(closest.lane.lastMessage, closest.lane.settled);
    const isMostlyKept = 2 * closest.shared > closest.lane.settled;
    if (isMostlyKept && (isSame || size > this.freeBeside(this.all))) return closest.lane;
    return choices.reduce((a, b) => (b.loss < a.loss ? b : a)).lane;
  }

  /** Cuts idle lanes until all fit, and moves them until `lane` has its range to itself. */
  private async makeRoom(lane: Lane): Promise<void> {
    const worth = (other: Lane) => this.cache.worthOf(other.settled, other);
    for (const victim of this.idle.sort((a, b) => worth(a) - worth(b))) {
      const lacking = -this.freeBeside(this.all);
      if (lacking <= 0 || victim.held === 0) continue;
      const kept = Math.max(0, Math.floor((this.sizeOf(victim) - lacking) / this.unit) * this.unit);
      await this.cache.save(victim, kept);
      victim.cut = kept;
    }

    await this.place(lane);
    const ends = this.all.map((one) => this.sizeOf(one) && one.sequence.start + this.sizeOf(one));
    this.runtime.trim(Math.max(...ends));
  }

  /** The positions that the lanes keep within. */
  private get extent(): number {
    const used = this.capacity - this.freeBeside(this.all);
    return Math.min(this.capacity, used + MOST_SPARE * this.unit);
  }

  private async place(lane: Lane): Promise<void> {
    const others = this.all.filter((other) => other !== lane && this.sizeOf(other) > 0);
    others.sort((a, b) => a.sequence.start - b.sequence.start);
    const size = this.sizeOf(lane);
    const { start } = lane.sequence;
    const { extent } = this;
    const highest = others.at(-1);
    // Lanes that have shrunk or gone leave gaps, which are closed once they are large.
    const top = highest ? highest.sequence.start + this.sizeOf(highest) : 0;
    if (top > extent + MOST_SPARE * this.unit) return this.repack([...others, lane]);
    const gaps = [undefined, ...others].map((below, i) => ({
      from: below ? below.sequence.start + this.sizeOf(below) : 0,
      to: others.at(i)?.sequence.start ?? extent,
    }));
    if (lane.held > 0 && gaps.some(({ from, to }) => from <= start && start + size <= to)) return;
    const { from, to } = gaps.reduce((a, b) => (b.to - b.from > a.to - a.from ? b : a));
    if (to - from < size) return this.repack([...others, lane]);
    // The lane below may grow too, and gets half of what is spare.
    const spare = from === 0 ? 0 : Math.floor((to - from - size) / 2 / this.unit) * this.unit;
    await lane.sequence.moveTo(from + spare, lane.held);
  }

  /** Lays the lanes out in their order, each with an equal share of what is spare after it. */
  private async repack(lanes: Lane[]): Promise<void> {
    lanes.sort((a, b) => a.sequence.start - b.sequence.start);
    const free = this.freeBeside(lanes) - (this.capacity - this.extent);
    const spare = Math.floor(free / lanes.length / this.unit) * this.unit;
    let next = 0;
    const moves = lanes.map((lane) => {
      const start = next;
      next += this.sizeOf(lane) + spare;
      return { lane, start };
    });
    // In this order, no lane lands on one that has yet to move.
    const down = moves.filter(({ lane, start }) => start < lane.sequence.start);
    const up = moves.filter(({ lane, start }) => start > lane.sequence.start).reverse();
    for (const { lane, start } of [...down, ...up]) await lane.sequence.moveTo(start, lane.held);
  }
}
