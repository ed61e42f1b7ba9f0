import { describe, expect, test } from "vitest";

import type { Pool } from "../../src/backend/addon.ts";
import { PAGE_POSITIONS } from "../../src/ops/native.gen.ts";
import { dot, EPSILON, norm, range, rowOf, sigmoid, sum, type Vector } from "./reference.ts";
import { copyOf, from, instructionSets, placesOf, poolFor, Random } from "./support.ts";
import { relativeError, run, zeros } from "./support.ts";

// Odd sizes, and enough tokens for a second span of positions.
const TOKENS = 330;
const HEADS = 6;
const KV_HEADS = 2;
const WIDTH = 72;
const PAIRS = 5;
const INDEX_HEADS = 3;
const INDEX_WIDTH = 24;
const BUDGET = 90;
const SCALE = 0.3;
const KV_FORMATS = { f32: 0, f16: 1, q8: 2 };

const random = new Random(11);
const q = random.floats(TOKENS * HEADS * 2 * WIDTH);
const [k, v] = range(2).map(() => random.floats(TOKENS * KV_HEADS * WIDTH));
const indexQ = random.floats(TOKENS * INDEX_HEADS * INDEX_WIDTH);
const indexK = random.floats(TOKENS * INDEX_WIDTH);
const [qNorm, kNorm] = range(2).map(() => random.floats(WIDTH));
const frequencies = copyOf(Float32Array.from(range(PAIRS), (i) => 4 ** -i));
const shape = {
  heads: HEADS,
  kvHeads: KV_HEADS,
  width: WIDTH,
  gated: 1,
  scale: SCALE,
  epsilon: EPSILON,
};
const indexShape = { heads: INDEX_HEADS, width: INDEX_WIDTH, budget: BUDGET };

interface Variant {
  kv: keyof typeof KV_FORMATS;
  ratio: number;
  adjacent: number;
}

/** Runs all the tokens, `batch` at a time. */
async function attend(pool: Pool, { kv, ratio, adjacent }: Variant, batch: number) {
  const cache = (format: number) => ({
    data: zeros((TOKENS + 3 * PAGE_POSITIONS) * KV_HEADS * WIDTH),
    format,
    headBytes: 4 * WIDTH,
    pageBytes: 4 * PAGE_POSITIONS * KV_HEADS * WIDTH,
  });
  const [keys, values, blockKeys] = [KV_FORMATS[kv], KV_FORMATS[kv], KV_FORMATS.f32].map(cache);
  const history = { rows: zeros(11 * INDEX_WIDTH), length: 11 };
  const out = zeros(TOKENS * HEADS * WIDTH);
  for (let position = 0; position < TOKENS; position += batch) {
    const at = (rows: typeof q) => from(rows, (position * rows.floats.length) / TOKENS);
    const indexRows = { q: at(indexQ), k: at(indexK), history, keys: blockKeys };
    const indexer = { ...indexShape, ...indexRows, qNorm, kNorm, ratio };
    const rows = { q: at(q), k: at(k), v: at(v), out: at(out), keys, values };
    const rope = { frequencies, pairs: PAIRS, adjacent, magnitude: 1, rowPairs: 0, columnPairs: 0 };
    const tokens = Math.min(batch, TOKENS - position);
    const placed = { places: placesOf(position, tokens, 0, batch % 3), tokens };
    await run(pool, "Attention", { ...shape, ...rows, qNorm, kNorm, rope, indexer, ...placed });
  }
  return out;
}

function reference({ ratio, adjacent }: Variant, token: number): number[] {
  function rope(x: Vector, gain: typeof q, position: number): number[] {
    const out = norm(x, gain.floats);
    frequencies.floats.forEach((frequency, i) => {
      const [a, b] = adjacent ? [2 * i, 2 * i + 1] : [i, i + PAIRS];
      const [cos, sin] = [Math.cos(position * frequency), Math.sin(position * frequency)];
      [out[a], out[b]] = [out[a] * cos - out[b] * sin, out[a] * sin + out[b] * cos];
    });
    return out;
  }

  function blockScore(block: number): number {
    const mean = range(INDEX_WIDTH).map(
      (i) => sum(ratio, (p) => rowOf(indexK, block * ratio + p, INDEX_WIDTH)[i]) / ratio,
    );
    const key = rope(mean, kNorm, block * ratio);
    const query = (head: number) => rowOf(indexQ, token * INDEX_HEADS + head, INDEX_WIDTH);
    return sum(INDEX_HEADS, (head) => Math.max(0, dot(rope(query(head), qNorm, token), key)));
  }

  const blockScores = range(ratio && Math.floor((token + 1) / ratio)).map(blockScore);
  const ranked = range(blockScores.length).sort((a, b) => blockScores[b] - blockScores[a] || a - b);
  const dropped = new Set(ranked.slice(BUDGET));
  const positions = range(token + 1).filter((p) => !dropped.has(Math.floor(p / ratio)));

  return range(HEADS).flatMap((head) => {
    const index = 2 * (token * HEADS + head);
    const query = rope(rowOf(q, index, WIDTH), qNorm, token);
    const vector = (rows: typeof q, p: number) =>
      rowOf(rows, p * KV_HEADS + Math.floor((head * KV_HEADS) / HEADS), WIDTH);
    const weights = positions.map((p) =>
      Math.exp(SCALE * dot(query, rope(vector(k, p), kNorm, p))),
    );
    const total = sum(weights.length, (s) => weights[s]);
    const values = positions.map((p) => vector(v, p));
    return Array.from(rowOf(q, index + 1, WIDTH), (gate, i) => {
      return (sum(weights.length, (s) => weights[s] * values[s][i]) / total) * sigmoid(gate);
    });
  });
}

describe.for([
  { kv: "f32", ratio: 3, adjacent: 0, tolerance: 1e-5 },
  { kv: "f16", ratio: 0, adjacent: 1, tolerance: 1e-3 },
  { kv: "q8", ratio: 3, adjacent: 1, tolerance: 2e-2 },
] as const)("attention with $kv keys and blocks of $ratio", (variant) => {
  test("matches the reference before and past the budget", async () => {
    const out = await attend(poolFor(2), variant, TOKENS);
    for (const token of [0, 40, 271, 272, 328, 329]) {
      const error = relativeError(rowOf(out, token, HEADS * WIDTH), reference(variant, token));
      expect(error, `token ${token}`).toBeLessThan(variant.tolerance);
    }
  });

  test("gives the same bits in any batches, on any instruction set", async () => {
    const whole = await attend(poolFor(1), variant, TOKENS);
    for (const [i, set] of instructionSets.entries()) {
      const out = await attend(poolFor(3, set), variant, [7, 50][i % 2]);
      expect(relativeError(out.floats, whole.floats), set).toBe(0);
    }
  });
});
