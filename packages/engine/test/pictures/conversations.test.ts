// Pictures as a user of the library meets them.

import { copyFile, mkdir, mkdtemp } from "node:fs/promises";
import { dirname, join } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { loadModel, planModel } from "../../src/index.ts";
import { PictureRows } from "../../src/runtime/picture-rows.ts";
import { folder, image, projector, rewritten, synthetic } from "../model/support.ts";

const SMALL = { device: "cpu", threads: 1, context: 1024 } as const;
const load = async (options = {}) =>
  loadModel(await synthetic(), {
    ...SMALL,
    mmproj: await projector(),
    imageMaxTokens: 64,
    ...options,
  });
const asking = (...parts) => [
  { role: "user", content: [...parts, { type: "text", text: "what is it" }] },
];
const ask = async (engine, messages) =>
  (await engine.chat({ messages, maxTokens: 4, seed: 1, logprobs: 2, ignoreEos: true })).reply();
const [wide, other, tall] = await Promise.all([
  image(256, 128),
  image(256, 128, 1),
  image(128, 256),
]);

afterEach(() => void vi.restoreAllMocks());

test("its tokens are counted, and it stands where it was put", async () => {
  await using engine = await load();
  const messages = asking({ type: "text", text: "a <|image_pad|> \uFDD30\uFDD3" }, wide);
  expect(await engine.render({ messages })).toContain(
    "\uFDD3<|vision_start|><|image_pad|><|vision_end|>what",
  );
  const count = (some) => engine.countTokens({ messages: some });
  expect((await count(asking(wide))) - (await count(asking()))).toBe(32 + 2);
  expect((await ask(engine, messages)).usage.promptTokens).toBe(await count(messages));
});

test("two of one size give different logits, and share no saved state", async () => {
  await using engine = await load();
  const [first, second] = [await ask(engine, asking(wide)), await ask(engine, asking(other))];
  expect(second.logprobs).not.toEqual(first.logprobs);
  expect(second.usage.cachedTokens).toBeLessThan(8);
  await using fresh = await load();
  expect((await ask(fresh, asking(other))).logprobs).toEqual(second.logprobs);
});

test("a follow-up reuses everything, after a restart too, and nothing is encoded twice", async () => {
  const encode = vi.spyOn(PictureRows.prototype, "encode");
  const promptCacheDir = join(folder, "saved");
  const engine = await load({ promptCacheDir });
  const first = await ask(engine, asking(wide));
  await ask(engine, asking({ type: "text", text: "again" }, wide));
  await engine.dispose();
  await using next = await load({ promptCacheDir });
  const { usage } = await ask(next, [...asking(wide), first, ...asking()]);
  expect(usage.cachedTokens).toBeGreaterThan(first.usage.promptTokens - 12);
  expect(encode).toHaveBeenCalledTimes(1);
});

test("more pictures than stay in RAM are read in several passes, with the same result", async () => {
  const images = await Promise.all([0, 1, 2, 3, 4, 0].map((seed) => image(256, 128, seed)));
  await using few = await load();
  await using many = await load({ imageMaxTokens: 512 });
  const messages = asking(...images);
  expect((await ask(few, messages)).logprobs).toEqual((await ask(many, messages)).logprobs);
});

test("tool results keep their pictures when they are put in order", async () => {
  await using engine = await load();
  const toolCalls = ["a", "b"].map((id) => ({ id, name: "look", arguments: "{}" }));
  const results = [wide, tall].map((part, i) => ({
    role: "tool",
    toolCallId: "ab"[i],
    content: [part],
  }));
  const start = [...asking(), { role: "assistant", content: "", toolCalls }];
  const inOrder = await ask(engine, [...start, ...results]);
  expect((await ask(engine, [...start, ...results.toReversed()])).logprobs).toEqual(
    inOrder.logprobs,
  );
});

test("what cannot be read is refused before the model is touched", async () => {
  await using engine = await load({ context: 64 });
  const chat = (messages) => engine.chat({ messages });
  const cut = { type: "image", data: (await image(64, 64)).data.subarray(0, 999) };
  await expect(chat(asking(await image(64, 64), cut))).rejects.toThrow(/image 2 .* damaged/);
  await expect(chat(asking(wide, other))).rejects.toMatchObject({ code: "context-exceeded" });
  await expect(chat([{ role: "system", content: [wide] }])).rejects.toThrow(/only users and tools/);
  await expect(engine.complete({ prompt: [1, -5] })).rejects.toThrow(/token -5/);
});

test("without a projector it is a placeholder, and the log says so once", async () => {
  const log = vi.fn();
  await using engine = await loadModel(await synthetic(), { ...SMALL, log });
  const messages = asking(wide, { type: "image", data: "https://example.com/a.png" });
  await ask(engine, messages);
  expect(await engine.render({ messages })).toMatch(/(\[image omitted.*\]\n){2}what/);
  expect(log.mock.calls).toEqual([[expect.stringContaining("--mmproj")]]);
});

describe("the projector", () => {
  async function planIn(files: Record<string, string>, options = {}) {
    const root = join(await mkdtemp(join(folder, "beside-")), "repository");
    for (const [name, source] of Object.entries(files)) {
      await mkdir(dirname(join(root, name)), { recursive: true });
      await copyFile(source, join(root, name));
    }
    return planModel(join(root, Object.keys(files)[0]), { device: "cpu", ...options });
  }
  const named = async (name) => rewritten(await synthetic(), { "general.name": name });

  test("is found beside the model or a level up, unless it is off", async () => {
    const own = await projector({ name: "Qwen 9" });
    const files = {
      "Q4/m.gguf": await named("Qwen-9"),
      "mmproj-F16.gguf": own,
      "mmproj-BF16.gguf": own,
    };
    const { imageMaxTokens, notes } = await planIn(files);
    expect([imageMaxTokens, notes]).toEqual([1024, [expect.stringMatching(/mmproj-BF16/)]]);
    expect((await planIn(files, { mmproj: "off" })).imageMaxTokens).toBe(0);
  });

  test.for([
    [() => projector({ name: "Qwen 8" }), /names another model/],
    [() => projector({ tokenWidth: 64 }), /width 64, not 256/],
    [async () => import.meta.filename, /GGUF/],
  ])("of another model is left alone: %#", async ([make, note]) => {
    const plan = await planIn({ "m.gguf": await named("Qwen-9"), "mmproj.gguf": await make() });
    expect([plan.imageMaxTokens, plan.notes]).toEqual([0, [expect.stringMatching(note)]]);
  });

  test("that was asked for and does not fit is an error", async () => {
    const plan = async (mmproj, model = {}) =>
      planModel(await synthetic(model), { device: "cpu", mmproj });
    const own = await projector();
    const shorter = await rewritten(own, { "clip.vision.block_count": { kind: "u32", value: 1 } });
    await expect(plan(shorter)).rejects.toThrow(/the tensor v.blk.1.* is not supported/);
    await expect(plan(await synthetic())).rejects.toThrow(/not an image projector/);
    await expect(plan(await rewritten(own, { "clip.projector_type": "gemma3" }))).rejects.toThrow(
      /gemma3/,
    );
    await expect(plan(own, { architecture: "qwen3" })).rejects.toThrow(
      /reading pictures with this model/,
    );
  });

  test("takes no slot of a card, and pictures shrink where its VRAM is short", async () => {
    const plan = async (options) =>
      planModel(await synthetic(), { context: 1024, parallel: 1, ...options });
    const mmproj = await projector();
    const blind = await plan({ vramGib: 8 });
    const total = blind.vram.reduce(
      (sum, { name, bytes }) => sum + (name === "prefill scratch" ? 0 : bytes),
      0,
    );
    const vramGib = total / 2 ** 30 + 0.03;
    const seeing = await plan({ vramGib, mmproj });
    expect(seeing.slots).toBe(blind.slots);
    expect(seeing.notes).toContain(
      `Pictures shrink to ${seeing.imageMaxTokens} tokens, since VRAM is short.`,
    );
    await expect(plan({ vramGib, mmproj, imageMaxTokens: 4096 })).rejects.toThrow(
      /lower --image-max-tokens/,
    );
  });
});
