// The K formats: 256 weights in groups of 16 or 32, each group with a small integer scale that
// multiplies the block's d. Codes are stored in planes: byte j of a plane holds bits of weights
// j, j + 32, j + 64 and so on.

import { field, i8At } from "./bits.ts";
import { halfAt } from "./half.ts";

/** 16 bytes of (scale, min) nibbles, 64 of codes, d, dmin. */
export function decodeQ2_K(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at + 80);
  const dMin = halfAt(src, at + 82);
  for (let group = 0; group < 16; group++) {
    const scale = d * (src[at + group] & 15);
    const min = dMin * (src[at + group] >> 4);
    for (let j = 16 * group; j < 16 * group + 16; j++) {
      out[to + j] = scale * twoBits(src, at + 16, j) - min;
    }
  }
}

/** 32 bytes of third bits, 64 of low bits, 12 of 6-bit scales, d. */
export function decodeQ3_K(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at + 108);
  for (let group = 0; group < 16; group++) {
    const low = field(src, at + 96 + (group & 7), 4, group >> 3);
    const high = field(src, at + 104 + (group & 3), 2, group >> 2);
    const scale = d * ((low | (high << 4)) - 32);
    for (let j = 16 * group; j < 16 * group + 16; j++) {
      out[to + j] = scale * ((twoBits(src, at + 32, j) | (oneBit(src, at, j) << 2)) - 4);
    }
  }
}

/** d, dmin, 12 bytes of 6-bit scales and mins, 128 of codes. */
export function decodeQ4_K(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  for (let group = 0; group < 8; group++) {
    const scale = halfAt(src, at) * sixBits(src, at + 4, group, SCALES);
    const min = halfAt(src, at + 2) * sixBits(src, at + 4, group, MINS);
    for (let j = 32 * group; j < 32 * group + 32; j++) {
      out[to + j] = scale * fourBits(src, at + 16, j) - min;
    }
  }
}

/** As Q4_K, with 32 bytes of fifth bits before the codes. */
export function decodeQ5_K(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  for (let group = 0; group < 8; group++) {
    const scale = halfAt(src, at) * sixBits(src, at + 4, group, SCALES);
    const min = halfAt(src, at + 2) * sixBits(src, at + 4, group, MINS);
    for (let j = 32 * group; j < 32 * group + 32; j++) {
      out[to + j] = scale * (fourBits(src, at + 48, j) | (oneBit(src, at + 16, j) << 4)) - min;
    }
  }
}

/** 128 bytes of low nibbles (in planes of 64), 64 of high bits, 16 signed scales, d. */
export function decodeQ6_K(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at + 208);
  for (let group = 0; group < 16; group++) {
    const scale = d * i8At(src, at + 192 + group);
    for (let j = 16 * group; j < 16 * group + 16; j++) {
      const low = field(src, at + 64 * (j >> 7) + (j & 63), 4, (j >> 6) & 1);
      out[to + j] = scale * ((low | (twoBits(src, at + 128, j) << 4)) - 32);
    }
  }
}

function oneBit(src: Uint8Array, at: number, j: number): number {
  return (src[at + (j & 31)] >> (j >> 5)) & 1;
}

function twoBits(src: Uint8Array, at: number, j: number): number {
  return (src[at + 32 * (j >> 7) + (j & 31)] >> (2 * ((j >> 5) & 3))) & 3;
}

function fourBits(src: Uint8Array, at: number, j: number): number {
  return (src[at + 32 * (j >> 6) + (j & 31)] >> (4 * ((j >> 5) & 1))) & 15;
}

const SCALES = 0;
const MINS = 1;

/** Groups 0 to 3 have a byte each; 4 to 7 have a nibble and the two spare bits of those bytes. */
function sixBits(src: Uint8Array, at: number, group: number, which: 0 | 1): number {
  const byte = src[at + 4 * which + (group & 3)];
  return group < 4 ? byte & 63 : field(src, at + 4 + group, 4, which) | ((byte >> 6) << 4);
}
