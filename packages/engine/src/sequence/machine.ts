// A loaded model's working parts, as windows and prefill use them.

import type { Device, Memory, Stream } from "@moraine/cuda-runtime";
import type { ExpertCache } from "@moraine/expert-cache";
import { blockFormat, rowBytes } from "@moraine/gguf";
import type { Matrix as PairMatrix, Placement } from "@moraine/hyper-connection";
import type { Pool } from "../backend/addon.ts";
import type { Matrix } from "../ops/operations.ts";

export interface Machine {
  readonly device: Device;
  readonly stream: Stream;
  readonly pool: Pool;
  readonly cache?: ExpertCache;
  /** Absent where the hyper-connections are read in place, or there are none. */
  readonly pairs?: Placement;
}

/** `original`, as the placement holds it. */
export function placed(original: Matrix, { type, memory }: PairMatrix): Matrix {
  const [format, bytes] = [blockFormat(type).id, rowBytes(type, original.columns)];
  return { ...original, type, format, rowBytes: bytes, data: memory };
}

export async function readFloats(
  { device, stream }: Machine,
  memory: Memory,
): Promise<Float32Array> {
  const buffer = await device.allocateHost(memory.bytes);
  try {
    stream.copy(buffer, memory);
    await stream.synchronize();
    return new Float32Array(buffer.view().slice().buffer);
  } finally {
    buffer.free();
  }
}
