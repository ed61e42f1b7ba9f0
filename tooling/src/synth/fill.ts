// Fills tensors with random weights. Worker threads are started from the source text of these
// functions, which works alike under a TypeScript loader and in a bundle. So they may use each other
// and globals, but no import, no constant of this module and no named inner function.

import type * as NodeFs from "node:fs";

/** Weights drawn one by one. */
export interface FloatRecipe {
  readonly type: "F32" | "F16" | "BF16";
  readonly std: number;
  readonly mean: number;
  readonly rowSpread: number;
  readonly decay?: readonly [least: number, most: number];
}

/** Random bytes, in which each block's scale fields are set to one of 256 variants. */
export interface BlockRecipe {
  /** In 16-bit words, as are `fields`. */
  readonly blockWords: number;
  readonly fields: readonly number[];
  /** The bits of those words that stay random. */
  readonly keep: number;
  /** [field, variant] */
  readonly variants: Uint16Array;
  /** Quantisers never write a Q8_0 code of -128, and some dot products rely on it. */
  readonly avoidsMinus128: boolean;
  /** Q4_K and Q5_K: each group's minimum repeats its scale, which centres that group on zero. */
  readonly centresGroups: boolean;
}

/** Random bytes, in which the first of each block is set to one of 256 exponents. */
export interface ExponentRecipe {
  readonly blockBytes: number;
  readonly exponents: Uint8Array;
}

export type Recipe = FloatRecipe | BlockRecipe | ExponentRecipe;

/** `rows` rows in each of `slabs` experts, written in pieces that are seeded one by one. */
export interface Region {
  readonly fd: number;
  readonly offset: number;
  readonly slabs: number;
  readonly slabStride: number;
  readonly rows: number;
  readonly rowBytes: number;
  readonly rowLength: number;
  readonly pieceRows: number;
  readonly seed: readonly number[];
  readonly recipe: Recipe;
}

export interface Work {
  readonly regions: readonly Region[];
  /** The next unclaimed piece of each region, shared by all threads. */
  readonly claims: Int32Array;
}

/** Chris Doty-Humphrey's sfc32. */
export function randomWords(out: Int32Array, seed: readonly number[], stream: number): void {
  let a = seed[0] | 0;
  let b = seed[1] | 0;
  let c = seed[2] ^ Math.imul(stream, 0x9e3779b1);
  let counter = 1;
  // The first outputs still resemble the seed.
  for (let i = -16; i < out.length; i++) {
    const word = (a + b + counter) | 0;
    counter = (counter + 1) | 0;
    a = b ^ (b >>> 9);
    b = (c + (c << 3)) | 0;
    c = (((c << 21) | (c >>> 11)) + word) | 0;
    if (i >= 0) out[i] = word;
  }
}

/** 65,536 evenly spread samples of the standard normal, by Box and Muller's transform. */
function normalSamples(): Float32Array {
  const goldenAngle = Math.PI * (3 - Math.sqrt(5));
  return new Float32Array(65536).map(
    (_, i) => Math.sqrt(-2 * Math.log((i + 0.5) / 65536)) * Math.cos(i * goldenAngle),
  );
}

/** Turns random words, one for each weight and then one for each row, into packed floats. */
function shapeFloats(
  words: Int32Array,
  rowLength: number,
  recipe: FloatRecipe,
  normals: Float32Array,
): void {
  const { type, std, mean, rowSpread, decay } = recipe;
  const rows = words.length / (rowLength + 1);
  const count = rows * rowLength;
  const values = new Float32Array(words.buffer);
  for (let row = 0; row < rows; row++) {
    const scale = Math.exp(rowSpread * normals[words[count + row] >>> 16]);
    for (let i = row * rowLength; i < (row + 1) * rowLength; i++) {
      values[i] = decay
        ? -decay[0] * (decay[1] / decay[0]) ** ((words[i] >>> 0) / 2 ** 32)
        : scale * (mean + std * normals[words[i] >>> 16]);
    }
  }
  if (type === "F32") return;

  // Random weights need no careful rounding: both narrow types are cut short.
  const halves = new Uint16Array(words.buffer);
  for (let i = 0; i < count; i++) {
    const half = Math.max(0, ((words[i] & 0x7fffffff) >> 13) - (112 << 10));
    halves[i] = type === "BF16" ? words[i] >>> 16 : ((words[i] >>> 16) & 0x8000) | half;
  }
}

export function shapeBlocks(halves: Uint16Array, recipe: BlockRecipe): void {
  const { blockWords, fields, keep, variants } = recipe;
  if (recipe.avoidsMinus128) {
    const codes = new Int8Array(halves.buffer, 0, halves.byteLength);
    for (let i = 0; i < codes.length; i++) if (codes[i] === -128) codes[i] = -127;
  }
  for (let block = 0; recipe.centresGroups && block < halves.length; block += blockWords) {
    halves.copyWithin(block + 4, block + 2, block + 4);
    for (let i = block + 6; i < block + 8; i++) halves[i] = (halves[i] & 0x0f0f) * 17;
  }
  // The first field's random bits pick the variant, so it is overwritten last.
  const picker = fields[0];
  for (let field = fields.length - 1; field >= 0; field--) {
    const at = fields[field];
    for (let block = 0; block < halves.length; block += blockWords) {
      const variant = variants[256 * field + (halves[block + picker] >> 8)];
      halves[block + at] = (halves[block + at] & keep) | variant;
    }
  }
}

function shapeExponents(bytes: Uint8Array, { blockBytes, exponents }: ExponentRecipe): void {
  for (let at = 0; at < bytes.length; at += blockBytes) bytes[at] = exponents[bytes[at]];
}

/** Claims and writes pieces until none is left. */
export function fillRegions({ regions, claims }: Work, fs: Pick<typeof NodeFs, "writeSync">): void {
  const normals = normalSamples();
  let buffer = new ArrayBuffer(0);
  for (const [index, region] of regions.entries()) {
    const { recipe, rowLength, rowBytes, pieceRows } = region;
    const slabPieces = Math.ceil(region.rows / pieceRows);
    for (;;) {
      const piece = Atomics.add(claims, index, 1);
      if (piece >= region.slabs * slabPieces) break;
      const firstRow = (piece % slabPieces) * pieceRows;
      const rows = Math.min(pieceRows, region.rows - firstRow);
      const bytes = rows * rowBytes;

      const wordCount = "type" in recipe ? rows * rowLength + rows : Math.ceil(bytes / 4);
      if (buffer.byteLength < 4 * wordCount) buffer = new ArrayBuffer(4 * wordCount);
      const words = new Int32Array(buffer, 0, wordCount);
      randomWords(words, region.seed, piece);
      if ("type" in recipe) shapeFloats(words, rowLength, recipe, normals);
      else if ("exponents" in recipe) shapeExponents(new Uint8Array(buffer, 0, bytes), recipe);
      else shapeBlocks(new Uint16Array(buffer, 0, bytes / 2), recipe);

      const slab = Math.floor(piece / slabPieces);
      const position = region.offset + slab * region.slabStride + firstRow * rowBytes;
      for (let done = 0; done < bytes;) {
        done += fs.writeSync(
          region.fd,
          new Uint8Array(buffer),
          done,
          bytes - done,
          position + done,
        );
      }
    }
  }
}

/** A worker's whole program. It expects a `Work` as its data. */
export function workerSource(): string {
  return `
    ${[randomWords, normalSamples, shapeFloats, shapeBlocks, shapeExponents].join("\n")}
    Promise.all([import("node:worker_threads"), import("node:fs")])
      .then(([threads, fs]) => (${String(fillRegions)})(threads.workerData, fs));`;
}
