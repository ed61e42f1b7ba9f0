import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { openGguf, writeGguf } from "@moraine/gguf";
import fc from "fast-check";
import { afterAll, describe, expect, test } from "vitest";
import { oracleTokens } from "../../../../tooling/src/index.ts";
import { Tokenizer } from "../../src/text/tokenizer.ts";
import { BYTE_CHARACTERS } from "../../src/text/vocabulary.ts";
import { testMetadata, TOKEN_NAMES } from "../support/vocabulary.ts";

const DEMO = join(import.meta.dirname, "../../demo/demo.gguf");
const PIECES = [
  ["a", "Zb", "'s", "'S", "'LL", "'re", "1", "2345", "½", "é", "e\u0301", "語", "🌋", "_", "!?"],
  [" ", "   ", "\t", "\n", "\r\n", "\u00a0", "\u0085", "\ufeff", "<|im_end|>", "<think>"],
].flat();
const texts = fc.array(fc.constantFrom(...PIECES), { maxLength: 12 }).map((all) => all.join(""));
const TEXTS = fc.sample(texts, { seed: 1, numRuns: 300 });

const load = async (overrides = {}) => (await Tokenizer.load(testMetadata(overrides)))!;

describe("against llama.cpp", async () => {
  const folder = await mkdtemp(join(tmpdir(), "moraine-tokenizer-"));
  const demo = await openGguf(DEMO);
  afterAll(() => Promise.all([demo.close(), rm(folder, { recursive: true })]));

  test("the demo model's vocabulary", async () => {
    const tokenizer = (await Tokenizer.load(demo.metadata))!;
    const all = [...TEXTS, "What is a volcano?", "The word nucleus means a part of the cell."];
    const ours = await Promise.all(all.map((text) => tokenizer.encode(text)));
    expect(ours).toEqual(await oracleTokens(DEMO, all));
  });

  // Any two bytes merge, so a word boundary in the wrong place changes the tokens.
  const bytes = [...new Set(Buffer.from(PIECES.slice(0, -2).join("")))];
  const characters = bytes.map((byte) => BYTE_CHARACTERS[byte]);
  const merges = characters.flatMap((a) => characters.map((b) => `${a} ${b}`));
  const size = (demo.metadata.get("tokenizer.ggml.tokens") as string[]).length;
  const names = [...TOKEN_NAMES, ...merges.map((merge) => merge.replace(" ", ""))];
  const tokens = Array.from({ length: size }, (_, id) => names[id] ?? `[PAD${id}]`);
  const types = testMetadata().get("tokenizer.ggml.token_type") as number[];

  test.for(["qwen35", "qwen2", "refact", "smollm", "llama-bpe", "gpt-2"])("%s", async (pre) => {
    const metadata = new Map(demo.storedMetadata)
      .set("tokenizer.ggml.pre", { kind: "string", value: pre })
      .set("tokenizer.ggml.tokens", { kind: "string", value: tokens })
      .set("tokenizer.ggml.merges", { kind: "string", value: merges })
      .set("tokenizer.ggml.token_type", {
        kind: "i32",
        value: tokens.map((_, id) => types[id] ?? 1),
      });
    const tensors = await Promise.all(
      [...demo.tensors.values()].map(async (tensor) => ({
        ...tensor,
        data: await demo.read(tensor),
      })),
    );
    const path = join(folder, `${pre}.gguf`);
    await writeGguf(path, { metadata, tensors });

    const tokenizer = (await Tokenizer.load(new Map([...metadata].map(([k, v]) => [k, v.value]))))!;
    const ours = await Promise.all(TEXTS.map((text) => tokenizer.encode(text)));
    expect(ours).toEqual(await oracleTokens(path, TEXTS));
  });
});

test("shielded text comes back whole, and never as a special token", async () => {
  const tokenizer = await load();
  const tricky = fc.constantFrom(...PIECES, "\uFDD0", "\uFDD1", "\uFDD2", "3c", "<|im_", "end|>");
  const property = fc.asyncProperty(fc.array(tricky), async (pieces) => {
    const text = pieces.join("");
    expect(await tokenizer.encodeShielded(tokenizer.shield(text))).toEqual([...Buffer.from(text)]);
  });
  await fc.assert(property, { seed: 2 });
});

test("BOS is added once, where the file asks for it", async () => {
  const tokenizer = await load({
    "tokenizer.ggml.add_bos_token": true,
    "tokenizer.ggml.bos_token_id": 256,
  });
  expect(await tokenizer.encode("a")).toEqual([256, 97]);
  expect(await tokenizer.encode("<|endoftext|>a")).toEqual([256, 97]);
});

test("the file's end-of-turn token is known", async () => {
  const { endOfTurn, names } = (await load()).vocabulary;
  expect([...endOfTurn].map((token) => names[token])).toEqual(["<|im_end|>"]);
});

test.for([
  [{ "tokenizer.ggml.pre": "tekken" }, /pre-tokenizer "tekken"/],
  [{ "tokenizer.ggml.model": "llama" }, /tokenizer "llama"/],
  [{ "tokenizer.ggml.merges": undefined }, /tokenizer.ggml.merges is missing/],
] as const)("%o is refused by name", async ([overrides, message]) => {
  await expect(load(overrides)).rejects.toThrow(message);
});

test("a long text lets the event loop turn, and can be aborted", async () => {
  const tokenizer = await load();
  const controller = new AbortController();
  setImmediate(() => controller.abort(new Error("enough")));
  await expect(tokenizer.encode("a".repeat(5e6), controller)).rejects.toThrow("enough");
});
