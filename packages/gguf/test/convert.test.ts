import { link, readdir, readFile, symlink } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { convertToQ8, dequantize, quantizeQ8_0, writeGguf } from "../src/index.ts";
import { floats, NAME, opened, scratch, writeShards } from "./support.ts";

const METADATA = {
  ...NAME,
  "general.alignment": { kind: "u32", value: 64 },
  layers: { kind: "i16", value: [1, -2] },
  multiplier: { kind: "u64", value: 2n ** 60n + 1n },
};

const TENSORS = [
  floats("hc_down", [64, 2]),
  floats("hc_norm", [64]),
  floats("hc_conv", [4, 8]),
  floats("other", [32, 2]),
];

async function setUp(tensors = TENSORS) {
  const folder = scratch();
  const [input, output] = [join(folder, "in.gguf"), join(folder, "out.gguf")];
  await writeGguf(input, { metadata: METADATA, tensors });
  return { folder, input, output };
}

test("rewrites the matching matrices and keeps everything else", async () => {
  const { input, output } = await setUp();
  expect(await convertToQ8(input, output, /^hc_/g)).toEqual({
    converted: ["hc_down"],
    skipped: [
      { name: "hc_norm", reason: "it is a vector, not a matrix" },
      { name: "hc_conv", reason: "its rows of 4 are not a multiple of 32" },
    ],
  });
  const model = await opened(output);
  expect(Object.fromEntries(model.storedMetadata)).toEqual(METADATA);
  expect(model.tensors.get("hc_down")).toMatchObject({ type: "Q8_0", shape: [64, 2] });
  expect(await model.read("hc_down")).toEqual(quantizeQ8_0(dequantize("F32", TENSORS[0].data)));
  for (const { name, data } of TENSORS.slice(1)) expect(await model.read(name)).toEqual(data);
});

test("streams a large tensor in pieces, with progress", async () => {
  const large = floats("large", [96, 12_000]);
  const { input, output } = await setUp([large]);
  const shares = [];
  await convertToQ8(input, output, "", {
    onProgress: ({ done, total }) => shares.push(done / total),
  });
  expect(shares).toEqual([expect.closeTo(0.91), 1]);
  const expected = quantizeQ8_0(dequantize("F32", large.data));
  expect(Buffer.compare(await (await opened(output)).read("large"), expected)).toBe(0);
});

test("changes nothing the second time", async () => {
  const { folder, input, output } = await setUp();
  await convertToQ8(input, output, "down");
  await convertToQ8(output, join(folder, "again.gguf"), "down");
  expect(await readFile(join(folder, "again.gguf"))).toEqual(await readFile(output));
});

test("joins shards, and will not write over any of them", async () => {
  const folder = scratch();
  const shards = await writeShards(folder, [TENSORS.slice(0, 1), TENSORS.slice(1)]);
  await expect(convertToQ8(shards[0], shards[1], "down")).rejects.toThrow("the same file");
  await convertToQ8(shards[1], join(folder, "out.gguf"), "down");
  const model = await opened(join(folder, "out.gguf"));
  expect([...model.metadata.keys()]).toEqual(Object.keys(NAME));
  expect(model.tensors.size).toBe(TENSORS.length);
});

test.for([symlink, link])("will not write over its input through a link (%#)", async (makeLink) => {
  const { input, output } = await setUp();
  await makeLink(input, output);
  await expect(convertToQ8(output, input, "down")).rejects.toThrow("the same file");
  await expect(convertToQ8(input, output, "down")).rejects.toThrow("the same file");
});

test.for([
  ["(", "Invalid regular expression"],
  ["absent", "matches /absent/"],
  ["norm", "For hc_norm, it is a vector"],
  ["nan", "NaN or too large"],
  ["huge", "NaN or too large"],
])("the pattern %s fails and leaves nothing behind", async ([pattern, message]) => {
  const unfit = [
    floats("nan", [32, 1], (i) => (i === 9 ? NaN : 1)),
    floats("huge", [32, 1], () => 1e7),
  ];
  const { folder, input, output } = await setUp([...TENSORS, ...unfit]);
  await expect(convertToQ8(input, output, pattern)).rejects.toThrow(message);
  expect(await readdir(folder)).toEqual(["in.gguf"]);
});

test("an abort leaves nothing behind", async () => {
  const { folder, input, output } = await setUp();
  const stop = new AbortController();
  const options = { signal: stop.signal, onProgress: () => stop.abort() };
  await expect(convertToQ8(input, output, "down", options)).rejects.toThrow("aborted");
  expect(await readdir(folder)).toEqual(["in.gguf"]);
});

test("an output that cannot be written is named", async () => {
  const { folder, input } = await setUp();
  await expect(convertToQ8(input, folder, "down")).rejects.toThrow("not a regular file");
  const nowhere = join(folder, "absent", "out.gguf");
  await expect(convertToQ8(input, nowhere, "down")).rejects.toThrow(`Cannot write ${nowhere}`);
});

test("an output that can only be a folder is refused before any work", async () => {
  const { folder, input } = await setUp();
  await expect(convertToQ8(input, `${folder}/new/`, "down")).rejects.toThrow("Name a file");
});
