// Sound GGUF files that are not a model which the engine can run: each is told why, and what to do.

import { rowBytes } from "@moraine/gguf";
import { expect, test } from "vitest";
import { draftSidecarPath } from "../../../../tooling/src/index.ts";
import { loadModel } from "../../src/index.ts";
import { rewritten, synthetic, type Keys } from "./support.ts";

const llamaWith = async (keys: Keys) => rewritten(await synthetic({ architecture: "llama" }), keys);

const load = (path: string, draft?: string) =>
  loadModel(path, { device: "cpu", threads: 1, draft });

async function expectRefusal(loading: Promise<unknown>, file: string, message: RegExp) {
  await expect(loading).rejects.toMatchObject({ name: "EngineError" });
  await expect(loading).rejects.toThrow(file);
  await expect(loading).rejects.toThrow(message);
  await expect(loading).rejects.not.toThrow(/download/i);
}

test.for<[Keys, RegExp]>([
  [{ "general.architecture": "gemma3" }, /"gemma3" is not supported; use one of qwen4exp/],
  [{ "general.type": "mmproj" }, /an image projector, not a model; name the model/],
  [{ "general.type": "adapter" }, /a LoRA adapter/],
  [{ "llama.embedding_length": 1.5 }, /embedding_length cannot be 1.5; use another conversion/],
  [{ "llama.attention.causal": false }, /looks ahead is not supported; use another model/],
  [{ "llama.rope.scaling.type": "longrope" }, /RoPE scaling of the type 'longrope' is not/],
  [{ "llama.rope.scaling.factor": -2 }, /factor cannot be -2/],
  [{ "llama.rope.scaling.yarn_beta_fast": 16 }, /key llama.rope.scaling.yarn_beta_fast \(16\)/],
  [{ "llama.attention.sliding_window": 512 }, /sliding_window \(512\).*--context 512 or less/],
  [{ "llama.final_logit_softcapping": 30 }, /final_logit_softcapping \(30\) is not supported/],
  [{ "llama.expert_gating_func": 2 }, /expert_gating_func/],
  [{ "llama.some_later_key": 3 }, /key llama.some_later_key \(3\) is not supported/],
  [{ "llama.hyper_connection.count": 4 }, /hyper_connection.count/],
  [{ "prism.hadamard.version": 1 }, /Hadamard rotation/],
  [{ "tokenizer.ggml.tokens": 1 }, /not a list of strings/],
  [{ "tokenizer.ggml.pre": "tekken" }, /"tekken" is not supported; use a model with one of/],
])("%o", async ([changes, message]) => {
  const path = await llamaWith(changes);
  await expectRefusal(load(path), path, message);
});

test.for<Keys>([
  { "llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 1 },
  { "llama.rope.scaling.type": "none", "llama.rope.scaling.factor": 4 },
  { "llama.attention.sliding_window": 4096, "llama.expert_weights_scale": 1 },
  { "llama.vocab_size": 512, "llama.expert_count": 0, "llama.vision.block_count": 27 },
  { "general.some_later_key": 3, "qwen3.some_later_key": 3 },
])("%o changes nothing, and loads", async (changes) => {
  await using engine = await load(await llamaWith(changes));
  expect(engine.vocabularySize).toBe(512);
});

test.for([
  [{ name: "blk.1.ffn_up.gone" }, /has no tensor blk.1.ffn_up; use another conversion/],
  [{ shape: [512, 128] }, /is 512 × 128, where 256 × 256 is needed/],
  [
    { type: "NVFP4", data: new Uint8Array(rowBytes("NVFP4", 256 * 256)) },
    /format NVFP4 \(of blk.1.ffn_up.weight\) is not supported; use another quantisation/,
  ],
] as const)("a tensor that is not as needed: %#", async ([changes, message]) => {
  const path = await rewritten(await synthetic({ architecture: "llama" }), {}, (tensor) =>
    tensor.name === "blk.1.ffn_up.weight" ? { ...tensor, ...changes } : tensor,
  );
  await expectRefusal(load(path), path, message);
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
