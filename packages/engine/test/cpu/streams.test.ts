// The operations on a residual of several streams, and the choice of candidates.

import { describe, expect, test } from "vitest";

import { dot, EPSILON, multiply, norm, range, rowOf, sigmoid, silu, sum } from "./reference.ts";
import {
  copyOf,
  instructionSets,
  placesOf,
  poolFor,
  Random,
  relativeError,
  run,
  zeros,
} from "./support.ts";

const TOKENS = 260; // more than one of the kernels' own batches
const STREAMS = 3;
const WIDTH = 40;
const FLAT = STREAMS * WIDTH;

const random = new Random(17);
const streams = random.floats(TOKENS * FLAT);
const shape = { tokens: TOKENS, streams: STREAMS, width: WIDTH, epsilon: EPSILON };
const places = placesOf(0, TOKENS);

/** Each of a token's streams under its own gains. */
function normed(rows: typeof streams, token: number, gains: typeof streams): number[][] {
  return range(STREAMS).map((c) =>
    norm(rowOf(rows, token * STREAMS + c, WIDTH), rowOf(gains, c, WIDTH)),
  );
}

function expectRows(actual: typeof streams, reference: (token: number) => number[]): void {
  for (const token of [0, 1, 257]) {
    const row = rowOf(actual, token, actual.floats.length / TOKENS);
    expect(relativeError(row, reference(token)), `token ${token}`).toBeLessThan(1e-5);
  }
}

describe.for(instructionSets)("on %s", (set) => {
  const pool = poolFor(3, set);

  test("HyperMix matches the reference", async () => {
    const down = random.matrix("BF16", 24, FLAT);
    const up = random.matrix("BF16", FLAT, 24);
    const inject = random.matrix("F32", STREAMS, FLAT);
    const [out, gains, gain] = [
      zeros(TOKENS * WIDTH),
      zeros(TOKENS * STREAMS),
      random.floats(FLAT),
    ];
    const args = { residual: streams, norm: gain, down, up, inject, out, gains };
    await run(pool, "HyperMix", { ...shape, ...args });

    const flat = (token: number) => Float32Array.from(normed(streams, token, gain).flat());
    expectRows(gains, (token) =>
      multiply("F32", inject.bytes, flat(token)).map((x) => 2 * sigmoid(x / STREAMS)),
    );
    expectRows(out, (token) => {
      const x = flat(token);
      const low = multiply("BF16", down.bytes, x).map((value) => silu(value / STREAMS));
      const mix = multiply("BF16", up.bytes, Float32Array.from(low)).map(sigmoid);
      const term = (at: number) => (mix[at] * x[at]) / STREAMS;
      return range(WIDTH).map((i) => sum(STREAMS, (c) => term(c * WIDTH + i)));
    });
  });

  test("NgramMix matches the reference", async () => {
    const [taps, dilation] = [4, 3];
    const [key, value] = [random.floats(TOKENS * FLAT), random.floats(TOKENS * WIDTH)];
    const [normKey, normQuery, normConv] = range(3).map(() => random.floats(FLAT));
    const conv = random.floats(FLAT * taps);
    const residual = copyOf(streams.floats);
    const history = { rows: zeros(17 * FLAT), length: 17 };
    const weights = { normKey, normQuery, normConv, conv, taps, dilation };
    await run(pool, "NgramMix", { ...shape, ...weights, places, residual, key, value, history });

    const gated = (token: number) =>
      normed(key, token, normKey).map((row, c) => {
        const match = dot(row, normed(streams, token, normQuery)[c]) / Math.sqrt(WIDTH);
        const gate = sigmoid(Math.sign(match) * Math.sqrt(Math.max(Math.abs(match), 1e-6)));
        return Array.from(rowOf(value, token, WIDTH), (x) => gate * x);
      });
    const z = (token: number) =>
      token < 0 ? [] : gated(token).flatMap((row, c) => norm(row, rowOf(normConv, c, WIDTH)));
    expectRows(residual, (token) => {
      const past = range(taps).map((tap) => z(token - dilation * (taps - 1 - tap)));
      const y = (i: number) =>
        sum(taps, (tap) => conv.floats[i * taps + tap] * (past[tap][i] ?? 0));
      const added = gated(token).flat();
      return added.map((u, i) => streams.floats[token * FLAT + i] + u + silu(y(i)));
    });
  });

  test("DraftInput pairs each token with the streams before it", async () => {
    const embedding = random.floats(TOKENS * WIDTH);
    const [embeddingNorm, hiddenNorm] = [random.floats(WIDTH), random.floats(FLAT)];
    const history = { rows: zeros(9 * FLAT), length: 9 };
    const out = zeros(TOKENS * 2 * FLAT);
    const args = { ...shape, embedding, hidden: streams, embeddingNorm, hiddenNorm, history, out };
    const joined = (token: number, before: number[][]) =>
      before.flatMap((row) => [
        ...norm(rowOf(embedding, token, WIDTH), embeddingNorm.floats),
        ...row,
      ]);
    const nothing = range(STREAMS).map(() => range(WIDTH).fill(0));

    await run(pool, "DraftInput", { ...args, places });
    expectRows(out, (t) => joined(t, t > 0 ? normed(streams, t - 1, hiddenNorm) : nothing));

    await run(pool, "Remember", { places, rows: streams, history, tokens: TOKENS, width: FLAT });
    await run(pool, "DraftInput", { ...args, places: placesOf(TOKENS, TOKENS) });
    expectRows(out, (t) => joined(t, normed(streams, (t || TOKENS) - 1, hiddenNorm)));
  });
});

test.for([100, 3001])("Candidates of %i logits are each bucket's best", async (vocabulary) => {
  const levels = [-Infinity, -1, 0, 1, 2, 3];
  const logits = copyOf(Float32Array.from(range(2 * vocabulary), () => levels[random.below(6)]));
  const [ids, best, sums] = [zeros(2 * 1024), zeros(2 * 1024), zeros(2 * 128)];
  await run(poolFor(2), "Candidates", { logits, ids, best, sums, tokens: 2, vocabulary });

  const row = rowOf(logits, 1, vocabulary);
  const ranked = range(vocabulary).sort((a, b) => row[b] - row[a] || a - b);
  const expected = range(128).flatMap((bucket) => {
    const members = ranked.filter((id) => id % 128 === bucket);
    return range(8).map((place) => members[place] ?? -1);
  });
  expect([...ids.ints.subarray(1024)]).toEqual(expected);
  expect([...best.floats.subarray(1024)]).toEqual(expected.map((id) => row[id] ?? -Infinity));
  const total = sum(128, (b) => sums.floats[128 + b] * Math.exp(best.floats[1024 + 8 * b]) || 0);
  expect(total / sum(vocabulary, (id) => Math.exp(row[id]))).toBeCloseTo(1, 5);
});
