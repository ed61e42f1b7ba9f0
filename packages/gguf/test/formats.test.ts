import { createHash } from "node:crypto";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { dequantize, quantizeQ8_0, rowBytes, TENSOR_TYPES, toHalf } from "../src/index.ts";
import { fromHalf } from "../src/formats/half.ts";
import { noise } from "./support.ts";

// What dequantize_row_* of llama.cpp v0.9.0 gives for the 2^18 weights in noise(type): the start of
// the SHA-256 of the floats, with NaNs set to zero. That many reach every entry of every codebook.
const LLAMA_CPP_DIGESTS = {
  F32: "adb661de5fcf698c",
  F16: "31ec08f62f96ad05",
  BF16: "9eb7e73b909e6b82",
  Q2_0: "7320e7b888e477b9",
  Q4_0: "c847e49ecc4c7f21",
  Q4_1: "71859f69dc2e1e36",
  Q5_0: "0e76b6c29a3fde2d",
  Q5_1: "408fcc77bcbe4f92",
  Q8_0: "1e7f3a7065e97c80",
  Q2_K: "2133434a0b2510b1",
  Q3_K: "c89ca858960781b2",
  Q4_K: "1d3aa5c9d561cd99",
  Q5_K: "a36b5bcea40b9752",
  Q6_K: "5bd739fd806a6ece",
  IQ1_S: "7d077e3fdb7fd9f1",
  IQ1_M: "5a0fbc37a5b45259",
  IQ2_XXS: "d095f5ffd0664256",
  IQ2_XS: "d63d81567ccadd96",
  IQ2_S: "eb39e4959dd454cd",
  IQ3_XXS: "c36692265ecaf8ec",
  IQ3_S: "e4528fa19097ae79",
  IQ4_NL: "00b2b73e061087a1",
  IQ4_XS: "97e95a960768bf8d",
  MXFP4: "1ffb5d9a8e0093b1",
};

describe("dequantize", () => {
  test.for(TENSOR_TYPES)("gives llama.cpp's bits for %s", (type) => {
    const weights = dequantize(type, noise(type, rowBytes(type, 2 ** 18)));
    const hash = createHash("sha256").update(weights.map((x) => (Number.isNaN(x) ? 0 : x)));
    expect(hash.digest("hex").slice(0, 16)).toBe(LLAMA_CPP_DIGESTS[type]);
  });

  test.for(TENSOR_TYPES)("reads %s at any address, into part of an array", (type) => {
    const bytes = noise("odd", 1 + rowBytes(type, 256)).subarray(1);
    const out = new Float32Array(258).fill(7);
    expect(dequantize(type, bytes, out.subarray(1))).toHaveLength(256);
    expect([...out]).toEqual([7, ...dequantize(type, Uint8Array.from(bytes)), 7]);
  });

  test("refuses part of a block, a short output and an unknown type", () => {
    expect(() => dequantize("Q8_0", new Uint8Array(33))).toThrow("multiple of 34 bytes");
    expect(() => dequantize("Q8_0", new Uint8Array(34), new Float32Array(31))).toThrow("not fit");
    expect(() => dequantize("toString", new Uint8Array())).toThrow("unsupported");
    expect(() => dequantize("NVFP4", new Uint8Array(36))).toThrow("NVFP4 is unsupported");
  });
});

describe("quantizeQ8_0", () => {
  function quantize(...values) {
    const block = quantizeQ8_0(Float32Array.from({ length: 32 }, (_, i) => values[i] ?? 0));
    const codes = new Int8Array(block.buffer, 2, values.length);
    return { d: fromHalf(block[0] | (block[1] << 8)), codes: [...codes] };
  }

  test("rounds halves away from zero", () => {
    expect(quantize(-127, 0.5, -0.5, 2.5, -2.5, 0.5 - 2 ** -25)).toEqual({
      d: 1,
      codes: [-127, 1, -1, 3, -3, 0],
    });
  });

  test("divides by the scale before that is rounded to a half", () => {
    expect(quantize(127.05, 100.52)).toEqual({ d: 1, codes: [127, 100] });
  });

  test("stores a block of zeros as zeros", () => {
    expect(quantize(0, -0)).toEqual({ d: 0, codes: [0, 0] });
  });

  test("stays within half a step, plus the rounding of the scale", () => {
    const block = fc.float32Array({
      min: -1e6,
      max: 1e6,
      noNaN: true,
      minLength: 32,
      maxLength: 32,
    });
    const property = fc.property(block, (values) => {
      const largest = Math.max(...values.map(Math.abs));
      const bound = largest * (0.5001 / 127 + 2 ** -11) + 127 * 2 ** -25;
      const restored = dequantize("Q8_0", quantizeQ8_0(values));
      return values.every((x, i) => Math.abs(x - restored[i]) <= bound);
    });
    fc.assert(property, { seed: 1, numRuns: 300 });
  });

  test.for([NaN, Infinity, -Infinity, 127 * 65520, -1e30])("refuses %d", (value) => {
    expect(() => quantize(1, value, 2)).toThrow("Q8_0 cannot hold");
  });

  test("holds the largest value whose scale is a half", () => {
    expect(quantize(127 * 65519)).toEqual({ d: 65504, codes: [127] });
  });

  test("refuses part of a block and a short output", () => {
    expect(() => quantizeQ8_0(new Float32Array(40))).toThrow("multiple of 32");
    expect(() => quantizeQ8_0(new Float32Array(32), new Uint8Array(33))).toThrow("not fit");
  });
});

test("toHalf keeps every half, and rounds ties to even", () => {
  const wrong = Array.from({ length: 0x7bff }, (_, bits) => bits).filter((bits) => {
    const [low, high] = [fromHalf(bits), fromHalf(bits + 1)];
    return (
      toHalf(low) !== bits ||
      toHalf(-low) !== bits + 0x8000 ||
      toHalf((low + high) / 2) !== bits + (bits & 1) ||
      toHalf(low + 0.51 * (high - low)) !== bits + 1
    );
  });
  expect(wrong).toEqual([]);
  const extremes = [65519, 65520, -Infinity, NaN].map((x) => fromHalf(toHalf(x)));
  expect(extremes).toEqual([65504, Infinity, -Infinity, NaN]);
});
