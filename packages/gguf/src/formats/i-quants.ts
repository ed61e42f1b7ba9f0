// The IQ formats of 256 weights. Below 4 bits, each run of 8 weights is one or two entries of a
// codebook, with signs and a group's scale stored apart.

import { field, u16At, u32At } from "./bits.ts";
import {
  IQ1_GRID,
  IQ2_S_GRID,
  IQ2_XS_GRID,
  IQ2_XXS_GRID,
  IQ3_S_GRID,
  IQ3_XXS_GRID,
} from "./codebooks.ts";
import { fromHalf, halfAt } from "./half.ts";
import { scaleLevels } from "./small-blocks.ts";

const RUNS = 32;

/** d, 32 index bytes, then a word for each 4 runs: 4 × 3 more index bits, a scale, a shift's sign. */
export function decodeIQ1_S(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at);
  for (let run = 0; run < RUNS; run++) {
    const word = u16At(src, at + 34 + 2 * (run >> 2));
    const scale = d * (2 * ((word >> 12) & 7) + 1);
    const entry = 8 * (src[at + 2 + run] | (((word >> (3 * (run & 3))) & 7) << 8));
    const shift = word & 0x8000 ? -0.125 : 0.125;
    for (let j = 0; j < 8; j++) out[to + 8 * run + j] = scale * (IQ1_GRID[entry + j] + shift);
  }
}

/** 32 index bytes, a nibble a run (3 more index bits, a shift's sign), 4 words of scales and d. */
export function decodeIQ1_M(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  let dBits = 0;
  for (let word = 0; word < 4; word++) dBits |= (src[at + 49 + 2 * word] >> 4) << (4 * word);
  const d = fromHalf(dBits);
  for (let run = 0; run < RUNS; run++) {
    const scales = u16At(src, at + 48 + 2 * (run >> 3));
    const scale = d * (2 * ((scales >> (3 * ((run >> 1) & 3))) & 7) + 1);
    const extra = field(src, at + 32, 4, run);
    const entry = 8 * (src[at + run] | ((extra & 7) << 8));
    const shift = extra & 8 ? -0.125 : 0.125;
    for (let j = 0; j < 8; j++) out[to + 8 * run + j] = scale * (IQ1_GRID[entry + j] + shift);
  }
}

/** d, then for each 32 weights 4 index bytes and a word of 4 × 7 signs and a scale. */
export function decodeIQ2_XXS(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at);
  for (let run = 0; run < RUNS; run++) {
    const group = at + 2 + 8 * (run >> 2);
    const word = u32At(src, group + 4);
    const scale = (d * (2 * (word >>> 28) + 1)) / 8;
    const signs = evenSigns(word >>> (7 * (run & 3)));
    const entry = 8 * src[group + (run & 3)];
    for (let j = 0; j < 8; j++) {
      out[to + 8 * run + j] = scale * IQ2_XXS_GRID[entry + j] * sign(signs, j);
    }
  }
}

/** d, a word a run (9 bits of index, 7 signs), 16 scale nibbles. */
export function decodeIQ2_XS(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at);
  for (let run = 0; run < RUNS; run++) {
    const word = u16At(src, at + 2 + 2 * run);
    const scale = (d * (2 * field(src, at + 66, 4, run >> 1) + 1)) / 8;
    const signs = evenSigns(word >> 9);
    const entry = 8 * (word & 511);
    for (let j = 0; j < 8; j++) {
      out[to + 8 * run + j] = scale * IQ2_XS_GRID[entry + j] * sign(signs, j);
    }
  }
}

/** d, 32 index bytes, 32 sign bytes, 2 more index bits a run, 16 scale nibbles. */
export function decodeIQ2_S(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at);
  for (let run = 0; run < RUNS; run++) {
    const scale = (d * (2 * field(src, at + 74, 4, run >> 1) + 1)) / 8;
    const signs = src[at + 34 + run];
    const entry = 8 * (src[at + 2 + run] | (field(src, at + 66, 2, run) << 8));
    for (let j = 0; j < 8; j++) {
      out[to + 8 * run + j] = scale * IQ2_S_GRID[entry + j] * sign(signs, j);
    }
  }
}

/** d, 64 index bytes, then for each 32 weights a word as in IQ2_XXS. */
export function decodeIQ3_XXS(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at);
  for (let run = 0; run < RUNS; run++) {
    const word = u32At(src, at + 66 + 4 * (run >> 2));
    const scale = (d * (2 * (word >>> 28) + 1)) / 4;
    const signs = evenSigns(word >>> (7 * (run & 3)));
    for (let j = 0; j < 8; j++) {
      const entry = 4 * src[at + 2 + 2 * run + (j >> 2)];
      out[to + 8 * run + j] = scale * IQ3_XXS_GRID[entry + (j & 3)] * sign(signs, j);
    }
  }
}

/** d, 64 index bytes, their 64 ninth bits, 32 sign bytes, 8 scale nibbles. */
export function decodeIQ3_S(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at);
  for (let run = 0; run < RUNS; run++) {
    const scale = d * (2 * field(src, at + 106, 4, run >> 2) + 1);
    const signs = src[at + 74 + run];
    for (let j = 0; j < 8; j++) {
      const index = 2 * run + (j >> 2);
      const entry = 4 * (src[at + 2 + index] | (field(src, at + 66, 1, index) << 8));
      out[to + 8 * run + j] = scale * IQ3_S_GRID[entry + (j & 3)] * sign(signs, j);
    }
  }
}

/** d, the high 2 and the low 4 bits of 8 scales, then 8 groups of nibbles as in IQ4_NL. */
export function decodeIQ4_XS(src: Uint8Array, at: number, out: Float32Array, to: number): void {
  const d = halfAt(src, at);
  for (let group = 0; group < 8; group++) {
    const scale = (field(src, at + 4, 4, group) | (field(src, at + 2, 2, group) << 4)) - 32;
    scaleLevels(d * scale, src, at + 8 + 16 * group, out, to + 32 * group);
  }
}

/** Seven stored sign bits, and the eighth that makes the number of minus signs even. */
function evenSigns(bits: number): number {
  const seven = bits & 127;
  const parity = (0x6996 >> ((seven ^ (seven >> 4)) & 15)) & 1;
  return seven | (parity << 7);
}

function sign(signs: number, j: number): number {
  return 1 - 2 * ((signs >> j) & 1);
}
