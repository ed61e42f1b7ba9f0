// The launches of the picture encoder's own operations.

import type { Arena } from "../../ops/memory.ts";
import { KV_F16, PAGE_POSITIONS, PATCH_HEAD_WIDTH } from "../../ops/native.gen.ts";
import type { Operations, PictureOperations } from "../../ops/operations.ts";
import { flash } from "./flash.ts";
import type { KernelCall, Lowering } from "./kernels.ts";
import { requireOnCuda } from "./limits.ts";

function patchAttention(op: Operations["PatchAttention"], scratch: Arena): KernelCall[] {
  const { heads, width, out } = op;
  const fits = width <= PATCH_HEAD_WIDTH && width % 8 === 0;
  requireOnCuda(fits, `a picture encoder with heads of ${width}`, "use --mmproj off");
  const headBytes = 2 * PATCH_HEAD_WIDTH;
  const pageBytes = heads * PAGE_POSITIONS * headBytes;
  const bytes = Math.ceil(out.rows / PAGE_POSITIONS) * pageBytes;
  const cache = () => ({ data: scratch.reserve(bytes), format: KV_F16, headBytes, pageBytes });
  const stored = { queries: scratch.reserve(bytes), keys: cache(), values: cache() };
  const shape = { tokens: out.rows, heads, kvHeads: heads, width, scale: 1 / Math.sqrt(width) };
  return [
    { kernel: "pictures/patch_store", args: { op, ...stored }, grid: [out.rows], threads: 256 },
    flash("patches", { ...stored, ...shape, places: null, gates: null, out }),
  ];
}

export function pictureLowerings(scratch: Arena): {
  [Name in keyof PictureOperations]: Lowering<Name>;
} {
  return {
    Patches: (args) => [
      { kernel: "pictures/cut_patches", args, grid: [args.values.rows], threads: 256 },
    ],
    LayerNorm: (args) => [
      { kernel: "pictures/layer_norm", args, grid: [args.tokens], threads: 128 },
    ],
    Bias: (args) => [{ kernel: "pictures/add_bias", args, grid: [args.tokens], threads: 256 }],
    PatchAttention: (op) => patchAttention(op, scratch),
  };
}
