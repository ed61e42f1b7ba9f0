// The launches that only move data.

import type { HostMemory } from "@moraine/cuda-runtime";
import { later, type Pointer } from "../../ops/memory.ts";
import { threadEach, type KernelCall, type Lowering } from "./kernels.ts";

/** Where kernels find pinned memory that may not exist yet. */
export const onDevice = (memory: () => HostMemory): Pointer => later(() => memory().address);

/** Where the CPU's operations find it. */
export const onHost = ({ hostAddress }: HostMemory): Pointer => ({ address: hostAddress });

export function copyBytes(target: Pointer, source: Pointer, bytes: number): KernelCall {
  const args = { source, target, bytes };
  return { kernel: "rows/copy_bytes", struct: "CopyArgs", args, ...threadEach(bytes / 16) };
}

export const remember: Lowering<"Remember"> = (args) => [
  {
    kernel: "rows/remember",
    struct: "RememberArgs",
    args,
    grid: [Math.ceil(args.width / 256), Math.min(args.tokens, args.history.length)],
    threads: 256,
  },
];
