// The shapes that the CUDA kernels do not take. Recording refuses them, so planning already does.

import { EngineError } from "../../errors.ts";
import { MAX_EXPERTS } from "../../ops/native.gen.ts";
import type { Operations } from "../../ops/operations.ts";

export function requireOnCuda(holds: boolean, feature: string, remedy = "use --device cpu"): void {
  if (holds) return;
  throw new EngineError("unsupported", `${feature} is not supported on CUDA; ${remedy}`);
}

/** A width that a kernel is built for. */
export function builtWidth<const Width>(width: number, widths: Width[], what: string): Width {
  requireOnCuda(widths.includes(width as Width), `${what} of ${width}`);
  return width as Width;
}

export function deltaWidth({ width, taps }: Operations["DeltaNet"]): 32 | 64 | 128 {
  requireOnCuda(taps <= 16, "a DeltaNet convolution of more than 16 taps");
  return builtWidth(width, [32, 64, 128], "a DeltaNet head width");
}

export function requireRoutable({ bank }: Operations["Experts"]): void {
  requireOnCuda(bank.experts <= MAX_EXPERTS, "a layer of more than 1,024 experts");
}
