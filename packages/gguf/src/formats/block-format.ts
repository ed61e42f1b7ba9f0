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

const DECODED = {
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
  IQ1_S: { id: 19, weights: 256, bytes: 50 },
  IQ1_M: { id: 29, weights: 256, bytes: 56 },
  IQ2_XXS: { id: 16, weights: 256, bytes: 66 },
  IQ2_XS: { id: 17, weights: 256, bytes: 74 },
  IQ2_S: { id: 22, weights: 256, bytes: 82 },
  IQ3_XXS: { id: 18, weights: 256, bytes: 98 },
  IQ3_S: { id: 21, weights: 256, bytes: 110 },
  IQ4_NL: { id: 20, weights: 32, bytes: 18 },
  IQ4_XS: { id: 23, weights: 256, bytes: 136 },
  MXFP4: { id: 39, weights: 32, bytes: 17 },
} satisfies Record<string, BlockFormat>;

/** The rest of ggml's types. Their bytes can be read and written, but not dequantised. */
const UNDECODED = {
  Q8_1: { id: 9, weights: 32, bytes: 36 },
  Q8_K: { id: 15, weights: 256, bytes: 292 },
  I8: { id: 24, weights: 1, bytes: 1 },
  I16: { id: 25, weights: 1, bytes: 2 },
  I32: { id: 26, weights: 1, bytes: 4 },
  I64: { id: 27, weights: 1, bytes: 8 },
  F64: { id: 28, weights: 1, bytes: 8 },
  TQ1_0: { id: 34, weights: 256, bytes: 54 },
  TQ2_0: { id: 35, weights: 256, bytes: 66 },
  NVFP4: { id: 40, weights: 64, bytes: 36 },
  Q1_0: { id: 41, weights: 128, bytes: 18 },
  F8_E4M3: { id: 43, weights: 1, bytes: 1 },
} satisfies Record<string, BlockFormat>;

export type DecodedType = keyof typeof DECODED;

/** A type that is newer than this package, or a fork's, is named by its number: `type 144`. */
export type TensorType = DecodedType | keyof typeof UNDECODED | `type ${number}`;

/** Every type that can be dequantised. */
export const TENSOR_TYPES = Object.keys(DECODED) as readonly TensorType[];

const FORMATS = new Map(
  Object.entries({ ...DECODED, ...UNDECODED }) as [TensorType, BlockFormat][],
);
const TYPES_BY_ID = new Map([...FORMATS].map(([type, { id }]) => [id, type]));

export const typeWithId = (id: number): TensorType => TYPES_BY_ID.get(id) ?? `type ${id}`;

export const hasKnownSize = (type: TensorType): boolean => FORMATS.has(type);

export const isDecoded = (type: TensorType): type is DecodedType => Object.hasOwn(DECODED, type);

export function refuseType(type: TensorType): never {
  const known = TENSOR_TYPES.join(", ");
  throw new GgufError("unsupported", `The format ${type} is unsupported. Use one of ${known}.`);
}

export function blockFormat(type: TensorType): BlockFormat {
  return FORMATS.get(type) ?? refuseType(type);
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
