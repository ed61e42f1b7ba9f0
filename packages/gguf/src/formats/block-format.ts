// The tensor types and their sizes. How their bits are laid out is the decoders' business.

import { GgufError } from "../errors.ts";

export interface BlockFormat {
  /** The type's number in a file. */
  readonly id: number;
  /** Weights in one block; a row is a whole number of blocks. */
  readonly weights: number;
  /** Bytes in one block. */
  readonly bytes: number;
}

const FORMATS = {
  F32: { id: 0, weights: 1, bytes: 4 },
  F16: { id: 1, weights: 1, bytes: 2 },
  BF16: { id: 30, weights: 1, bytes: 2 },
  Q2_0: { id: 42, weights: 64, bytes: 18 },
  Q4_0: { id: 2, weights: 32, bytes: 18 },
  Q4_1: { id: 3, weights: 32, bytes: 20 },
  Q5_0: { id: 6, weights: 32, bytes: 22 },
  Q5_1: { id: 7, weights: 32, bytes: 24 },
  Q8_0: { id: 8, weights: 32, bytes: 34 },
  Q2_K: { id: 10, weights: 256, bytes: 84 },
  Q3_K: { id: 11, weights: 256, bytes: 110 },
  Q4_K: { id: 12, weights: 256, bytes: 144 },
  Q5_K: { id: 13, weights: 256, bytes: 176 },
  Q6_K: { id: 14, weights: 256, bytes: 210 },
  IQ1_M: { id: 29, weights: 256, bytes: 56 },
  IQ2_XXS: { id: 16, weights: 256, bytes: 66 },
  IQ2_XS: { id: 17, weights: 256, bytes: 74 },
  IQ2_S: { id: 22, weights: 256, bytes: 82 },
  IQ3_XXS: { id: 18, weights: 256, bytes: 98 },
  IQ3_S: { id: 21, weights: 256, bytes: 110 },
  IQ4_NL: { id: 20, weights: 32, bytes: 18 },
  IQ4_XS: { id: 23, weights: 256, bytes: 136 },
} satisfies Record<string, BlockFormat>;

export type TensorType = keyof typeof FORMATS;

/** Every type that can be read, written and dequantised. */
export const TENSOR_TYPES = Object.keys(FORMATS) as readonly TensorType[];

/** The rest of ggml's types, so that a refusal can name them. */
const OTHER_TYPES: Readonly<Record<number, string>> = {
  9: "Q8_1",
  15: "Q8_K",
  19: "IQ1_S",
  24: "I8",
  25: "I16",
  26: "I32",
  27: "I64",
  28: "F64",
  34: "TQ1_0",
  35: "TQ2_0",
  39: "MXFP4",
  40: "NVFP4",
  41: "Q1_0",
  43: "F8_E4M3",
};

const TYPES_BY_ID = new Map(TENSOR_TYPES.map((type) => [FORMATS[type].id, type]));

export function typeWithId(id: number): TensorType | undefined {
  return TYPES_BY_ID.get(id);
}

export function describeUnsupportedType(id: number): string {
  return id in OTHER_TYPES ? `${OTHER_TYPES[id]} (${id})` : `${id}`;
}

export function blockFormat(type: TensorType): BlockFormat {
  if (!Object.hasOwn(FORMATS, type)) {
    const known = TENSOR_TYPES.join(", ");
    throw new GgufError("unsupported", `The type ${type} is unsupported. Use one of ${known}.`);
  }
  return FORMATS[type];
}

/** The size of `length` consecutive weights, which must fill whole blocks. */
export function rowBytes(type: TensorType, length: number): number {
  const { weights, bytes } = blockFormat(type);
  if (!(length >= 0) || length % weights !== 0) {
    throw new GgufError(
      "invalid-argument",
      `A ${type} row holds a multiple of ${weights} weights, not ${length}.`,
    );
  }
  return (length / weights) * bytes;
}

export function tensorBytes(type: TensorType, shape: readonly number[]): number {
  const [length = 1, ...outer] = shape;
  return outer.reduce((bytes, size) => bytes * size, rowBytes(type, length));
}
