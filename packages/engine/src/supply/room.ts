// The device memory that the expert slots share with the KV cache, the recurrent states and prefill.
// Each of those takes what it needs, when it needs it, so an unused context costs no slot:
//
//   | KV cache →                             ← scratch | ← states |
//          |------------------ slots -------------------|

import type { Memory } from "@moraine/cuda-runtime";
import type { Blueprint } from "../model/blueprint.ts";
import { alignUp } from "../ops/memory.ts";
import type { Supply } from "./supply.ts";

/** The positions by which the KV cache grows at a time. Only whole growths are given back. */
const GROWTH = { least: 1024, most: 8192 };

export interface RoomLayout {
  readonly bytes: number;
  readonly slotsAt: number;
  readonly slotBytes: number;
  /** The most that prefill may take. It gets less while the others leave less. */
  readonly scratchBytes: number;
}

export interface Lease {
  readonly memory: Memory;
  /** Call once all work on the memory is done. */
  release(): void;
}

export class Room {
  /** All of the KV cache, of which only the part that has grown may be touched. */
  readonly keys: Memory;
  /** The KV cache's leases, each with the position at which it ends. */
  private readonly growths: { end: number; lease: Lease }[] = [];
  private readonly states = new Set<number>();

  constructor(
    private readonly memory: Memory,
    private readonly layout: RoomLayout,
    private readonly blueprint: Blueprint,
    private readonly supply: Pick<Supply, "lend">,
  ) {
    this.keys = memory.slice(0, blueprint.keyBytes());
  }

  /** Recordings point at the first page and the first state. A token's `Place` leads on from there. */
  static bind(memory: Memory, { page, state, stateBytes }: Blueprint): void {
    page.bind(memory);
    if (stateBytes > 0) state.bind(memory.slice(memory.bytes - stateBytes, stateBytes));
  }

  /** What `takeScratch` can give now. */
  get scratchBytes(): number {
    const free = this.belowStates - this.blueprint.keyBytes(this.positions);
    return Math.min(free, this.layout.scratchBytes);
  }

  async growKeys(positions: number): Promise<void> {
    const { blueprint } = this;
    const wanted = Math.min(alignUp(positions, GROWTH.least), blueprint.contextLength);
    while (this.positions < wanted) {
      const end = Math.min(wanted, this.positions + GROWTH.most);
      const [from, to] = [this.positions, end].map((count) => blueprint.keyBytes(count));
      this.growths.push({ end, lease: await this.take(from, to - from) });
    }
  }

  /** Gives back what lies past so many positions. */
  trimKeys(positions: number): void {
    while (this.growths.length > 0 && (this.growths.at(-2)?.end ?? 0) >= positions) {
      this.growths.pop()?.lease.release();
    }
  }

  /** One sequence's recurrent state. `offset` leads to it from the first. */
  async takeState(): Promise<Lease & { offset: number }> {
    const { stateBytes } = this.blueprint;
    if (stateBytes === 0) return { memory: this.memory.slice(0, 0), offset: 0, release() {} };
    let index = 0;
    while (this.states.has(index)) index++;
    const lease = await this.take(this.layout.bytes - (index + 1) * stateBytes, stateBytes);
    this.states.add(index);
    const release = (): void => {
      this.states.delete(index);
      lease.release();
    };
    return { memory: lease.memory, offset: -index * stateBytes, release };
  }

  /** Until it is released, nothing else may be taken. */
  takeScratch(bytes: number): Promise<Lease> {
    if (bytes > this.scratchBytes) throw new RangeError(`prefill has no room for ${bytes} bytes`);
    return this.take(this.belowStates - bytes, bytes);
  }

  private get positions(): number {
    return this.growths.at(-1)?.end ?? 0;
  }

  private get belowStates(): number {
    return this.layout.bytes - (1 + Math.max(0, ...this.states)) * this.blueprint.stateBytes;
  }

  private async take(offset: number, bytes: number): Promise<Lease> {
    const { slotsAt, slotBytes } = this.layout;
    const [from, to] = [Math.max(offset, slotsAt), Math.min(offset + bytes, slotsAt + slotBytes)];
    const loan = from < to ? await this.supply.lend(to - from, from - slotsAt) : undefined;
    return { memory: this.memory.slice(offset, bytes), release: () => loan?.release() };
  }
}
