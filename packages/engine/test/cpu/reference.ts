// Matrix products in doubles, over the weights as @moraine/gguf decodes them.

import { blockFormat, dequantize, type TensorType } from "@moraine/gguf";

const GROUP = 32;

function roundToEven(value: number): number {
  const nearest = Math.round(value);
  return nearest - value === 0.5 && nearest % 2 !== 0 ? nearest - 1 : nearest;
}

/** The rounding of activations that native/common/exact.h asks for. */
function roundTo8(x: Float32Array): number[] {
  return Array.from(x, (value, i) => {
    const group = x.subarray(i - (i % GROUP), i - (i % GROUP) + GROUP);
    const largest = Math.max(...group.map(Math.abs));
    if (largest === 0) return 0;
    return roundToEven(Math.fround(value * Math.fround(127 / largest))) * (largest / 127);
  });
}

export function multiply(type: TensorType, matrix: Uint8Array, x: Float32Array): number[] {
  const weights = dequantize(type, matrix);
  const input = blockFormat(type).weights === 1 ? Array.from(x) : roundTo8(x);
  return Array.from({ length: weights.length / x.length }, (_, row) =>
    input.reduce((sum, value, i) => sum + value * weights[row * x.length + i], 0),
  );
}
