// Files that hold the same model in another way give the same logits.

import { openGguf } from "@moraine/gguf";
import { describe, expect, test } from "vitest";

import type { SyntheticOptions } from "../../../../tooling/src/index.ts";
import { describeModel } from "../../src/model/describe.ts";
import { DEVICES, logitsOf, randomTokens, rewritten, synthetic, withRuntime } from "./support.ts";

describe.for(DEVICES)("on $device", ({ device, available }) => {
  const logits = (path: string) =>
    withRuntime(path, { device }, (runtime) => logitsOf(runtime, randomTokens(12), 4));

  test.skipIf(!available).for<[SyntheticOptions["architecture"], SyntheticOptions]>([
    ["qwen35moe", { ollama: true }],
    ["qwen35", { ollama: true }],
    ["qwen3next", { ollama: true }],
    ["qwen4exp", { fusedQkv: true }],
    ["llama", { fusedQkv: true }],
  ])("%s with %o equals the plain file", async ([architecture, layout]) => {
    const plain = await logits(await synthetic({ architecture }));
    expect(await logits(await synthetic({ architecture, ...layout }))).toEqual(plain);
  });
});

async function described(path: string, context?: number) {
  const file = await openGguf(path);
  await file.close();
  return describeModel(file, { context });
}

test("Ollama's list of key heads says which layers are recurrent", async () => {
  const path = await synthetic({ architecture: "qwen35", ollama: true, dims: { interval: 2 } });
  const { blueprint } = await described(
    await rewritten(path, { "qwen35.full_attention_interval": 4 }),
  );
  expect(blueprint.keyBytes()).toBe((await described(path)).blueprint.keyBytes());
  const usual = await described(await synthetic({ architecture: "qwen35" }));
  expect(blueprint.keyBytes()).toBe(2 * usual.blueprint.keyBytes());
});

test("YaRN's context is open to use, also where a file states only the original", async () => {
  const stretched = await synthetic({ architecture: "qwen3", yarn: 4, dims: { context: 100 } });
  const path = await rewritten(stretched, { "qwen3.context_length": 100 });
  expect((await described(path, 400)).blueprint.contextLength).toBe(400);
  await expect(described(path, 401)).rejects.toThrow("more than the 400 tokens");
});
