import { readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { gguf, GGMLQuantizationType } from "@huggingface/gguf";
import fc from "fast-check";
import { expect, test } from "vitest";
import { blockFormat, layOutGguf, rowBytes, TENSOR_TYPES, writeGguf } from "../src/index.ts";
import { floats, NAME, noise, opened, scratch } from "./support.ts";

const text = fc.string({ unit: "binary", maxLength: 12 });

const SCALARS = {
  u8: fc.nat(255),
  i8: fc.integer({ min: -128, max: 127 }),
  u16: fc.nat(65535),
  i16: fc.integer({ min: -32768, max: 32767 }),
  u32: fc.integer({ min: 0, max: 2 ** 32 - 1 }),
  i32: fc.integer(),
  u64: fc.bigInt(0n, 2n ** 64n - 1n),
  i64: fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n),
  f32: fc.float(),
  f64: fc.double(),
  bool: fc.boolean(),
  string: text,
};

const ofAnyKind = (wrap) =>
  fc.oneof(
    ...Object.entries(SCALARS).map(([kind, item]) => wrap(item).map((value) => ({ kind, value }))),
  );

const nested = (inner) =>
  fc.array(inner, { maxLength: 3 }).map((entries) => ({
    kind: entries.map(({ kind }) => kind),
    value: entries.map(({ value }) => value),
  }));

const array = ofAnyKind(fc.array);
const entry = fc.oneof(
  ofAnyKind((item) => item),
  array,
  nested(fc.oneof(array, nested(array))),
);

const tensor = fc
  .tuple(
    text,
    fc.constantFrom(...TENSOR_TYPES),
    fc.array(fc.nat(3), { minLength: 1, maxLength: 4 }),
  )
  .map(([name, type, [blocks, ...outer]]) => {
    const shape = [blocks * blockFormat(type).weights, ...outer];
    const data = noise(
      name,
      rowBytes(
        type,
        shape.reduce((a, b) => a * b),
      ),
    );
    return { name, shape, type, data };
  });

test("whatever is written is read back", async () => {
  const path = join(scratch(), "m.gguf");
  const property = fc.asyncProperty(
    fc.uniqueArray(fc.tuple(text, entry), { selector: ([key]) => key }),
    fc.uniqueArray(tensor, { selector: ({ name }) => name }),
    fc.constantFrom(undefined, 1, 16, 64, 4096),
    async (entries, tensors, alignment) => {
      const metadata = new Map(entries);
      if (alignment) metadata.set("general.alignment", { kind: "u32", value: alignment });
      await writeGguf(path, { metadata, tensors });

      const model = await opened(path);
      expect([...model.storedMetadata]).toEqual([...metadata]);
      expect([...model.tensors.keys()]).toEqual(tensors.map(({ name }) => name));
      for (const { data, ...description } of tensors) {
        const info = model.tensors.get(description.name);
        expect(info).toMatchObject({ ...description, bytes: data.length, file: path });
        expect(info.offset % (alignment ?? 32)).toBe(0);
        expect(Buffer.compare(await model.read(info), data)).toBe(0);
      }
      await model.close();
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 100 });
});

test("another reader finds the same header", async () => {
  const path = join(scratch(), "m.gguf");
  const metadata = { ...NAME, multipliers: { kind: "u64", value: [2n ** 63n + 1n] } };
  const tensors = TENSOR_TYPES.map((type) => {
    return { name: type, shape: [256, 3], type, data: noise(type, 3 * rowBytes(type, 256)) };
  });
  await writeGguf(path, { metadata, tensors });

  const theirs = await gguf(path, { allowLocalFile: true });
  const ours = await opened(path);
  expect(theirs.metadata).toMatchObject(Object.fromEntries(ours.metadata));
  expect(
    theirs.tensorInfos.map(({ dtype, shape, offset }) => [
      GGMLQuantizationType[dtype],
      shape.map(Number),
      Number(theirs.tensorDataOffset + offset),
    ]),
  ).toEqual([...ours.tensors.values()].map(({ type, shape, offset }) => [type, shape, offset]));
});

test("a header that ends on the boundary gets no padding", async () => {
  // 24 bytes of counts, then 32 + the name's length for a vector.
  const path = join(scratch(), "m.gguf");
  await writeGguf(path, { metadata: {}, tensors: [floats("8 bytes.", [1])] });
  expect((await opened(path)).tensors.get("8 bytes.").offset).toBe(64);
});

test("a generator may reuse its buffer", async () => {
  function* pieces() {
    const buffer = new Uint8Array(2);
    for (const byte of [1, 2]) yield buffer.fill(byte);
  }
  const path = join(scratch(), "m.gguf");
  await writeGguf(path, { metadata: {}, tensors: [{ ...floats("t", [1]), data: pieces() }] });
  expect([...(await (await opened(path)).read("t"))]).toEqual([1, 1, 2, 2]);
});

test.for([3, 5])("%i bytes for a tensor of 4 leave the old file as it was", async (length) => {
  const folder = scratch();
  const path = join(folder, "m.gguf");
  await writeFile(path, "old");
  const tensors = [{ ...floats("t", [1]), data: new Uint8Array(length) }];
  await expect(writeGguf(path, { metadata: {}, tensors })).rejects.toThrow("t takes 4 bytes");
  expect(await readFile(path, "utf8")).toBe("old");
  expect(await readdir(folder)).toEqual(["m.gguf"]);
});

test.for([
  [{ k: { kind: "u8", value: 256 } }, [], "k holds 256, which is not a valid u8"],
  [{ k: { kind: "i32", value: [1.5] } }, [], "not a valid i32"],
  [{ k: { kind: "string", value: 1 } }, [], "not a valid string"],
  [{ k: { kind: "u8", value: [[1]] } }, [], "k does not match its kind"],
  [{ k: { kind: ["u8"], value: [[1], []] } }, [], "k does not match its kind"],
  [{ k: { kind: "uint8", value: [] } }, [], "k does not match its kind"],
  [{ "general.alignment": { kind: "u32", value: 24 } }, [], "power of two"],
  [{}, [floats("t", [1]), floats("t", [1])], "t occurs twice"],
  [{}, [{ name: "t", shape: [33], type: "Q8_0" }], "multiple of 32"],
  [{}, [{ name: "t", shape: [1, -1], type: "F32" }], "whole numbers"],
])("a header that makes no sense is refused (%#)", ([metadata, tensors, message]) => {
  expect(() => layOutGguf(metadata, tensors)).toThrow(message);
});
