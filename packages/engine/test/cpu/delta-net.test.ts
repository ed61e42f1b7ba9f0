import { expect, test } from "vitest";

import type { Pool } from "../../src/backend/addon.ts";
import { dot, EPSILON, norm, range, rowOf, sigmoid, silu, sum } from "./reference.ts";
import { copyOf, from, instructionSets, placesOf, poolFor, Random } from "./support.ts";
import { relativeError, run, zeros } from "./support.ts";

const TOKENS = 270; // more than one of the kernel's own batches
const KEY_HEADS = 2;
const HEADS = 4;
const WIDTH = 20;
const TAPS = 4;
const CHANNELS = (2 * KEY_HEADS + HEADS) * WIDTH;

const random = new Random(13);
const [qkv, z, beta, alpha] = [CHANNELS, HEADS * WIDTH, HEADS, HEADS].map((width) =>
  random.floats(TOKENS * width),
);
const [conv, dtBias, gain] = [CHANNELS * TAPS, HEADS, WIDTH].map((size) => random.floats(size));
const a = copyOf(Float32Array.of(-0.1, -0.5, -1, -3));
const parameters = { conv, dtBias, a, norm: gain, epsilon: EPSILON };
const shape = {
  keyHeads: KEY_HEADS,
  heads: HEADS,
  width: WIDTH,
  taps: TAPS,
  siluGate: 0,
  grouped: 0,
};

/** A deferred call is offered `tokens`, of which `accepted` stay; the others it sees are wrong. */
interface Call {
  tokens: number;
  accepted?: number;
}

async function runCalls(pool: Pool, calls: readonly Call[]): Promise<Float32Array> {
  const history = { rows: zeros(11 * CHANNELS), length: 11 };
  const state = zeros(HEADS * WIDTH * WIDTH);
  const kept = zeros(HEADS * 8 * (2 * WIDTH + 4));
  const out = zeros(TOKENS * HEADS * WIDTH);
  let [position, pending] = [0, 0];
  for (const { tokens, accepted } of calls) {
    const at = (rows: typeof z) => from(rows, (position * rows.floats.length) / TOKENS);
    const offered = copyOf(
      qkv.floats.subarray(position * CHANNELS, (position + tokens) * CHANNELS),
    );
    offered.floats.fill(9, (accepted ?? tokens) * CHANNELS);
    const places = placesOf(position, tokens, pending);
    const rows = { qkv: offered, z: at(z), beta: at(beta), alpha: at(alpha), out: at(out) };
    const call = { places, tokens, deferred: accepted !== undefined, history, state, kept };
    await run(pool, "DeltaNet", { ...shape, ...parameters, ...rows, ...call });
    [position, pending] = [position + (accepted ?? tokens), accepted ?? 0];
  }
  return out.floats;
}

function reference(tokens: number): number[] {
  const states = range(HEADS).map(() => range(WIDTH).map(() => range(WIDTH).fill(0))); // [value][key]
  return range(tokens).flatMap((t) => {
    const input = (channel: number, tap: number) =>
      qkv.floats[(t - (TAPS - 1 - tap)) * CHANNELS + channel] ?? 0;
    const mixed = range(CHANNELS).map((c) =>
      silu(sum(TAPS, (tap) => conv.floats[c * TAPS + tap] * input(c, tap))),
    );
    const part = (index: number) => mixed.slice(index * WIDTH, (index + 1) * WIDTH);
    const unit = (x: number[]) => x.map((value) => value / Math.sqrt(dot(x, x) + EPSILON));

    return states.flatMap((state, head) => {
      const index = t * HEADS + head;
      const [q, k] = [0, KEY_HEADS].map((first) => unit(part(first + (head % KEY_HEADS))));
      const step = Math.log1p(Math.exp(alpha.floats[index] + dtBias.floats[head]));
      part(2 * KEY_HEADS + head).forEach((value, j) => {
        const decayed = state[j].map((entry) => entry * Math.exp(a.floats[head] * step));
        const correction = sigmoid(beta.floats[index]) * (value - dot(decayed, k));
        state[j] = decayed.map((entry, i) => entry + k[i] * correction);
      });
      const recalled = state.map((row) => dot(row, q) / Math.sqrt(WIDTH));
      return norm(recalled, gain.floats).map((x, j) => x * sigmoid(rowOf(z, index, WIDTH)[j]));
    });
  });
}

test("DeltaNet matches the reference", async () => {
  const out = await runCalls(poolFor(2), [{ tokens: 30 }]);
  expect(relativeError(out.subarray(0, 30 * HEADS * WIDTH), reference(30))).toBeLessThan(1e-5);
});

test.for(instructionSets)("deferred windows, kept in part, equal one call on %s", async (set) => {
  const calls = [
    { tokens: 8, accepted: 8 },
    { tokens: 8, accepted: 1 },
    { tokens: 3, accepted: 0 },
    { tokens: 5, accepted: 3 },
    { tokens: 257 },
    { tokens: 1, accepted: 1 },
  ];
  const whole = await runCalls(poolFor(1, "portable"), [{ tokens: TOKENS }]);
  expect(relativeError(await runCalls(poolFor(3, set), calls), whole)).toBe(0);
});
