// Brings a picture to a whole number of tokens, byte for byte as the model saw them in training:
// by a bicubic filter that widens when it shrinks, one axis after the other, in fixed point.

import type { Grid } from "../../ops/operations.ts";
import { paced } from "../../pace.ts";
import { sum } from "../../sizes.ts";
import type { Bitmap, Size } from "./decode.ts";

const LEAST_TOKENS = 8;
const FRACTION_BITS = 22;
const HALF = 1 << (FRACTION_BITS - 1);

const roundToEven = (x: number): number => (x % 1 === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

export function gridFor({ width, height }: Size, tokenSide: number, mostTokens: number): Grid {
  const exact = [width / tokenSide, height / tokenSide];
  const scaled = (tokens: number, round: (x: number) => number) =>
    exact.map((side) => Math.max(1, round(side * Math.sqrt(tokens / (exact[0] * exact[1])))));
  let [columns, rows] = exact.map((side) => Math.max(1, roundToEven(side)));
  if (columns * rows > mostTokens) [columns, rows] = scaled(mostTokens, Math.floor);
  else if (columns * rows < LEAST_TOKENS) [columns, rows] = scaled(LEAST_TOKENS, Math.ceil);
  // A sliver has one token across, however much it shrinks.
  return { columns: Math.min(columns, mostTokens), rows: Math.min(rows, mostTokens) };
}

function cubic(distance: number): number {
  const x = Math.abs(distance);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

/** For each new pixel along an axis: the first old one that it reads, and their weights. */
function filters(from: number, to: number): { first: number; weights: Int32Array }[] {
  const [scale, spread] = [from / to, Math.max(1, from / to)];
  return Array.from({ length: to }, (_, i) => {
    const centre = (i + 0.5) * scale;
    const first = Math.max(0, Math.trunc(centre - 2 * spread + 0.5));
    const length = Math.min(from, Math.trunc(centre + 2 * spread + 0.5)) - first;
    const raw = Array.from({ length }, (_, j) => cubic((first + j + 0.5 - centre) / spread));
    const unit = 2 ** FRACTION_BITS / sum(raw);
    return { first, weights: Int32Array.from(raw, (w) => w * unit + Math.sign(w) / 2) };
  });
}

/** Writes the pixel at `target`, from those that lie `step` bytes apart from `source` on. */
function mix(
  out: Uint8ClampedArray,
  target: number,
  pixels: Uint8Array,
  source: number,
  step: number,
  weights: Int32Array,
): void {
  let red = HALF,
    green = HALF,
    blue = HALF;
  for (let j = 0, at = source; j < weights.length; j++, at += step) {
    const weight = weights[j];
    red = (red + Math.imul(weight, pixels[at])) | 0;
    green = (green + Math.imul(weight, pixels[at + 1])) | 0;
    blue = (blue + Math.imul(weight, pixels[at + 2])) | 0;
  }
  out[target] = red >> FRACTION_BITS;
  out[target + 1] = green >> FRACTION_BITS;
  out[target + 2] = blue >> FRACTION_BITS;
}

function* across({ width, height, pixels }: Bitmap, to: number, out: Uint8ClampedArray) {
  const all = filters(width, to);
  const row = (y: number): void => {
    for (let x = 0; x < to; x++)
      mix(out, 3 * (y * to + x), pixels, 3 * (y * width + all[x].first), 3, all[x].weights);
  };
  for (let y = 0; y < height; y++) yield row(y);
}

function* down({ width, height, pixels }: Bitmap, to: number, out: Uint8ClampedArray) {
  const all = filters(height, to);
  const row = (y: number): void => {
    const { first, weights } = all[y];
    for (let x = 0; x < width; x++)
      mix(out, 3 * (y * width + x), pixels, 3 * (first * width + x), 3 * width, weights);
  };
  for (let y = 0; y < to; y++) yield row(y);
}

export async function resize(source: Bitmap, { width, height }: Size): Promise<Uint8Array> {
  let bitmap = source;
  const apply = async (pass: typeof down, to: number, size: Size): Promise<void> => {
    const out = new Uint8ClampedArray(3 * size.width * size.height);
    await paced(pass(bitmap, to, out));
    bitmap = { ...size, pixels: new Uint8Array(out.buffer) };
  };
  if (width !== source.width) await apply(across, width, { width, height: source.height });
  if (height !== source.height) await apply(down, height, { width, height });
  return bitmap.pixels;
}
