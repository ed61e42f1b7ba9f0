// Which block is where, and which slots and buffers are free. It moves no bytes and decides
// nothing. Calls that change a block's place must come while no window is open.

import type { Layout, PoolLayout, SlotRange } from "./layout.ts";

/** A block's missing slot or buffer, or the content of a free one. */
export const NONE = -1;
/** The content of a slot or buffer that a copy, a window or a loan has taken. */
export const HELD = -2;

export interface Pool {
  readonly index: number;
  readonly layout: PoolLayout;
  readonly blocks: Int32Array;
  readonly slots: Int32Array;
  /** Its buffers are numbered in a row, from this one. */
  readonly firstBuffer: number;
  readonly emptySlots: number[];
  readonly freeBuffers: number[];
  /** How many of its slots are under a loan. */
  lent: number;
}

/** Hears of each change that readers must see. */
export interface PlaceListener {
  slotChanged(block: number, slot: number, buffer: number): void;
  bufferChanged(block: number, slot: number, buffer: number): void;
}

export class Directory {
  readonly pools: readonly Pool[];
  readonly slotOf: Int32Array;
  readonly bufferOf: Int32Array;
  readonly blockInSlot: Int32Array;
  readonly blockInBuffer: Int32Array;
  /** 1 while a copy of the block is in flight: the place that it reads must stay. */
  readonly busy: Uint8Array;
  /** Whether a block keeps its buffer while it has a slot. */
  readonly mirrored: boolean;
  private readonly gathered: Int32Array;

  constructor(
    readonly layout: Layout,
    private readonly listener?: PlaceListener,
  ) {
    let buffers = 0;
    this.pools = layout.pools.map((pool, index) => {
      const slots = indicesOf(layout.poolOfSlot, index);
      const firstBuffer = buffers;
      buffers += pool.buffers;
      return {
        index,
        layout: pool,
        blocks: indicesOf(layout.poolOfBlock, index),
        slots,
        firstBuffer,
        emptySlots: Array.from(slots),
        freeBuffers: Array.from({ length: pool.buffers }, (_, i) => buffers - 1 - i),
        lent: 0,
      };
    });
    const blocks = layout.poolOfBlock.length;
    this.slotOf = new Int32Array(blocks).fill(NONE);
    this.bufferOf = new Int32Array(blocks).fill(NONE);
    this.blockInSlot = new Int32Array(layout.poolOfSlot.length).fill(NONE);
    this.blockInBuffer = new Int32Array(buffers).fill(NONE);
    this.gathered = new Int32Array(layout.poolOfSlot.length);
    this.busy = new Uint8Array(blocks);
    this.mirrored = layout.mode === "mirror";
  }

  poolOf(block: number): Pool {
    return this.pools[this.layout.poolOfBlock[block]];
  }

  /** The content of each of the pool's slots, until the next call. */
  blocksInSlots({ slots }: Pool): Int32Array {
    if (this.pools.length === 1) return this.blockInSlot;
    for (let i = 0; i < slots.length; i++) this.gathered[i] = this.blockInSlot[slots[i]];
    return this.gathered.subarray(0, slots.length);
  }

  /** The content of each of the pool's buffers. */
  blocksInBuffers({ firstBuffer, layout }: Pool): Int32Array {
    return this.blockInBuffer.subarray(firstBuffer, firstBuffer + layout.buffers);
  }

  /** Whether the block has no slot, and nothing is under way for it. */
  isAbsent(block: number): boolean {
    return this.slotOf[block] === NONE && !this.busy[block];
  }

  /** Takes an empty slot, if there is one. */
  holdSlot(pool: Pool): number {
    const slot = pool.emptySlots.pop() ?? NONE;
    if (slot !== NONE) this.blockInSlot[slot] = HELD;
    return slot;
  }

  /** Takes every empty slot of the pool that lies in the range. */
  holdSlotsIn({ emptySlots }: Pool, [first, end]: SlotRange): void {
    for (const slot of emptySlots.splice(0)) {
      if (first <= slot && slot < end) this.blockInSlot[slot] = HELD;
      else emptySlots.push(slot);
    }
  }

  releaseSlot(slot: number): void {
    this.blockInSlot[slot] = NONE;
    this.pools[this.layout.poolOfSlot[slot]].emptySlots.push(slot);
  }

  /** Takes a free buffer, if there is one. */
  holdBuffer(pool: Pool): number {
    const buffer = pool.freeBuffers.pop() ?? NONE;
    if (buffer !== NONE) this.blockInBuffer[buffer] = HELD;
    return buffer;
  }

  releaseBuffer(pool: Pool, buffer: number): void {
    this.blockInBuffer[buffer] = NONE;
    pool.freeBuffers.push(buffer);
  }

  /** Gives the block a held slot, or none. Returns its old slot, now held by the caller. */
  setSlot(block: number, slot: number): number {
    const old = assign(this.slotOf, this.blockInSlot, block, slot);
    this.listener?.slotChanged(block, slot, this.bufferOf[block]);
    return old;
  }

  /** Gives the block a held buffer, or none. Returns its old buffer, now held by the caller. */
  setBuffer(block: number, buffer: number): number {
    const old = assign(this.bufferOf, this.blockInBuffer, block, buffer);
    this.listener?.bufferChanged(block, this.slotOf[block], buffer);
    return old;
  }

  /** Makes a held slot that has the block's bytes its place, unless another copy came first. */
  admit(block: number, slot: number): void {
    if (this.slotOf[block] === NONE) this.setSlot(block, slot);
    else this.releaseSlot(slot);
    this.shedUnderBudget(block);
  }

  evict(block: number): void {
    this.releaseSlot(this.setSlot(block, NONE));
  }

  /** Frees the block's buffer, unless the mode or a copy in flight needs it. */
  shedBuffer(block: number): void {
    if (this.mirrored || this.busy[block] || this.bufferOf[block] === NONE) return;
    this.releaseBuffer(this.poolOf(block), this.setBuffer(block, NONE));
  }

  /** A block in a slot may keep its buffer as a backup, but not while others have no room in RAM. */
  shedUnderBudget(block: number): void {
    if (!this.poolOf(block).layout.complete) this.shedBuffer(block);
  }
}

function assign(placeOf: Int32Array, blockIn: Int32Array, block: number, place: number): number {
  const old = placeOf[block];
  if (old !== NONE) blockIn[old] = HELD;
  if (place !== NONE) blockIn[place] = block;
  placeOf[block] = place;
  return old;
}

function indicesOf(values: Int32Array, wanted: number): Int32Array {
  return values.map((_, index) => index).filter((index) => values[index] === wanted);
}
