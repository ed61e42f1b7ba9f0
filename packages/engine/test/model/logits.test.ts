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
  asLong,
  DEVICES,
  hasCuda,
  isSimulated,
  logitsOf,
  randomTokens,
  synthetic,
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

test.for([...MODELS, TIED])("F32 on the CPU is within 1e-4: %s", async ([, model]) => {
  for (const { maxAbs } of await compare(
    { ...model, types: "F32" },
    { device: "cpu", kv: "f32" },
    1,
  )) {
    expect(maxAbs).toBeLessThan(1e-4);
  }
});

describe.for(DEVICES)("quantised models on $device", ({ device, available }) => {
  const check = test.skipIf(!available);

  check.for(MODELS)("%s", ([, model]) => expectClose(model, { device }));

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
  test("an F32 model", () => expectClose({ types: "F32" }, { device: "cuda", kv: "f32" }));

  test("the arithmetic of long prompts", () => asLong(() => expectClose({}, { device: "cuda" })));

  test("four layers at the real widths", { timeout: isSimulated ? 3_600_000 : 300_000 }, () =>
    expectClose({ preset: "full", dims: { layers: 4, vocab: 4096 } }, { device: "cuda" }, 1),
  );
});
