// Published models at their real sizes are planned for a card, from their headers alone.

import { describe, expect, test } from "vitest";

import { distance } from "../../../../tooling/src/index.ts";
import { planForCard } from "./card.ts";
import { hasCuda, logitsOf, randomTokens, synthetic, withRuntime } from "./support.ts";

test.for(["ud-iq1_s", "ud-iq4_xs", "ud-q4_k_xl", "mxfp4_moe"] as const)("%s is planned", (pack) => {
  const { slots } = planForCard({ pack, dims: { pleRows: 20_000_000 } });
  expect(slots).toBeGreaterThan(1000);
  expect(slots).toBeLessThan(48 * 512);
});

const qwen3 = (embd: number, heads: number, denseFf: number, types: "BF16" | "Q8_0") =>
  ({
    architecture: "qwen3",
    types,
    dims: { layers: 2, embd, heads, kvHeads: 8, headDim: 128, denseFf },
  }) as const;

const LONG_ROWS = Object.entries({
  "Qwen3-8B in BF16": qwen3(4096, 32, 12_288, "BF16"),
  "Qwen3-32B in Q8_0": qwen3(5120, 64, 25_600, "Q8_0"),
  "Qwen3-32B in BF16": qwen3(5120, 64, 25_600, "BF16"),
});

test.for(LONG_ROWS)("the long rows of %s fit", ([, model]) => {
  expect(planForCard(model).device).toBe("cuda");
});

test("--kv f32 is refused for a card, which would read it as F16", () => {
  const model = LONG_ROWS[0][1];
  expect(() => planForCard(model, { kv: "f32" })).toThrow(/--kv f32 is not .*use --kv f16/);
});

describe.skipIf(!hasCuda)("on cuda, long rows give the CPU's logits", () => {
  // A long hidden layer is added to the residual, and a long residual is projected.
  test.for([
    ["BF16", { denseFf: 25_608 }, 1e-3],
    ["Q8_0", { denseFf: 45_600 }, 0.01],
    ["F32", { embd: 12_040 }, 1e-3],
  ] as const)("in %s, with %o", async ([types, long, tolerance]) => {
    const dims = { layers: 1, embd: 32, denseFf: 32, heads: 1, kvHeads: 1, vocab: 296, ...long };
    const path = await synthetic({ architecture: "qwen3", types, dims });
    const logits = (device: "cpu" | "cuda", batch: number) =>
      withRuntime(path, { device }, (runtime) =>
        logitsOf(
          runtime,
          randomTokens(3).map((token) => token % 296),
          batch,
        ),
      );
    const [expected, alone, together] = [
      await logits("cpu", 3),
      await logits("cuda", 1),
      await logits("cuda", 3),
    ];
    expect(distance(expected, alone).medianRelative).toBeLessThan(tolerance);
    expect(together).toEqual(alone);
  });
});
