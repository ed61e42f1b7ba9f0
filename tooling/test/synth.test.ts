import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdtemp, readdir, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { convertToQ8, dequantize, openGguf, TENSOR_TYPES } from "@moraine/gguf";
import { afterAll, describe, expect, test } from "vitest";
import {
  ARCHITECTURES,
  distance,
  draftSidecarPath,
  oracleLogits,
  oracleTokens,
  PACKS,
  writeSyntheticModel,
} from "../src/index.ts";
import { planFiles } from "../src/synth/files.ts";
import { resolveSpec } from "../src/synth/spec.ts";

const folder = await mkdtemp(join(tmpdir(), "moraine-synth-"));
afterAll(() => rm(folder, { recursive: true }));

let models = 0;
const write = (options) => writeSyntheticModel(join(folder, `m${models++}.gguf`), options);

const TOKENS = Array.from({ length: 24 }, (_, i) => (i * 37 + 5) % 480);

const rms = (values) => Math.sqrt(values.reduce((sum, x) => sum + x * x, 0) / values.length);

async function weightsOf(path, name) {
  const model = await openGguf(path);
  const weights = dequantize(model.tensors.get(name).type, await model.read(name));
  await model.close();
  return weights;
}

describe("llama.cpp", () => {
  test.for([
    ...Object.keys(ARCHITECTURES).map((architecture) => ({ architecture })),
    ...Object.keys(PACKS).map((pack) => ({ pack })),
    { architecture: "qwen3", tiedOutput: true },
    { architecture: "qwen35moe", draft: "inline" },
  ])("gets logits of a sane size from %j", async (options) => {
    const rows = await oracleLogits(await write(options), TOKENS.slice(0, 4));
    expect(rows).toHaveLength(4);
    for (const row of rows) {
      expect(rms(row)).toBeGreaterThan(1.5);
      expect(rms(row)).toBeLessThan(3.5);
    }
  });

  test("sees the same model however it is merged and sharded", async () => {
    const expected = await oracleLogits(await write({ types: "F32" }), TOKENS);
    const options = { types: "F32", merged: true, mergedExperts: true, shards: 3, draft: "inline" };
    const actual = await oracleLogits(await write(options), TOKENS, { batch: 5 });
    expect(distance(expected, actual).maxAbs).toBeLessThan(1e-4);
  });

  test("loads a converted file, which stays close to its source", async () => {
    const source = await write({ shards: 2, dims: { expertsUsed: 16, indexBudget: 64 } });
    const converted = join(folder, "converted.gguf");
    await convertToQ8(source, converted, /hc_.*(down|up)/);
    const expected = await oracleLogits(source, TOKENS, { kv: "f16" });
    const { meanKl } = distance(expected, await oracleLogits(converted, TOKENS, { kv: "f16" }));
    expect(meanKl).toBeGreaterThan(0);
    expect(meanKl).toBeLessThan(0.002);
  });

  test("reads the vocabulary's merges and special tokens", async () => {
    expect(await oracleTokens(await write({}), ["<|im_start|>ab c"])).toEqual([[481, 283, 258]]);
  });

  test("is not asked about a token outside the vocabulary", async () => {
    await expect(oracleLogits(await write({}), [512])).rejects.toThrow("not in 0 to 511");
  });
});

describe("weights", () => {
  test("depend on the seed, and not on the number of threads", async () => {
    const alone = await readFile(await write({ seed: 3 }));
    expect(alone.equals(await readFile(await write({ seed: 3, workers: 2 })))).toBe(true);
    expect(alone.equals(await readFile(await write({ seed: 4 })))).toBe(false);
  });

  test("keep a unit variance and no bias, in every type", async () => {
    const dims = { layers: TENSOR_TYPES.length, heads: 2, denseFf: 256 };
    const path = await write({ architecture: "llama", dims, types: { dense: TENSOR_TYPES } });
    for (const [layer, type] of TENSOR_TYPES.entries()) {
      const weights = (await weightsOf(path, `blk.${layer}.ffn_up.weight`)).map((x) => 16 * x);
      expect(rms(weights), type).toBeCloseTo(1, 1);
      expect(weights.reduce((a, b) => a + b) / weights.length, type).toBeCloseTo(0, 1);
    }
  });

  test("of a draft block are the same inline and in a sidecar", async () => {
    const name = "blk.4.nextn.eh_proj.weight";
    const inline = await weightsOf(await write({ draft: "inline" }), name);
    const sidecar = await weightsOf(draftSidecarPath(await write({ draft: "sidecar" })), name);
    expect(distance([inline], [sidecar]).maxAbs).toBe(0);
  });
});

describe("the full-size model", () => {
  const filesOf = (pack) =>
    planFiles("m.gguf", resolveSpec({ preset: "full", pack, dims: { pleRows: 20_000_000 } }));

  function gigabytes(pack, pattern) {
    const sizes = filesOf(pack).flatMap(({ tensors, layout }) =>
      layout.extents.filter((_, index) => pattern.test(tensors[index].name)),
    );
    return sizes.reduce((sum, { bytes }) => sum + bytes, 0) / 1e9;
  }

  test.for([
    ["gsq-q2_0", 33.97, 66.41],
    ["gsq-iq3_xxs", 42.91, 75.83],
    ["ud-q4_k_xl", 77.02, 111.32],
  ])("has the published sizes of %s", ([pack, experts, all]) => {
    expect(gigabytes(pack, /_exps/)).toBeCloseTo(experts, 2);
    expect(gigabytes(pack, /./)).toBeCloseTo(all, 1);
  });

  // The start of the SHA-256 of each published pack's sorted lines of name, shape and type.
  test.for([
    ["ud-iq1_s", "32e07f51f72cb875"],
    ["ud-iq4_xs", "a509c9b9b9f78e21"],
    ["ud-q4_k_xl", "9c2948a2594ac608"],
  ])("has exactly the tensors of %s", ([pack, digest]) => {
    const tensors = filesOf(pack).flatMap((file) => file.tensors);
    const lines = tensors.map(({ name, shape, type }) => `${name} ${shape.join()} ${type}`);
    const hash = createHash("sha256").update(lines.toSorted().join("\n"));
    expect(hash.digest("hex").slice(0, 16)).toBe(digest);
  });
});

test.for([
  [{ dims: { width: 3 } }, 'Unknown dimension "width"'],
  [{ dims: { heads: 3 } }, "kvHeads must divide heads"],
  [{ types: "Q9" }, "Q9 is unsupported"],
  [{ architecture: "llama", draft: "inline" }, "llama has no draft block"],
])("%j is refused before any file is made", async ([options, message]) => {
  const before = await readdir(folder);
  await expect(write(options)).rejects.toThrow(message);
  expect(await readdir(folder)).toEqual(before);
});

test("the command line writes what the function does", async () => {
  const cli = fileURLToPath(new URL("../src/synth/cli.ts", import.meta.url));
  const out = join(folder, "cli.gguf");
  const flags = "--f32 --expert-type q4_k --set vocab=600 --seed 2 --workers 2".split(" ");
  const node = ["--import=tsx", "--conditions=@moraine/source"];
  await promisify(execFile)(process.execPath, [...node, cli, "tiny", out, ...flags]);

  const types = { dense: "F32", small: "F32", pleTable: "F32", pleConv: "F32", experts: "Q4_K" };
  const expected = await write({ types, dims: { vocab: 600 }, seed: 2 });
  expect((await readFile(out)).equals(await readFile(expected))).toBe(true);
});
