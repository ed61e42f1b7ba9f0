// The shapes that the CUDA kernels do not take. Recording refuses them, so planning already does.

import { EngineError } from "../../errors.ts";
import type { Operations } from "../../ops/operations.ts";

export function requireOnCuda(holds: boolean, feature: string, remedy = "use --device cpu"): void {
  if (holds) return;
  throw new EngineError("unsupported", `${feature} is not supported on CUDA; ${remedy}`);
}

export function requireDeltaShape({ width, taps }: Operations["DeltaNet"]): void {
  requireOnCuda([32, 64, 128].includes(width), `a DeltaNet head width of ${width}`);
  requireOnCuda(taps <= 16, "a DeltaNet convolution of more than 16 taps");
}

export function requireRoutable({ bank }: Operations["Experts"]): void {
  requireOnCuda(bank.experts <= 1024, "a layer of more than 1,024 experts");
}
