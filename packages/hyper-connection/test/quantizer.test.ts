import { dequantize, quantizeQ8_0 } from "@moraine/gguf";
import { expect, onTestFinished, test } from "vitest";
import { Quantizer } from "../src/quantizer.ts";
import { same } from "./fixture.ts";

test.for([
  { type: "BF16", threaded: true },
  { type: "F16", threaded: true },
  { type: "BF16", threaded: false },
] as const)(
  "$type, threaded $threaded: the reference's bits at any scale",
  async ({ type, threaded }) => {
    // Every value that Q8_0 holds is the largest weight of a block, at varying places in it.
    const limit = type === "BF16" ? 0x4afd : 0x7bff;
    const bits = new Uint16Array(32 * 2 ** 16).map((_, at) => {
      const [largest, j] = [at >> 5, (at + (at >> 5)) & 31];
      const magnitude = Math.max(0, Math.min(largest & 0x7fff, limit) - j * (1 + (largest % 97)));
      return magnitude | ((largest + (j << 15)) & 0x8000);
    });
    const source = new Uint8Array(bits.buffer);
    const expected = quantizeQ8_0(dequantize(type, source));
    const actual = new Uint8Array(expected.length);
    const quantizer = new Quantizer(threaded);
    onTestFinished(() => quantizer.close());
    await quantizer.quantize(type, source, actual);
    expect(same(actual, expected)).toBe(true);
  },
);
