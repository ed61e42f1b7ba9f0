// Where every byte goes. One allocation on each side, since the driver rounds each up to 2 MiB.

import { blockFormat, rowBytes, type TensorType } from "@moraine/gguf";
import type { MatrixShape, PairShape, PlacementMode } from "./contract.ts";

const ALIGNMENT = 256;

export const SIDES = ["down", "up"] as const;

export interface Range {
  readonly offset: number;
  readonly bytes: number;
}

export interface MatrixLayout {
  /** In RAM if it is staged, else in device memory. */
  readonly original: Range;
  /** Its place within a staging slot. */
  readonly staged?: Range;
  readonly q8?: Range;
}

export interface Layout {
  readonly pairs: readonly { down: MatrixLayout; up: MatrixLayout }[];
  readonly slots: readonly Range[];
  readonly deviceBytes: number;
  readonly hostBytes: number;
}

class Arena {
  bytes = 0;

  take(bytes: number): Range {
    const offset = this.bytes;
    this.bytes += Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
    return { offset, bytes };
  }
}

export function matrixBytes({ type, columns, rows }: MatrixShape): number {
  return rowBytes(type, columns) * rows;
}

export function layOut(shapes: readonly PairShape[], { q8, host }: PlacementMode): Layout {
  if (host && !q8) {
    throw new RangeError("`host` needs `q8`: with the originals in RAM, decoding reads the copy");
  }
  const [device, ram] = [new Arena(), new Arena()];
  let slotBytes = 0;
  let stagedPairs = 0;

  const pairs = shapes.map((pair) => {
    const inBlocks = SIDES.every((side) => pair[side].columns % blockFormat("Q8_0").weights === 0);
    const slot = new Arena();
    const place = (shape: MatrixShape): MatrixLayout => {
      const bytes = matrixBytes(shape);
      const isFloat = blockFormat(shape.type).weights === 1;
      if (!(q8 && inBlocks && isFloat)) return { original: device.take(bytes) };
      const copy = device.take(matrixBytes({ ...shape, type: "Q8_0" }));
      if (!host) return { original: device.take(bytes), q8: copy };
      return { original: ram.take(bytes), staged: slot.take(bytes), q8: copy };
    };
    const placed = { down: place(pair.down), up: place(pair.up) };
    slotBytes = Math.max(slotBytes, slot.bytes);
    if (slot.bytes > 0) stagedPairs++;
    return placed;
  });

  const slots = Array.from({ length: Math.min(2, stagedPairs) }, () => device.take(slotBytes));
  return { pairs, slots, deviceBytes: device.bytes, hostBytes: ram.bytes };
}

/** The device memory and the RAM that `placePairs` keeps for such pairs. */
export function placementBytes(
  shapes: readonly PairShape[],
  mode: PlacementMode,
): { device: number; host: number } {
  const { deviceBytes, hostBytes } = layOut(shapes, mode);
  return { device: deviceBytes, host: hostBytes };
}

/** What `decode` will give for each matrix: its type, and its offset in the device memory. */
export function decodeLayout(
  shapes: readonly PairShape[],
  mode: PlacementMode,
): Record<"down" | "up", { type: TensorType; offset: number }>[] {
  const placeOf = ({ type }: MatrixShape, { original, q8 }: MatrixLayout) =>
    q8 ? { type: "Q8_0" as const, offset: q8.offset } : { type, offset: original.offset };
  return layOut(shapes, mode).pairs.map(({ down, up }, index) => ({
    down: placeOf(shapes[index].down, down),
    up: placeOf(shapes[index].up, up),
  }));
}
