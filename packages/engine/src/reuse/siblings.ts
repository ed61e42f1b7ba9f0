// Saved pieces that follow the same prefix. All short conversations follow the empty one, so there
// can be thousands. They are kept in dictionary order, where those that start alike are neighbours.

import { type Prefix, sharedLength } from "./chain.ts";

function comesAfter(a: Int32Array, b: Int32Array): boolean {
  const shared = sharedLength(a, b);
  return shared < a.length && (shared === b.length || a[shared] > b[shared]);
}

export class Siblings<Item extends Pick<Prefix, "symbols">> {
  private readonly items: Item[] = [];

  get size(): number {
    return this.items.length;
  }

  add(item: Item): void {
    this.items.splice(this.placeOf(item.symbols), 0, item);
  }

  delete(item: Item): void {
    this.items.splice(this.items.lastIndexOf(item, this.placeOf(item.symbols) - 1), 1);
  }

  /** The one that shares most of its start with `symbols`, if any shares some. */
  closest(symbols: Int32Array): { item: Item; shared: number } | undefined {
    const place = this.placeOf(symbols);
    let best: { item: Item; shared: number } | undefined;
    for (const item of this.items.slice(Math.max(0, place - 1), place + 1)) {
      const shared = sharedLength(item.symbols, symbols);
      if (shared > (best?.shared ?? 0)) best = { item, shared };
    }
    return best;
  }

  /** Those that `symbols` starts with, shortest first. */
  startsOf(symbols: Int32Array): Item[] {
    const starts: Item[] = [];
    for (let place; (place = this.placeOf(symbols)) > 0;) {
      const item = this.items[place - 1];
      const shared = sharedLength(item.symbols, symbols);
      const isStart = shared === item.symbols.length;
      if (isStart) starts.push(item);
      symbols = symbols.subarray(0, isStart ? shared - 1 : shared);
    }
    return starts.reverse();
  }

  /** How many do not come after `symbols`. */
  private placeOf(symbols: Int32Array): number {
    let [low, high] = [0, this.items.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (comesAfter(this.items[middle].symbols, symbols)) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}
