import { describe, expect, test } from "vitest";

import { ExpertLayer, EXPERTS, WIDTH } from "./expert-layer.ts";
import { addresses, copyOf, from, instructionSets, poolFor, Random } from "./support.ts";
import { relativeError, run, zeros } from "./support.ts";

const random = new Random(3);
const x = random.floats(520 * WIDTH);
const logits = random.floats(520 * EXPERTS);

describe.for([
  ["Q2_0", "Q2_0", "Q2_0"],
  ["Q3_K", "IQ4_XS", "Q5_1"],
  ["BF16", "F16", "F32"],
] as const)("experts of %s, %s and %s", (types) => {
  const layer = new ExpertLayer(types);
  const { gate, up, down } = layer.bank;
  const shared = { gate: gate.matrix, up: up.matrix, down: down.matrix, logits };

  test("sum to the reference, with a shared expert", async () => {
    const tied = copyOf(Float32Array.of(0, 2, 1, 0, 1, 1));
    const result = await layer.run(poolFor(2), { x, logits: tied, shared, tokens: 1, used: 3 });
    expect([...result.routes]).toEqual([1, 2, 4]);

    const shares = [Math.E, 1, 1].map((weight) => weight / (Math.E + 2));
    expect(relativeError(result.shares, shares)).toBeLessThan(1e-6);
    shares.push(1 / (1 + Math.exp(-logits.floats[0])));
    const outputs = [1, 2, 4, 0].map((expert) => layer.reference(expert, x.floats.slice(0, WIDTH)));
    const sum = outputs[0].map((_, i) =>
      shares.reduce((y, share, k) => y + share * outputs[k][i], 0),
    );
    expect(relativeError(result.out, sum)).toBeLessThan(1e-4);
  });

  test.for(instructionSets)("give the portable code's bits on %s", async (set) => {
    const args = { x, logits, shared, tokens: 11, used: 3 };
    expect(await layer.run(poolFor(3, set), args)).toEqual(
      await layer.run(poolFor(1, "portable"), args),
    );
  });

  test("give a token the same bits alone and late in a long call", async () => {
    const all = await layer.run(poolFor(2), { x, logits, tokens: 520, used: 2 });
    const last = { x: from(x, 519 * WIDTH), logits: from(logits, 519 * EXPERTS) };
    const alone = await layer.run(poolFor(2), { ...last, tokens: 1, used: 2 });
    expect(alone.out).toEqual(all.out.subarray(519 * WIDTH));
  });
});

test.for(["Q2_0", "Q2_K", "Q4_K", "Q6_K", "IQ3_XXS", "Q5_1"] as const)(
  "the serial order gives the portable code's bits on every instruction set, in %s",
  async (type) => {
    const { bank } = new ExpertLayer([type, type, "Q8_0"]);
    const misses = copyOf(Int32Array.of(1, 0, 1, 3, 1, 4, 5, 1));
    const given = { x, bank, hostTable: zeros(32), tokens: 3, used: 2, misses, count: 4 };
    const outputsOn = async (set) => {
      const outputs = zeros(4 * WIDTH);
      await run(poolFor(2, set), "MissedExperts", { ...given, outputs });
      return outputs.floats;
    };
    const expected = await outputsOn("portable");
    expect(new Set(expected).size).toBeGreaterThan(WIDTH);
    for (const set of instructionSets) expect(await outputsOn(set)).toEqual(expected);
  },
);

describe("with a cache", () => {
  const layer = new ExpertLayer(["Q2_0", "Q2_0", "Q4_0"]);
  const falling = copyOf(Float32Array.of(6, 5, 4, 3, 2, 1));
  const args = { x, logits: falling, tokens: 1, used: EXPERTS };

  test("missed routes get their experts' outputs, from RAM or from the file", async () => {
    const misses = [
      [4, 5],
      [4, 0],
      [1, 3],
      [2, 4],
    ]; // an expert, and a route
    const hostTable = addresses([0, 0, 0, 0, 0, 0, 0, layer.block(4).address, 0]);
    const outputs = zeros(misses.length * WIDTH);
    const list = { misses: copyOf(Int32Array.from(misses.flat())), count: misses.length };
    const given = { x, bank: layer.bank, hostTable, tokens: 3, used: 2 };
    await run(poolFor(2), "MissedExperts", { ...given, ...list, outputs });

    for (const [i, [expert, route]] of misses.entries()) {
      const expected = await layer.single(poolFor(1), expert, x, route >> 1);
      const actual = outputs.floats.subarray(i * WIDTH, (i + 1) * WIDTH);
      expect(relativeError(actual, expected)).toBeLessThan(1e-4);
    }
  });

  test("experts are read in their slots and in RAM", async () => {
    const blocks = Array.from({ length: EXPERTS }, (_, expert) => layer.block(expert));
    const table = (entry: (address: number, expert: number) => number) =>
      addresses([0, 0, 0, ...blocks.map(({ address }, expert) => entry(address, expert))]);
    const cache = {
      deviceTable: table((address, expert) => [address, 0][expert] ?? address + 1),
      hostTable: table((address, expert) => (expert === 0 ? 0 : address)),
      spares: null,
      fetchCounts: null,
      fetched: null,
    };
    const cached = await layer.run(poolFor(2), { ...args, bank: layer.withoutFile(), cache });
    expect(cached).toEqual(await layer.run(poolFor(2), args));
  });
});
