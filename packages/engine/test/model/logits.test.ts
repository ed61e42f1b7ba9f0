// llama.cpp judges the logits of whole models, within the tolerances of docs/architecture.md.

import { describe, expect, test } from "vitest";

import {
  ARCHITECTURES,
  distance,
  oracleLogits,
  PACKS,
  type Architecture,
  type Pack,
  type SyntheticOptions,
} from "../../../../tooling/src/index.ts";
import type { RuntimeOptions } from "../../src/options.ts";
import {
  DEVICES,
  hasCuda,
  isSimulated,
  logitsOf,
  randomTokens,
  rewritten,
  synthetic,
  type Keys,
  withRuntime,
} from "./support.ts";

const POSITIONS = 96; // six times the tiny attention budget

const SHAPES: Record<string, SyntheticOptions> = {
  "the tiny preset": {},
  "merged tensors in three shards": { merged: true, mergedExperts: true, shards: 3 },
  "three streams and odd counts": {
    shards: 2,
    dims: { embd: 192, hc: 3, hcRank: 64, heads: 6, experts: 11, expertsUsed: 3, vocab: 1100 },
  },
  "wide heads": {
    dims: { hc: 2, headDim: 128, kvHeads: 1, gdnDim: 64, gdnVHeads: 6, gdnConv: 3, indexRatio: 8 },
  },
};
const architectures = Object.keys(ARCHITECTURES).filter((name) => name !== "qwen4exp");
const MODELS = Object.entries<SyntheticOptions>({
  ...SHAPES,
  ...Object.fromEntries(
    architectures.map((name) => [name, { architecture: name as Architecture }]),
  ),
});

/** These change little of a model above, so fewer seeds will do. */
const VARIANTS = Object.entries<SyntheticOptions>({
  "fused q, k and v": { fusedQkv: true, architecture: "qwen35moe" },
  "the first files of qwen3next": { architecture: "qwen3next", ssmIn: true },
  "YaRN, past the original context": { yarn: 16, dims: { context: 64 } },
  "YaRN on whole heads": { architecture: "qwen3", yarn: 16, fusedQkv: true, dims: { context: 64 } },
});

const judged = new Map<string, Promise<Float32Array[]>>();

/** The distances of one batch and of token by token, each pooled over the seeds. */
async function compare(model: SyntheticOptions, options: RuntimeOptions, seeds: number) {
  const [expected, batched, stepped]: Float32Array[][] = [[], [], []];
  for (let seed = 0; seed < seeds; seed++) {
    const [path, tokens] = [await synthetic({ ...model, seed }), randomTokens(POSITIONS, seed)];
    if (!judged.has(path)) judged.set(path, oracleLogits(path, tokens));
    expected.push(...(await judged.get(path)!));
    await withRuntime(path, options, async (runtime) => {
      batched.push(...(await logitsOf(runtime, tokens, POSITIONS)));
      stepped.push(...(await logitsOf(runtime, tokens, 1)));
    });
  }
  return [distance(expected, batched), distance(expected, stepped)];
}

async function expectClose(model: SyntheticOptions, options: RuntimeOptions, seeds = 5) {
  for (const { medianRelative, meanKl } of await compare(model, options, seeds)) {
    expect(medianRelative).toBeLessThan(0.04);
    expect(meanKl).toBeLessThan(0.04);
  }
}

// Quantised, a random tied head leaves llama.cpp itself 0.08 from exact arithmetic: it cannot judge.
const TIED: (typeof MODELS)[number] = ["a tied head", { tiedOutput: true }];

test.for([...MODELS, ...VARIANTS, TIED])("F32 on the CPU is within 1e-4: %s", async ([, model]) => {
  for (const { maxAbs } of await compare(
    { ...model, types: "F32" },
    { device: "cpu", kv: "f32" },
    1,
  )) {
    expect(maxAbs).toBeLessThan(1e-4);
  }
});

test.for<Keys>([
  { "qwen3.rope.scaling.factor": 2.5 },
  { "qwen3.rope.scale_linear": 4, "qwen3.rope.scaling.attn_factor": 1.25 },
  { "qwen3.rope.scaling.type": "yarn", "qwen3.rope.scaling.factor": 8 },
])("RoPE with %o is within 1e-4 too", async (keys) => {
  const path = await rewritten(
    await synthetic({ architecture: "qwen3", types: "F32", seed: 0 }),
    keys,
  );
  const tokens = randomTokens(24);
  const actual = await withRuntime(path, { device: "cpu", kv: "f32" }, (runtime) =>
    logitsOf(runtime, tokens, tokens.length),
  );
  expect(distance(await oracleLogits(path, tokens), actual).maxAbs).toBeLessThan(1e-4);
});

describe.for(DEVICES)("quantised models on $device", ({ device, available }) => {
  const check = test.skipIf(!available);

  check.for(MODELS)("%s", ([, model]) => expectClose(model, { device }));
  check.for(VARIANTS)("%s", ([, model]) => expectClose(model, { device }, 2));

  // Rows of 256 let the experts take each pack's own types.
  check.for(Object.keys(PACKS) as Pack[])("the mix of %s", (pack) =>
    expectClose({ pack, dims: { expertFf: 256, experts: 8 } }, { device }),
  );

  check("with 8-bit keys and values", () => expectClose({}, { device, kv: "q8" }));

  check("with no near-ties, as every expert and block is chosen", async () => {
    const model = { dims: { experts: 8, expertsUsed: 8, indexBudget: 128 } };
    for (const { meanKl } of await compare(model, { device }, 5))
      expect(meanKl).toBeLessThan(0.002);
  });
});

describe.skipIf(!hasCuda)("on cuda", () => {
  test("an F32 model", () => expectClose({ types: "F32" }, { device: "cuda" }));

  const timeout = isSimulated ? 3_600_000 : 300_000;
  test("four layers at the real widths", { timeout }, () =>
    expectClose({ preset: "full", dims: { layers: 4, vocab: 4096 } }, { device: "cuda" }, 1),
  );

  test.for(["ud-iq1_s", "mxfp4_moe"] as const)("four layers of %s", { timeout }, (pack) =>
    expectClose(
      { preset: "full", pack, dims: { layers: 4, vocab: 4096, experts: 64 } },
      { device: "cuda" },
      1,
    ),
  );
});
