// The Activations of launch_args.h: a tensor, and perhaps a rounded copy that its writer leaves.

import type { Arena, Pointer, Tensor } from "../../ops/memory.ts";
import { GROUP } from "../../ops/native.gen.ts";

export interface Activations {
  readonly values: Tensor;
  readonly rounded: Pointer | null;
  readonly width: number;
}

export function floatsOnly(values: Tensor): Activations {
  return { values, rounded: null, width: values.width };
}

/** No block format has rows that end inside a group, so such a tensor needs no copy. */
export function withRoundedCopy(values: Tensor, scratch: Arena): Activations {
  const { rows, width } = values;
  if (width % GROUP !== 0) return floatsOnly(values);
  return { values, rounded: scratch.reserve(1.5 * rows * width), width };
}
