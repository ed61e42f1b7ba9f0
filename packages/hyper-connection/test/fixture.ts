// Random pairs, and a sweep whose readers are copies, so that it runs on either device.

import type { Device, HostMemory, Memory, Stream } from "@moraine/cuda-runtime";
import { dequantize, quantizeQ8_0, rowBytes, type TensorType, toHalf } from "@moraine/gguf";
import type { Matrix, Pair, Placement } from "../src/index.ts";

let state = 1;
function random(): number {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  return state / 2 ** 32 - 0.5;
}

export async function randomMatrix(
  device: Device,
  type: TensorType,
  columns: number,
  rows: number,
) {
  const values = new Float32Array(columns * rows).map(random);
  const words = new Uint32Array(values.buffer);
  const encoded =
    type === "F32"
      ? values
      : type === "F16"
        ? Uint16Array.from(values, toHalf)
        : type === "BF16"
          ? new Uint16Array(words.map((word) => word >>> 16))
          : quantizeQ8_0(values);
  const memory = await device.allocateHost(rowBytes(type, columns) * rows);
  memory.view().set(new Uint8Array(encoded.buffer));
  return { type, columns, rows, memory };
}

export async function randomPair(device: Device, type: TensorType, width = 96, rank = 32) {
  return {
    down: await randomMatrix(device, type, width, rank),
    up: await randomMatrix(device, type, rank, width),
  };
}

export async function randomPairs(device: Device, types: readonly TensorType[]) {
  const pairs = [];
  for (const type of types) pairs.push(await randomPair(device, type));
  return pairs;
}

export function referenceQ8({ type, memory }: Matrix<HostMemory>): Uint8Array {
  return quantizeQ8_0(dequantize(type, memory.view()));
}

export function same(a: Uint8Array, b: Uint8Array): boolean {
  return Buffer.compare(a, b) === 0;
}

export async function holds(device: Device, memory: Memory, bytes: Uint8Array): Promise<boolean> {
  const ram = await device.allocateHost(memory.bytes, { pin: true });
  const stream = device.createStream();
  stream.copy(ram, memory);
  await stream.synchronize();
  return same(ram.view(), bytes);
}

/** Queues the sweeps back to back, and counts the matrices that a reader saw wrong. */
export async function misreads(
  { device, stream, placement }: { device: Device; stream: Stream; placement: Placement },
  pairs: readonly Pair<HostMemory>[],
  sweeps: readonly (readonly number[])[],
): Promise<number> {
  const sides = ["down", "up"] as const;
  const expected = sweeps.flat().flatMap((index) => sides.map((side) => pairs[index][side].memory));
  const seen = await Promise.all(
    expected.map(({ bytes }) => device.allocateHost(bytes, { pin: true })),
  );
  let read = 0;
  for (const indices of sweeps) {
    const sweep = placement.sweep(stream);
    for (const index of indices) {
      const pair = sweep.acquire(index);
      for (const side of sides) stream.copy(seen[read++], pair[side].memory);
      sweep.release(index);
    }
    sweep.end();
  }
  await stream.synchronize();
  return seen.filter((memory, at) => !same(memory.view(), expected[at].view())).length;
}
