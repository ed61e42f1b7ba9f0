// The Activations of launch_args.h: a tensor, and perhaps a copy that is rounded for block formats.

import type { Arena, Pointer, Tensor } from "../../ops/memory.ts";
import { GROUP } from "../../ops/native.gen.ts";
import type { Matrix } from "../../ops/operations.ts";
import type { KernelCall } from "./kernels.ts";
import { isFloat } from "./tiling.ts";

export interface Activations {
  readonly values: Tensor;
  readonly rounded: Pointer | null;
  readonly width: number;
}

export const roundedBytes = (rows: number, width: number): number => 1.5 * rows * width;

export function floatsOnly(values: Tensor): Activations {
  return { values, rounded: null, width: values.width };
}

/**
 * A tensor with room for an 8-bit copy, which the kernel that writes it fills. A width that is not
 * whole groups gets none, since no quantised matrix has such rows.
 */
function withRoundedCopy(values: Tensor, scratch: Arena): Activations {
  const { rows, width } = values;
  if (width % GROUP !== 0) return floatsOnly(values);
  return { values, rounded: scratch.reserve(roundedBytes(rows, width)), width };
}

/** The copies that a recording's kernels make of their outputs. */
export class RoundedCopies {
  private readonly copies = new Map<Tensor, Activations>();

  constructor(private readonly scratch: Arena) {}

  /** Call it in the scope of the tensor, so that the copy lasts as long. */
  reserve(tensor: Tensor): void {
    this.copies.set(tensor, withRoundedCopy(tensor, this.scratch));
  }

  of(tensor: Tensor): Activations {
    return this.copies.get(tensor) ?? floatsOnly(tensor);
  }
}

/** x as these matrices need it, and the launch that rounds it if its writer has not. */
export function inputFor(
  matrices: readonly Matrix[],
  given: Activations,
  scratch: Arena,
): { x: Activations; rounding: KernelCall[] } {
  if (given.rounded || matrices.every(isFloat)) return { x: given, rounding: [] };
  const x = withRoundedCopy(given.values, scratch);
  const grid = [x.values.rows, Math.ceil(x.width / 1024)] as const;
  return { x, rounding: [{ kernel: "rows/round_rows", args: x, grid, threads: 256 }] };
}
