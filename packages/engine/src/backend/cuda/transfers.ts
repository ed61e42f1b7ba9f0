// The steps that only move data.

import type { Pointer, Region } from "../../ops/memory.ts";
import { threadEach, type KernelCall, type Lowering } from "./kernels.ts";

/** A copy between control RAM and the device, of all of `source`. */
export interface Transfer {
  readonly target: Region;
  readonly source: Region;
}

export function copyBytes(target: Pointer, source: Pointer, bytes: number): KernelCall {
  return {
    kernel: "rows/copy_bytes",
    args: { source, target, bytes },
    ...threadEach(bytes / 16),
    part: "inputs and outputs",
  };
}

/** A kernel makes a transfer, so that it does not queue behind experts on the copy engine. */
export function asLaunch(step: KernelCall | Transfer): KernelCall {
  return "kernel" in step ? step : copyBytes(step.target, step.source, step.source.bytes);
}

export const remember: Lowering<"Remember"> = (args) => [
  {
    kernel: "rows/remember",
    args,
    grid: [Math.ceil(args.width / 256), Math.min(args.tokens, args.history.length)],
    threads: 256,
  },
];
