// F32 to Q8_0, by ggml's reference rule.

import { GgufError } from "../errors.ts";
import { blockFormat, rowBytes } from "./block-format.ts";
import { fromHalf, toHalf } from "./half.ts";

const { weights: BLOCK, bytes: BLOCK_BYTES } = blockFormat("Q8_0");

/**
 * For each 32 values, in F32: d = max|x| / 127 and q = x · (1 / d), rounded with halves away from
 * zero. With `out`, the blocks are written to its start and the result is that part of it. A value
 * is refused if it is not finite, or if its d would not be as a half: from about 8.3 million on.
 */
export function quantizeQ8_0(values: Float32Array, out?: Uint8Array): Uint8Array {
  const size = rowBytes("Q8_0", values.length);
  out ??= new Uint8Array(size);
  if (out.length < size) {
    throw new GgufError("invalid-argument", `${size} bytes of Q8_0 do not fit in ${out.length}.`);
  }
  for (let from = 0, at = 0; at < size; from += BLOCK, at += BLOCK_BYTES) {
    quantizeBlock(values, from, out, at);
  }
  return out.length === size ? out : out.subarray(0, size);
}

/** Halves away from zero, without a branch on the sign. The sums are exact in a double. */
function roundAway(x: number): number {
  return ((x + x) | 0) - (x | 0);
}

function quantizeBlock(values: Float32Array, from: number, out: Uint8Array, at: number): void {
  let largest = 0;
  for (let j = 0; j < BLOCK; j++) largest = Math.max(largest, Math.abs(values[from + j]));

  const d = Math.fround(largest / 127);
  // The reciprocal is of d before it is rounded to a half.
  const reciprocal = d === 0 ? 0 : Math.fround(1 / d);
  const half = toHalf(d);
  if (!Number.isFinite(fromHalf(half))) {
    throw new GgufError("invalid-argument", `Q8_0 cannot hold a weight of size ${largest}.`);
  }
  out[at] = half;
  out[at + 1] = half >> 8;
  for (let j = 0; j < BLOCK; j++) {
    out[at + 2 + j] = roundAway(Math.fround(values[from + j] * reciprocal));
  }
}
