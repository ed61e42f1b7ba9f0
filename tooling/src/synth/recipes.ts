// How to draw weights of a given spread in each type. Quantised tensors are never quantised: their
// codes are random bytes, under block scales that give the spread.

import { blockFormat, dequantize, rowBytes, toHalf, type TensorType } from "@moraine/gguf";
import {
  randomWords,
  shapeBlocks,
  type BlockRecipe,
  type ExponentRecipe,
  type Recipe,
} from "./fill.ts";
import type { Part } from "./tensors.ts";

/** The byte at which a block keeps its scale, where that is not its first. */
const SCALE_AT: Partial<Record<TensorType, number>> = { Q2_K: 80, Q3_K: 108, Q6_K: 208, IQ1_M: 48 };

/** The half after the scale, as the multiple of it that centres unsigned codes on zero. */
const CENTRE: Partial<Record<TensorType, number>> = {
  Q4_1: -7.5,
  Q5_1: -15.5,
  Q2_K: 1.5,
  Q4_K: 7.5,
  Q5_K: 15.5,
};

/** Scales within a quarter of the target and of either sign, which cancels any bias of the codes. */
const VARIANTS = Array.from({ length: 256 }, (_, i) => (i % 2 ? -1 : 1) * (0.75 + i / 510));

export function recipeFor(type: TensorType, part: Part): Recipe {
  const { std, mean = 0, rowSpread = 0, decay } = part;
  if (type === "F32" || type === "F16" || type === "BF16") {
    return { type, std, mean, rowSpread, decay };
  }
  if (type === "MXFP4") return exponentRecipe(std / FP4_RMS);
  const centresGroups = !!part.centred && (type === "Q4_K" || type === "Q5_K");
  const scale = std / unitRms(type, centresGroups);
  return blockRecipe(type, centresGroups, (variant) => scale * variant);
}

/** Of the 4-bit floats 0, 0.5, 1, 1.5, 2, 3, 4 and 6. */
const FP4_RMS = Math.sqrt(68.5 / 8);

/** MXFP4's scales are powers of two, so the two around `scale` are mixed to give its mean square. */
function exponentRecipe(scale: number): ExponentRecipe {
  const lower = Math.floor(Math.log2(scale));
  const upperShare = ((scale / 2 ** lower) ** 2 - 1) / 3;
  const exponents = new Uint8Array(256).map((_, i) => 127 + lower + (i < 256 * upperShare ? 1 : 0));
  return { blockBytes: blockFormat("MXFP4").bytes, exponents };
}

function blockRecipe(
  type: TensorType,
  centresGroups: boolean,
  scaleOf: (variant: number) => number,
): BlockRecipe {
  const scales = VARIANTS.map(scaleOf);
  const centre = CENTRE[type];
  const halves = scales.map(toHalf);
  let columns = centre ? [halves, scales.map((scale) => toHalf(scale * centre))] : [halves];
  // IQ1_M spreads its scale over the top nibbles of four words.
  if (type === "IQ1_M") columns = [12, 8, 4, 0].map((by) => halves.map((h) => (h << by) & 0xf000));
  return {
    blockWords: blockFormat(type).bytes / 2,
    fields: columns.map((_, field) => (SCALE_AT[type] ?? 0) / 2 + field),
    keep: type === "IQ1_M" ? 0x0fff : 0,
    variants: Uint16Array.from(columns.flat()),
    avoidsMinus128: type === "Q8_0",
    centresGroups,
  };
}

const unitRmsByKind = new Map<string, number>();

/** The RMS of random blocks whose scale is 1, from a fixed sample. */
function unitRms(type: TensorType, centresGroups: boolean): number {
  const kind = `${type} ${centresGroups}`;
  let rms = unitRmsByKind.get(kind);
  if (rms === undefined) {
    const words = new Int32Array(rowBytes(type, 2 ** 17) / 4);
    randomWords(words, [1, 2, 3], 0);
    shapeBlocks(new Uint16Array(words.buffer), blockRecipe(type, centresGroups, Math.sign));
    const weights = dequantize(type, new Uint8Array(words.buffer));
    rms = Math.sqrt(weights.reduce((sum, weight) => sum + weight * weight, 0) / weights.length);
    unitRmsByKind.set(kind, rms);
  }
  return rms;
}
