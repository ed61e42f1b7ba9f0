// Rotary positions, and the two ways in which files stretch them: linearly, and by YaRN.

import { inspect } from "node:util";
import type { Rope } from "../../ops/operations.ts";
import type { Hyperparameters } from "../hyperparameters.ts";
import type { Weights } from "../weights.ts";
import { headWidthOf } from "./common.ts";

/** YaRN keeps the pairs that turn this often in the original context, and slows those below once. */
const KEPT_TURNS = 32;

const ORIGINAL_CONTEXT = "rope.scaling.original_context_length";

/** As in llama.cpp, a factor with no type scales linearly, and a factor of 0 stands for none. */
function scalingOf(meta: Hyperparameters): { factor: number; isYarn: boolean } {
  const type = meta.get("rope.scaling.type") ?? "linear";
  const isKnown = type === "none" || type === "linear" || type === "yarn";
  meta.support(isKnown, `RoPE scaling of the type ${inspect(type, { maxStringLength: 60 })}`);
  const [key] = ["rope.scaling.factor", "rope.scale_linear"].filter((name) => meta.get(name));
  return { factor: key && type !== "none" ? meta.positive(key) : 1, isYarn: type === "yarn" };
}

/** Some YaRN files state their stretched context, and others only the original and the factor. */
export function longestContext(meta: Hyperparameters): number {
  const { factor, isYarn } = scalingOf(meta);
  const stretched = Math.floor(meta.index(ORIGINAL_CONTEXT, 0) * (isYarn ? factor : 0));
  return Math.max(meta.size("context_length"), stretched);
}

/** How far each pair is slowed, from 0 to 1: a ramp between the fast pairs and the slow ones. */
function yarnRamp(meta: Hyperparameters, pairs: number, base: number): (pair: number) => number {
  const original = meta.index(ORIGINAL_CONTEXT, 0) || meta.size("context_length");
  const pairThatTurns = (times: number) =>
    (pairs * Math.log(original / (2 * Math.PI * times))) / Math.log(base);
  const first = Math.max(0, Math.floor(pairThatTurns(KEPT_TURNS)));
  const last = Math.min(2 * pairs - 1, Math.ceil(pairThatTurns(1)));
  return (pair) => Math.min(1, Math.max(0, (pair - first) / Math.max(0.001, last - first)));
}

export function rotaryPositions({ meta, blueprint }: Weights, { adjacent = false } = {}): Rope {
  const pairs = meta.size("rope.dimension_count", headWidthOf(meta)) / 2;
  meta.check(Number.isInteger(pairs) && 2 * pairs <= headWidthOf(meta), "RoPE does not fit a head");
  const base = meta.positive("rope.freq_base", 10_000);
  const { factor, isYarn } = scalingOf(meta);
  const slowing = isYarn ? yarnRamp(meta, pairs, base) : () => 1;
  const frequencies = new Float32Array(pairs).map(
    (_, i) => base ** (-i / pairs) * (1 + slowing(i) * (1 / factor - 1)),
  );
  // Slower turns flatten the attention, which YaRN makes up for.
  const sharpening = isYarn ? 1 + 0.1 * Math.log(factor) : 1;
  const magnitude = sharpening * meta.positive("rope.scaling.attn_factor", 1);
  const [, rowPairs = 0, columnPairs = 0] = blueprint.seesPictures
    ? meta.integers("rope.dimension_sections", 3).map(Number)
    : [];
  const stored = blueprint.vector(pairs, frequencies);
  return { frequencies: stored, pairs, adjacent, magnitude, rowPairs, columnPairs };
}
