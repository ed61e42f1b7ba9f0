// Seeded numbers and text for loads that have to be the same in every run.

import { createHash } from "node:crypto";

/** Numbers from 0 up to 1. */
export function seeded(seed: string): () => number {
  let drawn = 0;
  return () => createHash("md5").update(`${seed} ${drawn++}`).digest().readUInt32LE() / 2 ** 32;
}

/** Three-letter words, which any vocabulary writes in a token or two. More words extend fewer. */
export function filler(seed: string, words: number): string {
  const random = seeded(seed);
  const pick = (letters: string): string => letters[Math.floor(random() * letters.length)];
  const word = (): string => pick("bcdfghlmnprstw") + pick("aeiou") + pick("bdgmnprstx");
  return Array.from({ length: words }, word).join(" ");
}
