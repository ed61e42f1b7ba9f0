// Blocks to F32, with the same bits as llama.cpp. The decoders compute in doubles: in every format
// only the last operation can round, so storing the result is the one rounding on both sides.

import { GgufError } from "../errors.ts";
import { u16At } from "./bits.ts";
import {
  blockFormat,
  isDecoded,
  refuseType,
  type DecodedType,
  type TensorType,
} from "./block-format.ts";
import { halfAt } from "./half.ts";
import * as iq from "./i-quants.ts";
import * as k from "./k-quants.ts";
import * as small from "./small-blocks.ts";

type BlockDecoder = (src: Uint8Array, at: number, out: Float32Array, to: number) => void;

const DECODERS: Record<Exclude<DecodedType, "F32" | "F16" | "BF16">, BlockDecoder> = {
  Q2_0: small.decodeQ2_0,
  Q4_0: small.decodeQ4_0,
  Q4_1: small.decodeQ4_1,
  Q5_0: small.decodeQ5_0,
  Q5_1: small.decodeQ5_1,
  Q8_0: small.decodeQ8_0,
  Q2_K: k.decodeQ2_K,
  Q3_K: k.decodeQ3_K,
  Q4_K: k.decodeQ4_K,
  Q5_K: k.decodeQ5_K,
  Q6_K: k.decodeQ6_K,
  IQ1_S: iq.decodeIQ1_S,
  IQ1_M: iq.decodeIQ1_M,
  IQ2_XXS: iq.decodeIQ2_XXS,
  IQ2_XS: iq.decodeIQ2_XS,
  IQ2_S: iq.decodeIQ2_S,
  IQ3_XXS: iq.decodeIQ3_XXS,
  IQ3_S: iq.decodeIQ3_S,
  IQ4_NL: small.decodeIQ4_NL,
  IQ4_XS: iq.decodeIQ4_XS,
  MXFP4: small.decodeMXFP4,
};

/**
 * The weights of whole blocks, which may start at any byte. With `out`, they are written to its
 * start and the result is that part of it.
 */
export function dequantize(type: TensorType, bytes: Uint8Array, out?: Float32Array): Float32Array {
  if (!isDecoded(type)) refuseType(type);
  const format = blockFormat(type);
  if (bytes.length % format.bytes !== 0) {
    throw new GgufError(
      "invalid-argument",
      `${type} data is a multiple of ${format.bytes} bytes, not ${bytes.length}.`,
    );
  }
  const count = (bytes.length / format.bytes) * format.weights;
  out ??= new Float32Array(count);
  if (out.length < count) {
    throw new GgufError("invalid-argument", `${count} weights do not fit in ${out.length}.`);
  }

  if (type === "F32") {
    new Uint8Array(out.buffer, out.byteOffset, bytes.length).set(bytes);
  } else if (type === "F16") {
    for (let i = 0; i < count; i++) out[i] = halfAt(bytes, 2 * i);
  } else if (type === "BF16") {
    const bits = new Int32Array(out.buffer, out.byteOffset, count);
    for (let i = 0; i < count; i++) bits[i] = u16At(bytes, 2 * i) << 16;
  } else {
    const decode = DECODERS[type];
    for (let at = 0, to = 0; to < count; at += format.bytes, to += format.weights) {
      decode(bytes, at, out, to);
    }
  }
  return out.length === count ? out : out.subarray(0, count);
}
