import { mkdir, open, readFile, rename, rm, symlink, truncate, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { inspect } from "node:util";
import { describe, expect, test } from "vitest";
import { HEADER_LIMITS } from "../src/container/layout.ts";
import { layOutGguf, openGguf, writeGguf } from "../src/index.ts";
import { floats, NAME, opened, scratch, writeShards } from "./support.ts";

const u32 = (value) => Buffer.from(Uint32Array.of(value).buffer);
const u64 = (value) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const string = (text) => [u64(text.length), Buffer.from(text)];

/** A file spelled out field by field, to say what the writer would refuse to. */
function raw({ version = 3, keys = [], tensors = [], counts = [tensors.length, keys.length] }) {
  const start = [Buffer.from("GGUF"), u32(version), counts.map(u64)];
  return Buffer.concat([start, keys, tensors, Buffer.alloc(256)].flat(Infinity));
}

const key = (name, kind, ...value) => [string(name), u32(kind), value];
const tensor = (name, shape, type = 0, offset = 0) => [
  string(name),
  u32(shape.length),
  shape.map(u64),
  u32(type),
  u64(offset),
];
const [U8, U32, STRING, ARRAY, U64] = [0, 4, 8, 9, 10];
const strings = (...items) => key("k", ARRAY, u32(STRING), u64(items.length), items);

async function expectRefusal(path, code, cause, named = path) {
  const error = await openGguf(path).catch((caught) => caught);
  expect(error).toMatchObject({ name: "GgufError", code });
  expect(error.message).toContain(named);
  expect(error.message).toMatch(cause);
}

test("a file opens whatever the types of its tensors", async () => {
  const path = join(scratch(), "m.gguf");
  const tensors = [tensor("a", [64], 40), tensor("b", [7], 144, 64), tensor("c", [1], 0, 160)];
  await writeFile(path, raw({ keys: [key("k", U32, u32(7))], tensors }));
  const model = await opened(path);
  expect(model.metadata.get("k")).toBe(7);
  expect([...model.tensors.values()]).toMatchObject([
    { type: "NVFP4", bytes: 36 },
    { type: "type 144", shape: [7], bytes: 96 },
    { type: "F32", bytes: 4 },
  ]);
  expect(await model.read("b")).toHaveLength(96);
});

describe("a file is refused", () => {
  const deepArray = Array(HEADER_LIMITS.arrayDepth).fill([u32(ARRAY), u64(1)]);

  test.for([
    ["not-gguf", "Git LFS pointer", "version https://git-lfs.github.com/spec/v1\nsize 1\n"],
    ["not-gguf", "a web page", "\n<!DOCTYPE html>"],
    ["not-gguf", "a safetensors file", Buffer.concat(string('{"__metadata__":{}}'))],
    ["not-gguf", "Let its download finish", Buffer.alloc(100)],
    ["not-gguf", 'does not start with "GGUF"', "Entry not found"],
    ["incomplete", "the file has 0", ""],
    ["unsupported", "version 1", raw({ version: 1 })],
    ["unsupported", "version 4", raw({ version: 4 })],
    ["unsupported", "big-endian", raw({ version: 3 << 24 })],
    ["over-limit", "tensors", raw({ counts: [2n ** 63n, 0] })],
    ["over-limit", "metadata keys", raw({ counts: [0, 2 ** 32] })],
    ["over-limit", "bytes in a string", raw({ keys: [key("k", STRING, u64(2 ** 40))] })],
    ["over-limit", "bytes in a string", raw({ keys: [strings(string("a"), u64(2 ** 32))] })],
    ["incomplete", "header needs", raw({ keys: [strings(string("a"), u64(2 ** 20))] })],
    ["over-limit", "array items", raw({ keys: [key("k", ARRAY, u32(U8), u64(2 ** 31))] })],
    ["over-limit", "nested arrays", raw({ keys: [key("k", ARRAY, deepArray)] })],
    ["over-limit", "dimensions", raw({ tensors: [tensor("t", [1, 1, 1, 1, 1])] })],
    ["incomplete", "header needs", raw({ keys: [key("k", ARRAY, u32(U8), u64(2 ** 20))] })],
    ["incomplete", "tensors need", raw({ tensors: [tensor("t", [6400], 40)] })],
    ["incomplete", "tensors need", raw({ tensors: [tensor("t", [32], 99, 4096)] })],
    ["corrupt", "unknown kind 13", raw({ keys: [key("k", 13)] })],
    ["corrupt", '"k" occurs twice', raw({ keys: Array(2).fill(key("k", U32, u32(1))) })],
    ["corrupt", "power of two", raw({ keys: [key("general.alignment", U32, u32(48))] })],
    ["corrupt", "power of two", raw({ keys: [key("general.alignment", U32, u32(0))] })],
    ["corrupt", "must be a u32", raw({ keys: [key("general.alignment", U64, u64(32))] })],
    ["corrupt", "impossible shape", raw({ tensors: [tensor("t", [2 ** 40, 2 ** 40])] })],
    ["corrupt", "rows of 33", raw({ tensors: [tensor("t", [33], 8)] })],
    ["corrupt", "not a multiple of 32", raw({ tensors: [tensor("t", [1], 0, 4)] })],
    ["corrupt", "overlaps", raw({ tensors: [tensor("a", [9]), tensor("b", [1], 0, 32)] })],
    ["corrupt", '"t" occurs twice', raw({ tensors: [tensor("t", [1]), tensor("t", [1], 0, 32)] })],
  ])("as %s: %s", async ([code, cause, content]) => {
    const path = join(scratch(), "m.gguf");
    await writeFile(path, content);
    await expectRefusal(path, code, cause);
  });

  test("if it is missing or a folder", async () => {
    const folder = scratch();
    await expectRefusal(join(folder, "none.gguf"), "not-found", "no such file");
    await expectRefusal(folder, "not-gguf", "a folder");
  });

  test("if it is a piece that has to be joined to others", async () => {
    const path = join(scratch(), "m.gguf.part1of2");
    await writeFile(path, "GGUF");
    await expectRefusal(path, "incomplete", "Join the pieces");
  });

  test("wherever it is cut short, with both sizes", async () => {
    const path = join(scratch(), "m.gguf");
    await writeGguf(path, { metadata: NAME, tensors: [floats("t", [8])] });
    for (let size = (await readFile(path)).length - 1; size >= 0; size--) {
      await truncate(path, size);
      await expectRefusal(
        path,
        "incomplete",
        new RegExp(`\\d+ bytes, but the file has ${size}\\.`),
      );
    }
  });
});

describe("shards", () => {
  const THREE = [[], [floats("a", [4])], [floats("b", [2]), floats("c", [1], () => 5)]];

  test.for([0, 1, 2])("all load from number %i, behind a first without tensors", async (given) => {
    const paths = await writeShards(scratch(), THREE);
    const model = await opened(paths[given]);
    expect(model.files).toEqual(paths);
    expect(model.metadata.get("general.name")).toBe("test");
    expect([...model.tensors.values()].map(({ file }) => paths.indexOf(file))).toEqual([1, 2, 2]);
    expect(new Float32Array((await model.read("c")).buffer)[0]).toBe(5);
  });

  test("are sought beside the first link that has a shard's name", async () => {
    const folder = scratch();
    await mkdir(join(folder, "snapshot"));
    const links = [];
    for (const [index, path] of (await writeShards(folder, THREE)).entries()) {
      links.push(join(folder, "snapshot", basename(path)));
      await rename(path, join(folder, `blob${index}`));
      await symlink(join("..", `blob${index}`), links[index]);
    }
    expect((await opened(links[1])).files).toEqual(links);

    const alias = join(folder, "current.gguf");
    await symlink(join("snapshot", basename(links[0])), alias);
    expect((await opened(alias)).files).toEqual(links.with(0, alias));
  });

  test("are named if missing, cut short, swapped or renamed", async () => {
    const folder = scratch();
    const [first, second, third] = await writeShards(folder, THREE);
    await truncate(third, 200);
    await expectRefusal(first, "incomplete", "the file has 200", third);
    await rm(third);
    await expectRefusal(first, "not-found", "shard 3 of 3", third);
    await writeFile(third, await readFile(second));
    await expectRefusal(first, "corrupt", "its header says 2 of 3", third);
    await rename(first, join(folder, "m.gguf"));
    await expectRefusal(join(folder, "m.gguf"), "not-found", "NAME-00001-of-00003.gguf");
  });

  test("must hold as many tensors as they say", async () => {
    const [first] = await writeShards(scratch(), THREE, 4);
    await expectRefusal(first, "corrupt", /has 4 tensors.*hold 3/);
  });
});

describe("reading", () => {
  test("reaches past 4 GiB, in a tensor that large and behind it", async () => {
    const path = join(scratch(), "sparse.gguf");
    const table = { name: "table", shape: [160, 60_000_000], type: "IQ4_NL" };
    const { header, extents, bytes } = layOutGguf({}, [table, floats("last", [1])]);
    const file = await open(path, "w");
    await file.write(header);
    await file.write("rows", extents[0].offset + 5_000_000_000);
    await file.write("last", extents[1].offset);
    await file.truncate(bytes);
    await file.close();

    const model = await opened(path);
    expect(model.tensors.get("table").bytes).toBe(5_400_000_000);
    expect(Buffer.from(await model.read("table", 5_000_000_000, 4)).toString()).toBe("rows");
    expect(Buffer.from(await model.read("last")).toString()).toBe("last");
  });

  test("gets fields that straddle or exceed the header's window", async () => {
    const path = join(scratch(), "m.gguf");
    const value = [
      "é".repeat(300_000),
      "",
      "a\0b",
      "\ufeff",
      "",
      ...Array.from({ length: 40_000 }, (_, i) => `Ġ${i}`),
    ];
    await writeGguf(path, { metadata: { tokens: { kind: "string", value } }, tensors: [] });
    expect((await opened(path)).metadata.get("tokens").join()).toBe(value.join());
  });

  test("gives long lists like any other value, also once the file is closed and gone", async () => {
    const path = join(scratch(), "m.gguf");
    const types = Array.from({ length: 5000 }, (_, i) => i - 7);
    const tokens = types.map(String);
    const metadata = {
      types: { kind: "i32", value: types },
      tokens: { kind: "string", value: tokens },
    };
    await writeGguf(path, { metadata, tensors: [] });
    const model = await openGguf(path);
    await model.close();
    await rm(path);

    expect(model.metadata.get("tokens")).toBe(model.storedMetadata.get("tokens").value);
    expect(Object.fromEntries(model.storedMetadata)).toEqual(metadata);
    expect(Object.fromEntries(model.metadata)).toEqual({ types, tokens });
    expect([...model.metadata.values()]).toEqual([types, tokens]);
    expect([model.metadata.size, model.metadata.has("types")]).toEqual([2, true]);
    expect(inspect(model.metadata)).toContain("'types' => [");
  });

  test("refuses a range outside the tensor, a file that shrank and a closed one", async () => {
    const path = join(scratch(), "m.gguf");
    await writeGguf(path, { metadata: {}, tensors: [floats("t", [2])] });
    const model = await opened(path);
    for (const range of [[-1, 1], [4, 5], [9], [0.5, 1]]) {
      await expect(model.read("t", ...range)).rejects.toThrow("not inside t");
    }
    await expect(model.read("u")).rejects.toThrow("has no tensor u");
    await truncate(path, 0);
    await expect(model.read("t")).rejects.toMatchObject({ code: "incomplete" });
    await model.close();
    await expect(model.read("t")).rejects.toThrow("is not open");
  });
});
