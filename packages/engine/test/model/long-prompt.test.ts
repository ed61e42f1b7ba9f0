// A prompt of several real chunks, which only a real GPU reads in a test's time.

import { describe, expect, test, vi } from "vitest";

import { distance } from "../../../../tooling/src/index.ts";
import type { RuntimeOptions } from "../../src/options.ts";
import { Prefill } from "../../src/runtime/prefill.ts";
import { hasCuda, isSimulated, randomTokens, reply, synthetic, withRuntime } from "./support.ts";

describe.skipIf(!hasCuda || isSimulated)("on cuda, a long prompt", { timeout: 300_000 }, () => {
  const context = 16_384;

  // Every expert and every position is chosen, so no near-tie excuses a row.
  test.for(["qwen4exp", "qwen35moe", "qwen3moe"] as const)(
    "of %s leaves the CPU's logits in every later row",
    async (architecture) => {
      const dims = { experts: 4, expertsUsed: 4, indexBudget: context, context };
      const path = await synthetic({ architecture, dims });
      const tokens = randomTokens(9000);
      const lastRows = (device: "cpu" | "cuda") =>
        withRuntime(path, { device, context, threads: 8 }, async ({ sequence }) => {
          await sequence.read(tokens.slice(0, -40));
          const rows = [];
          for await (const row of sequence.logits(tokens.slice(-40, -20), 20)) rows.push(row);
          for await (const row of sequence.logits(tokens.slice(-20), 5)) rows.push(row);
          return rows;
        });
      const [expected, actual] = [await lastRows("cpu"), await lastRows("cuda")];
      const errors = expected.map((row, i) => distance([row], [actual[i]]).medianRelative);
      expect(Math.max(...errors)).toBeLessThan(0.04);
    },
  );

  test("at the real widths gives the same tokens at any budget of VRAM and RAM", async () => {
    const dims = { layers: 8, vocab: 4096, experts: 256, pleRows: 1000 };
    const path = await synthetic({ preset: "full", dims });
    const passes = vi.spyOn(Prefill.prototype, "firstPass");
    const answer = (options: RuntimeOptions) =>
      withRuntime(path, { device: "cuda", context, threads: 4, ...options }, async (runtime) => {
        const tokens = await reply(runtime, randomTokens(7000), 40);
        return { tokens, mode: runtime.plan.expertMode };
      });
    const { tokens } = await answer({});
    expect(await answer({ vramGib: 3 })).toEqual({ tokens, mode: "mirror" });
    expect(await answer({ vramGib: 2, residentExperts: true })).toEqual({
      tokens,
      mode: "resident",
    });
    expect(await answer({ vramGib: 2.5, ramGib: 3 })).toEqual({ tokens, mode: "budget" });
    const counts = passes.mock.results.map(({ value: chunks }) => chunks.length);
    expect(Math.max(...counts), "some pass went layer by layer").toBeGreaterThan(1);
  });
});
