// The RAM of saved state. It never holds more than its limit, and hands out again what comes back,
// since making and pinning a buffer takes far longer than filling it.

import type { SavedBytes, StateFormat } from "../runtime/contract.ts";

export class Budget {
  /** Buffers in use, spare or being made, and whatever else was charged. */
  bytes = 0;
  private spares: SavedBytes[] = [];
  private stocking: Promise<void> | undefined;

  constructor(
    readonly limit: number,
    private readonly format: StateFormat,
  ) {}

  /** What could be handed out without anything coming back. */
  get free(): number {
    return this.spares.reduce((free, spare) => free + spare.bytes, this.limit - this.bytes);
  }

  hasSpare(bytes: number): boolean {
    return this.spares.some((spare) => spare.bytes === bytes);
  }

  /** Counts RAM that is no buffer; a negative amount gives it back. It must be `free`. */
  charge(bytes: number): void {
    while (this.bytes + bytes > this.limit && this.spares.length > 0) this.drop(this.spares.pop()!);
    this.bytes += bytes;
  }

  /** A buffer, and a charge of `besides`. Both must be `free`. Undefined if the system refuses. */
  async take(bytes: number, besides: number): Promise<SavedBytes | undefined> {
    const at = this.spares.findIndex((spare) => spare.bytes === bytes);
    const spare = at < 0 ? undefined : this.spares.splice(at, 1)[0];
    this.charge(besides + (spare ? 0 : bytes));
    const buffer = spare ?? (await this.format.allocate(bytes));
    if (!buffer) this.bytes -= besides + bytes;
    return buffer;
  }

  giveBack(buffer: SavedBytes): void {
    this.spares.push(buffer);
  }

  /** Makes spare buffers in the background until there are `count`, as far as the limit allows. */
  stock(bytes: number, count: number): void {
    const missing = count - this.spares.filter((spare) => spare.bytes === bytes).length;
    const fitting = Math.min(missing, Math.floor((this.limit - this.bytes) / bytes));
    if (this.stocking || fitting <= 0) return;
    this.bytes += fitting * bytes;
    const make = async (): Promise<void> => {
      for (let i = 0; i < fitting; i++) {
        const buffer = await this.format.allocate(bytes);
        if (buffer) this.spares.push(buffer);
        else this.bytes -= bytes;
      }
    };
    this.stocking = make().finally(() => (this.stocking = undefined));
  }

  /** Resolves when `free` counts all that `stock` was making. */
  async settle(): Promise<void> {
    await this.stocking;
  }

  async dispose(): Promise<void> {
    await this.settle();
    for (const spare of this.spares.splice(0)) this.drop(spare);
  }

  private drop(buffer: SavedBytes): void {
    this.bytes -= buffer.bytes;
    buffer.free();
  }
}
