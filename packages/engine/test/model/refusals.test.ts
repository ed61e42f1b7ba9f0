// Sound GGUF files that are not a model which the engine can run: each is told why, and what to do.

import { join } from "node:path";
import { openGguf, writeGguf, type MetadataEntry } from "@moraine/gguf";
import { expect, test } from "vitest";
import { draftSidecarPath } from "../../../../tooling/src/index.ts";
import { loadModel } from "../../src/index.ts";
import { folder, synthetic } from "./support.ts";

type Changes = Record<string, string | number | boolean>;

const KINDS = { string: "string", number: "f32", boolean: "bool" } as const;

async function llamaWith(changes: Changes): Promise<string> {
  const source = await openGguf(await synthetic({ architecture: "llama" }));
  const metadata = new Map<string, MetadataEntry>(source.storedMetadata);
  for (const [key, value] of Object.entries(changes)) {
    metadata.set(key, { kind: KINDS[typeof value as keyof typeof KINDS], value });
  }
  const tensors = [...source.tensors.values()].map(async (tensor) => ({
    ...tensor,
    data: await source.read(tensor),
  }));
  const path = join(folder, "changed.gguf");
  await writeGguf(path, { metadata, tensors: await Promise.all(tensors) });
  await source.close();
  return path;
}

const load = (path: string, draft?: string) =>
  loadModel(path, { device: "cpu", threads: 1, draft });

async function expectRefusal(loading: Promise<unknown>, file: string, message: RegExp) {
  await expect(loading).rejects.toMatchObject({ name: "EngineError" });
  await expect(loading).rejects.toThrow(file);
  await expect(loading).rejects.toThrow(message);
}

test.for<[Changes, RegExp]>([
  [{ "general.architecture": "gemma3" }, /"gemma3" is not supported; use one of qwen4exp/],
  [{ "general.type": "mmproj" }, /an image projector, not a model; name the model/],
  [{ "general.type": "adapter" }, /a LoRA adapter/],
  [{ "llama.embedding_length": 1.5 }, /embedding_length cannot be 1.5; download it again/],
  [{ "llama.attention.causal": false }, /looks ahead is not supported; use another model/],
  [{ "llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 4 }, /\(yarn, by 4\)/],
  [{ "llama.rope.scaling.factor": 2 }, /RoPE scaling \(linear, by 2\)/],
  [{ "llama.rope.scale_linear": 8 }, /RoPE scaling \(linear, by 8\)/],
  [{ "llama.rope.scaling.attn_factor": 2 }, /attn_factor is not supported/],
  [{ "tokenizer.ggml.pre": "tekken" }, /"tekken" is not supported; use a model with one of/],
])("%o", async ([changes, message]) => {
  const path = await llamaWith(changes);
  await expectRefusal(load(path), path, message);
});

test.for<Changes>([
  { "llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 1 },
  { "llama.rope.scaling.type": "none", "llama.rope.scaling.factor": 4 },
  { "llama.some_later_key": 3 },
])("%o changes nothing, and loads", async (changes) => {
  await using engine = await load(await llamaWith(changes));
  expect(engine.vocabularySize).toBe(512);
});

test.for(["sidecar", "shared-sidecar"] as const)("a %s is not a model", async (draft) => {
  const sidecar = draftSidecarPath(await synthetic({ draft }));
  await expectRefusal(load(sidecar), sidecar, /only a draft block; give it to --draft/);
});

test("a draft file must have a draft block, and one made for the model", async () => {
  const model = await synthetic();
  await expectRefusal(load(model, model), model, /no draft block.*mtp-/);
  const narrow = draftSidecarPath(await synthetic({ draft: "sidecar", dims: { embd: 128 } }));
  await expectRefusal(load(model, narrow), narrow, /embedding_length is another model's/);
});
