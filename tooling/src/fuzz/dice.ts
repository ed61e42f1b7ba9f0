// Random choices that are the same for the same seed.

import { createHash } from "node:crypto";

export class Dice {
  #rolls = 0;

  constructor(private readonly seed: string) {}

  below(limit: number): number {
    const digest = createHash("sha256").update(`${this.seed} ${this.#rolls++}`).digest();
    return digest.readUInt32LE() % Math.max(limit, 1);
  }

  pick<T>(items: readonly T[]): T {
    return items[this.below(items.length)];
  }
}
