import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { resolveSampling } from "../../src/sampling/options.ts";
import { TokenSampler } from "../../src/sampling/sampler.ts";
import { bestAllowed } from "../../src/sampling/shortlist.ts";

const PLAIN = {
  temperature: 1,
  topK: 0,
  topP: 1,
  minP: 0,
  repetitionPenalty: 1,
  presencePenalty: 0,
  frequencyPenalty: 0,
  seed: 1,
};
const maskOf = (allows) => ({ allows, best: (list) => bestAllowed(list, allows) });

test("pick equals pickFromAll whenever it answers", async () => {
  const size = 300;
  const settings = fc.record({
    temperature: fc.constantFrom(0, 0.1, 1, 2),
    topK: fc.constantFrom(0, 1, 3, 20, 150),
    topP: fc.constantFrom(0, 0.5, 0.95, 1),
    minP: fc.constantFrom(0, 0.05, 1),
    repetitionPenalty: fc.constantFrom(1, 1, 1, 1.3, 0.8),
    presencePenalty: fc.constantFrom(0, 0, 0, 1.5, -1),
    frequencyPenalty: fc.constantFrom(0, 0.5),
    logitBias: fc.constantFrom(undefined, undefined, { 3: 5, 6: -Infinity }),
    seed: fc.maxSafeInteger(),
  });
  // Coarse logits tie often, also across the edge of the candidates.
  const logits = fc.array(fc.integer({ min: -40, max: 40 }), { minLength: size, maxLength: size });
  const count = fc.constantFrom(5, 40, 200);
  const outcomes = { answered: 0, declined: 0 };

  const property = fc.asyncProperty(
    settings,
    logits,
    count,
    fc.boolean(),
    async (given, raw, kept, masked) => {
      const all = Float32Array.from(raw, (logit) => logit / 4);
      const ranked = [...all.keys()].sort((a, b) => all[b] - all[a] || b - a);
      const ids = Int32Array.from(ranked.slice(0, kept).reverse());
      const candidates = {
        ids,
        logits: Float32Array.from(ids, (id) => all[id]),
        floor: all[ranked[kept]],
      };
      const sampler = new TokenSampler(
        given,
        size,
        masked ? maskOf((id) => id % 3 === 0) : undefined,
      );
      for (let position = 0; position < 6; position++) {
        const picked = await sampler.pick(candidates, position);
        const token = await sampler.pickFromAll(all.slice(), position);
        outcomes[picked === undefined ? "declined" : "answered"]++;
        expect(picked ?? token).toBe(token);
        sampler.accept(token);
      }
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 300 });
  expect(outcomes.answered).toBeGreaterThan(500);
  expect(outcomes.declined).toBeGreaterThan(100);
});

describe("from probabilities 0.1, 0.4, 0.2 and 0.3", () => {
  const logits = Float32Array.from([0.1, 0.4, 0.2, 0.3], Math.log);
  const draws = 10_000;

  test.for([
    [{}, [1, 4, 2, 3]],
    [{ temperature: 0.5 }, [1, 16, 4, 9]],
    [{ temperature: 0 }, [0, 1, 0, 0]],
    [{ topK: 2 }, [0, 4, 0, 3]],
    [{ topP: 0.75 }, [0, 4, 2, 3]],
    [{ minP: 0.6 }, [0, 4, 0, 3]],
    [{ mask: maskOf((id) => id !== 1) }, [1, 0, 2, 3]],
    [{ topK: 1, mask: maskOf((id) => id === 0) }, [1, 0, 0, 0]],
    [{ presencePenalty: Math.LN2 }, [1, 2, 2, 3]],
    [{ frequencyPenalty: Math.LN2 }, [1, 1, 2, 3]],
    [{ logitBias: { 0: Math.LN2, 3: -Infinity } }, [2, 4, 2, 0]],
    [{ repetitionPenalty: 2 }, [1, 1.6, 2, 3]],
  ] as const)("%o, after token 1 twice, gives the odds %o", async ([given, odds]) => {
    const sampler = new TokenSampler({ ...PLAIN, ...given }, 4, given.mask);
    sampler.accept(1);
    sampler.accept(1);
    const counts = [0, 0, 0, 0];
    for (let i = 0; i < draws; i++) counts[await sampler.pickFromAll(logits.slice(), i)]++;
    const total = odds.reduce((a, b) => a + b);
    odds.forEach((share, token) => {
      expect(Math.abs(counts[token] / draws - share / total)).toBeLessThanOrEqual(share && 0.02);
    });
  });
});

test.for([{ topK: 20 }, { minP: 0.01 }])(
  "with %o a mask hears only of the likely",
  async (given) => {
    // The mask refuses token 0, which is always drawn first.
    const run = async (lead) => {
      let asked = 0;
      const mask = maskOf((id) => ++asked && id % 3 === 1);
      const sampler = new TokenSampler({ ...PLAIN, topP: 0.9, ...given }, 3000, mask);
      const logits = Float32Array.from({ length: 3000 }, (_, id) => (id ? -id / 20 : lead));
      const tokens = [];
      for (let at = 0; at < 50; at++) tokens.push(await sampler.pickFromAll(logits.slice(), at));
      expect(asked).toBeLessThan((50 * 3000) / 10);
      return tokens;
    };
    const [near, far] = [await run(8), await run(1000)];
    expect(near).toEqual(far);
    expect(new Set(near).size).toBeGreaterThan(10);
  },
);

test("the seed and the position alone decide a draw", async () => {
  const draw = (seed, positions) => {
    const sampler = new TokenSampler({ ...PLAIN, seed }, 1000);
    return Promise.all(positions.map((at) => sampler.pickFromAll(new Float32Array(1000), at)));
  };
  expect(await draw(7, [3, 2, 1])).toEqual((await draw(7, [1, 2, 3])).reverse());
  expect(await draw(7, [1, 2, 3])).not.toEqual(await draw(7 + 2 ** 32, [1, 2, 3]));
});

test("ties go to the lower id, NaN is never picked, and nothing but NaN is an error", async () => {
  const sampler = new TokenSampler({ ...PLAIN, temperature: 0 }, 4);
  expect(await sampler.pickFromAll(Float32Array.of(NaN, 1, 2, 2), 0)).toBe(2);
  const nothing = new Float32Array(4).fill(NaN);
  await expect(sampler.pickFromAll(nothing, 0)).rejects.toThrow(/no usable logit/);
});

describe("defaults", () => {
  const qwen = new Map([["general.architecture", "qwen4exp"]]);

  test("follow Qwen's card, with thinking on and off", () => {
    const thinking = { temperature: 1, topP: 0.95, topK: 20, minP: 0, presencePenalty: 0 };
    expect(resolveSampling({}, qwen, false)).toMatchObject(thinking);
    const direct = { temperature: 0.7, topP: 0.8, topK: 20, presencePenalty: 1.5 };
    expect(resolveSampling({}, qwen, true)).toMatchObject(direct);
    const greedy = { temperature: 0, presencePenalty: 0 };
    expect(resolveSampling({ temperature: 0 }, qwen, true)).toMatchObject(greedy);
  });

  test("come from the file, unless the request has its own", () => {
    const file = new Map([...qwen, ["general.sampling.temp", 0.25], ["general.sampling.top_k", 5]]);
    expect(resolveSampling({ topK: 0 }, file, false)).toMatchObject({ temperature: 0.25, topK: 0 });
  });
});
