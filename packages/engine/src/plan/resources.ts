// Chooses the device, and finds out what it and the machine have to offer.

import { cudaAvailable, openCudaDevice, type CudaDevice } from "@moraine/cuda-runtime";
import { kernelsAreBuilt } from "../backend/cuda/kernels.ts";
import { EngineError } from "../errors.ts";
import type { LoadHooks, RuntimeOptions } from "../options.ts";
import { freeRam } from "./free-ram.ts";
import { GIB, MIB } from "./sizes.ts";

/** What the machine offers. `vram` is absent for the CPU. */
export interface Resources {
  readonly vram?: { readonly budget: number; readonly context: number };
  readonly ram: number;
}

/** Without a budget, this much VRAM is left for a display and for other programs. */
const VRAM_MARGIN = 384 * MIB;
const OLDEST_CAPABILITY = 80;

/** The driver's share: mostly a stack for every thread that the card can hold. */
const contextBytes = (multiprocessors: number): number => (256 + 2.1 * multiprocessors) * MIB;
/** What is loaded later: kernels, graphs, the page tables of pinned RAM, rounding to pages. */
const LATE_BYTES = 112 * MIB;

/** Why CUDA cannot be used, if it cannot. */
export function cudaObstacle(): string | undefined {
  if (!kernelsAreBuilt()) return "this build has no CUDA kernels (it found no nvcc 12 or later)";
  return cudaAvailable() ? undefined : "no NVIDIA driver or GPU was found";
}

/** Where a GPU is there or was counted on, `log` hears why it goes unused. */
export async function openGpu(
  { device, vramGib }: RuntimeOptions,
  log?: LoadHooks["log"],
): Promise<CudaDevice | undefined> {
  if (device === "cpu") return undefined;
  let obstacle = cudaObstacle();
  if (!obstacle) {
    const gpu = openCudaDevice();
    if (gpu.computeCapability >= OLDEST_CAPABILITY) return gpu;
    obstacle = `the ${gpu.name} is older than compute capability 8.0`;
    await gpu.close();
  }
  if (device === "cuda") throw new EngineError("unsupported", `CUDA is not available: ${obstacle}`);
  if (vramGib || cudaAvailable())
    log?.(`This runs on the CPU, since ${obstacle}; see "moraine doctor".`);
  return undefined;
}

export function measure(gpu: CudaDevice | undefined, { vramGib }: RuntimeOptions): Resources {
  if (!gpu) return { ram: freeRam() };
  const { free, total } = gpu.memory();
  // Other programs count as used too, so that is only an upper bound on our own context.
  const context = Math.min(total - free, contextBytes(gpu.multiprocessors));
  const offered = free + context;
  const budget = vramGib ? Math.min(vramGib * GIB, offered) : offered - VRAM_MARGIN;
  return { vram: { budget, context: Math.ceil(context + LATE_BYTES) }, ram: freeRam() };
}

/** For planning on a machine with no GPU: a large card, with the given budget. */
export function imagine(vramGib: number): Resources {
  const context = Math.ceil(contextBytes(132) + LATE_BYTES);
  return { vram: { budget: vramGib * GIB, context }, ram: freeRam() };
}
