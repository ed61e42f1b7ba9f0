// The ways to damage one file. Each changes what it is given, and says what it did.

import { blockFormat, TENSOR_TYPES, type MetadataEntry, type MetadataValue } from "@moraine/gguf";
import { encode, type SampleFile } from "./corpus.ts";
import type { Dice } from "./dice.ts";

const EDGES = [0, 1, 2, 3, 7, 33, 255, 4096, 2 ** 16, 2 ** 24, 2 ** 31 - 1, 2 ** 31, 2 ** 32 - 1];

/** With two that a file may hold and the engine cannot run. */
const TYPES = [...TENSOR_TYPES, "NVFP4", "I32"] as const;

const STRANGERS: readonly MetadataEntry[] = [
  { kind: "i32", value: -1 },
  { kind: "i64", value: [-1n, 2n ** 62n] },
  { kind: "u64", value: 2n ** 64n - 1n },
  { kind: "f32", value: 1.5 },
  { kind: "f32", value: NaN },
  { kind: "bool", value: true },
  { kind: "string", value: "1" },
  { kind: "string", value: ["a"] },
  { kind: "u32", value: [] },
  { kind: ["u8"], value: [[1]] },
];

/** Another value that the same kind can hold. */
function nudge(dice: Dice, kind: MetadataEntry["kind"], value: MetadataValue): MetadataValue {
  if (typeof value === "object") {
    const at = dice.below(value.length);
    if (value.length === 0 || typeof kind === "object") return [];
    const changed = value.with(at, nudge(dice, kind, value[at]));
    return dice.pick([changed, changed, value.slice(0, at), [...value, value[at]]]);
  }
  if (typeof value === "boolean") return !value;
  if (typeof value === "string") {
    return dice.pick([
      "",
      "constructor",
      "llama",
      value.slice(1),
      value.slice(0, -1),
      `${value} x`,
    ]);
  }
  if (kind === "f32") return dice.pick([0, -1, NaN, Infinity, 1e38, 1e-40]);
  const near = [BigInt(value) + 1n, BigInt(value) - 1n, BigInt(value) * 2n, BigInt(value) / 2n];
  const integer = dice.pick([dice.pick(near), BigInt(dice.pick(EDGES))]);
  const bits = Number(kind.slice(1));
  return kind[0] === "u" ? BigInt.asUintN(bits, integer) : BigInt.asIntN(bits, integer);
}

export function changeMetadata(dice: Dice, { metadata }: SampleFile): string {
  if (metadata.size === 0) return "no key to change";
  const [key, { kind, value }] = dice.pick([...metadata]);
  const nudged = { kind, value: nudge(dice, kind, value) };
  const entry = dice.pick([nudged, nudged, nudged, dice.pick(STRANGERS), undefined]);
  if (!entry) {
    metadata.delete(key);
    return `removed ${key}`;
  }
  metadata.set(key, entry);
  return `${key} = ${String(entry.kind)} ${String(entry.value).slice(0, 60)}`;
}

export function changeTensor(dice: Dice, { tensors }: SampleFile): string {
  if (tensors.length === 0) return "no tensor to change";
  const index = dice.below(tensors.length);
  const tensor = tensors[index];
  const axis = dice.below(tensor.shape.length);
  const size = tensor.shape[axis];
  const changed = dice.pick([
    { ...tensor, shape: tensor.shape.with(axis, dice.pick([0, 1, size + 1, 2 * size, size >> 1])) },
    { ...tensor, shape: dice.pick([tensor.shape.toReversed(), [...tensor.shape, 2].slice(0, 4)]) },
    { ...tensor, type: dice.pick(TYPES) },
    // All ones is NaN in every float type and half scale, and MXFP4's largest exponent.
    { ...tensor, data: tensor.data.map(() => 0xff) },
    undefined,
  ]);
  if (!changed) {
    tensors.splice(index, 1);
    return `removed ${tensor.name}`;
  }
  const { weights } = blockFormat(changed.type);
  const shape = changed.shape.with(0, Math.ceil(changed.shape[0] / weights) * weights);
  tensors[index] = { ...changed, shape };
  const filling = changed.data === tensor.data ? "" : ", all NaN";
  return `${tensor.name} is ${changed.type} ${shape.join("x")}${filling}`;
}

export function changeBytes(dice: Dice, file: SampleFile): string {
  const { bytes, headerBytes } = encode(file);
  const at = dice.below(dice.pick([headerBytes, headerBytes, bytes.length]) - 4);
  const way = dice.pick(["cut", "flip", "flip", "overwrite", "overwrite"]);
  if (way === "flip") bytes[at] ^= 1 << dice.below(8);
  if (way === "overwrite") bytes.writeUInt32LE(dice.pick(EDGES), at);
  file.bytes = way === "cut" ? bytes.subarray(0, at) : bytes;
  return `${way} at byte ${at}`;
}
