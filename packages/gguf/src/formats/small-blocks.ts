// The formats with one scale for each block of 32 or 64 weights. Each decoder reads the block at
// `src[at]` and writes its weights from `out[to]` on.

import { field, i8At } from "./bits.ts";
import { IQ4_LEVELS } from "./codebooks.ts";
import { halfAt } from "./half.ts";

/** d, then four 2-bit codes a byte. */
export function decodeQ2_0(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at);
  for (let j = 0; j < 64; j++) out[to + j] = (field(src, at + 2, 2, j) - 1) * d;
}

/** d, then 16 bytes: their low nibbles are weights 0 to 15, their high ones 16 to 31. */
export function decodeQ4_0(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at);
  for (let j = 0; j < 32; j++) out[to + j] = (nibble(src, at + 2, j) - 8) * d;
}

/** d, an offset, then nibbles as in Q4_0. */
export function decodeQ4_1(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at);
  const offset = halfAt(src, at + 2);
  for (let j = 0; j < 32; j++) out[to + j] = nibble(src, at + 4, j) * d + offset;
}

/** d, 32 fifth bits, then nibbles as in Q4_0. */
export function decodeQ5_0(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at);
  for (let j = 0; j < 32; j++) out[to + j] = (fiveBits(src, at + 2, j) - 16) * d;
}

/** d, an offset, then codes as in Q5_0. */
export function decodeQ5_1(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at);
  const offset = halfAt(src, at + 2);
  for (let j = 0; j < 32; j++) out[to + j] = fiveBits(src, at + 4, j) * d + offset;
}

/** d, then 32 signed bytes. */
export function decodeQ8_0(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at);
  for (let j = 0; j < 32; j++) out[to + j] = i8At(src, at + 2 + j) * d;
}

/** As Q4_0, but a nibble picks one of 16 unevenly spaced levels. */
export function decodeIQ4_NL(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  scaleLevels(halfAt(src, at), src, at + 2, out, to);
}

/** The 4-bit floats, with two bits of exponent and one of mantissa. As in llama.cpp, -0 is 0. */
const FP4_LEVELS = [0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6];

/** A byte of exponent, then nibbles as in Q4_0, each a 4-bit float. */
export function decodeMXFP4(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const scale = 2 ** (src[at] - 127);
  for (let j = 0; j < 32; j++) out[to + j] = FP4_LEVELS[nibble(src, at + 1, j)] * scale;
}

/** The 32 weights of 16 bytes of IQ4 nibbles. */
export function scaleLevels(
  scale: number,
  src: Uint8Array,
  at: number,
  out: Float32Array,
  to: number,
): void {
  for (let j = 0; j < 16; j++) {
    const pair = src[at + j];
    out[to + j] = scale * IQ4_LEVELS[pair & 15];
    out[to + j + 16] = scale * IQ4_LEVELS[pair >> 4];
  }
}

function nibble(src: Uint8Array, at: number, j: number): number {
  return (src[at + (j & 15)] >> (4 * (j >> 4))) & 15;
}

function fiveBits(src: Uint8Array, at: number, j: number): number {
  return nibble(src, at + 4, j) | (field(src, at, 1, j) << 4);
}
