// Arithmetic in doubles, over the weights as @moraine/gguf decodes them.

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

export type Vector = ArrayLike<number>;

export const sigmoid = (x: number) => 1 / (1 + Math.exp(-x));
export const silu = (x: number) => x * sigmoid(x);
export const range = (count: number) => Array.from({ length: count }, (_, i) => i);
export const sum = (count: number, term: (i: number) => number) =>
  range(count).reduce((total, i) => total + term(i), 0);
export const dot = (a: Vector, b: Vector) => sum(a.length, (i) => a[i] * b[i]);

export function rowOf({ floats }: { floats: Float32Array }, index: number, width: number): Vector {
  return floats.subarray(index * width, (index + 1) * width);
}

export const EPSILON = 1e-6;

export function norm(x: Vector, gain: Vector): number[] {
  const size = Math.sqrt(dot(x, x) / x.length + EPSILON);
  return Array.from(x, (value, i) => (gain[i] * value) / size);
}
