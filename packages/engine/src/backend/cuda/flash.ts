// The launch of flash.cu.

import { FLASH_KEYS, FLASH_ROWS, PATCH_HEAD_WIDTH, type Structs } from "../../ops/native.gen.ts";
import type { KernelCall } from "./kernels.ts";

export function flash(build: 64 | 128 | 256 | "patches", args: Structs["FlashLaunch"]): KernelCall {
  const [tokens, heads, kvHeads] = [args.tokens, args.heads, args.kvHeads].map(Number);
  // A row that is too short to be shuffled over the banks is padded.
  const width = build === "patches" ? PATCH_HEAD_WIDTH + 8 : build;
  return {
    kernel: `flash/flash_${build}`,
    args,
    grid: [Math.ceil((tokens * heads) / kvHeads / FLASH_ROWS), kvHeads],
    threads: width > 128 ? 2 * FLASH_ROWS : FLASH_ROWS,
    sharedBytes: 2 * width * (FLASH_ROWS + 2 * FLASH_KEYS),
  };
}
