// Logprobs on each device. With a large vocabulary they come from candidates and a normaliser.

import { describe, expect, onTestFinished, test, vi } from "vitest";
import { loadModel } from "../../src/index.ts";
import { Windows } from "../../src/runtime/windows.ts";
import { DEVICES, synthetic } from "./support.ts";

describe.for(DEVICES)("on $device", ({ device, available }) => {
  test.skipIf(!available)(
    "logprobs are the softmax of logits that stay where they are",
    async () => {
      const path = await synthetic({ architecture: "qwen3", dims: { vocab: 20_000 } });
      await using engine = await loadModel(path, { device, context: 64, threads: 1 });
      // One token, so that every position goes through a window, here and below.
      const prompt = [5];
      const request = { prompt, seed: 5, topK: 20, maxTokens: 4, ignoreEos: true };
      const plain = await (await engine.complete(request)).reply();

      const copies = vi.spyOn(Windows.prototype, "logits");
      onTestFinished(() => copies.mockRestore());
      const { tokens, logprobs } = await (
        await engine.complete({ ...request, logprobs: 3 })
      ).reply();
      expect(tokens).toEqual(plain.tokens);
      if (device === "cuda") expect(copies).not.toHaveBeenCalled();

      const rows = [];
      for await (const row of engine.logits([...prompt, ...tokens.slice(0, -1)], { batch: 1 })) {
        rows.push(row);
      }
      expect(logprobs).toHaveLength(4);
      logprobs.forEach((entry, i) => {
        const logits = rows[prompt.length - 1 + i];
        const normaliser = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0));
        for (const { token, logprob } of [entry, ...entry.top]) {
          expect(logprob).toBeCloseTo(logits[token] - normaliser, 4);
        }
      });
    },
  );
});
