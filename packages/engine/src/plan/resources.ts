// Chooses the device, and finds out what it and the machine have to offer.

import { totalmem } from "node:os";
import { CudaError, type CudaDevice, DeviceError, openCudaDevice } from "@moraine/cuda-runtime";
import type { Card } from "../backend/cuda/card.ts";
import { kernelsAreBuilt } from "../backend/cuda/kernels.ts";
import { EngineError } from "../errors.ts";
import type { LoadHooks, RuntimeOptions } from "../options.ts";
import { gib, GIB, MIB } from "../sizes.ts";
import { freeRam } from "./machine.ts";

/** What the machine offers. `vram` is absent for the CPU. */
export interface Resources {
  readonly vram?: { readonly budget: number; readonly context: number; readonly card: Card };
  /** For the whole process. */
  readonly ram: number;
  /** What defaults are a part of: the machine's RAM, or the limit that was given. */
  readonly allRam: number;
  /** Where the machine offers less than was asked for. */
  readonly notes: readonly string[];
}

/** VRAM left for other programs. A desktop's need changes, and an overfull card pages silently. */
const VRAM_MARGIN = { headless: 384 * MIB, display: 768 * MIB };
const RAM_MARGIN = 4 * GIB;
const OLDEST_CAPABILITY = 80;

/** The driver's share: mostly a stack for every thread that the card can hold. */
const contextBytes = (multiprocessors: number): number => (256 + 2.1 * multiprocessors) * MIB;
/** What it takes besides: kernels, graphs, the page tables of pinned RAM, rounding to pages. */
const DRIVER_BYTES = 160 * MIB;

/** The GPU, or why there is none to use. `isAbsent` if nothing suggests that there should be one. */
async function tryGpu(): Promise<CudaDevice | { obstacle: string; isAbsent?: boolean }> {
  let gpu: CudaDevice;
  try {
    gpu = openCudaDevice();
  } catch (error) {
    if (!(error instanceof CudaError || error instanceof DeviceError)) throw error;
    const isAbsent =
      !process.env.MORAINE_CUDA_DRIVER && /No such file|not be found|NO_DEVICE/.test(error.message);
    return {
      obstacle: isAbsent
        ? "no NVIDIA driver or GPU was found"
        : `the driver fails (${error.message})`,
      isAbsent,
    };
  }
  if (kernelsAreBuilt() && gpu.computeCapability >= OLDEST_CAPABILITY) return gpu;
  await gpu.close();
  return {
    obstacle: kernelsAreBuilt()
      ? `the ${gpu.name} is older than compute capability 8.0`
      : "this build has no CUDA kernels",
  };
}

/** Where a GPU is there or was counted on, `log` hears why it goes unused. */
export async function openGpu(
  { device, vramGib }: RuntimeOptions,
  log?: LoadHooks["log"],
): Promise<CudaDevice | undefined> {
  if (device === "cpu") return undefined;
  const found = await tryGpu();
  if (!("obstacle" in found)) return found;
  const { obstacle, isAbsent } = found;
  if (device === "cuda") throw new EngineError("unsupported", `CUDA is not available: ${obstacle}`);
  if (vramGib || !isAbsent) log?.(`This runs on the CPU, since ${obstacle}; see "moraine doctor".`);
  return undefined;
}

function measureRam({ ramGib }: RuntimeOptions): Omit<Resources, "vram"> {
  const free = freeRam() + process.memoryUsage.rss();
  if (ramGib === undefined) {
    const allRam = Math.min(totalmem(), process.constrainedMemory() || Infinity);
    return { ram: free - Math.min(RAM_MARGIN, free / 4), allRam, notes: [] };
  }
  const ram = Math.min(ramGib * GIB, free);
  const notes =
    ram < ramGib * GIB ? [`Only ${gib(free)} of RAM is free, which is less than --ram-gib.`] : [];
  return { ram, allRam: ram, notes };
}

export function measure(gpu: CudaDevice | undefined, options: RuntimeOptions): Resources {
  const host = measureRam(options);
  if (!gpu) return host;
  const { vramGib } = options;
  const { free, total } = gpu.memory();
  // Other programs count as used too, so that is only an upper bound on our own context.
  const context = Math.min(total - free, contextBytes(gpu.multiprocessors));
  const margin = gpu.drivesDisplay ? VRAM_MARGIN.display : vramGib ? 0 : VRAM_MARGIN.headless;
  const budget = Math.min((vramGib ?? Infinity) * GIB, free + context - margin);
  const besides = margin > 0 ? ", beside a margin for the display" : "";
  const shortage = `Only ${gib(budget)} of VRAM is free${besides}, which is less than --vram-gib.`;
  const notes = vramGib && budget < vramGib * GIB ? [...host.notes, shortage] : host.notes;
  return {
    ...host,
    notes,
    vram: { budget, context: Math.ceil(context + DRIVER_BYTES), card: gpu },
  };
}

/** For planning on a machine with no GPU: a gaming card, with the given budget. */
export function imagine(vramGib: number, options: RuntimeOptions): Resources {
  const card = { multiprocessors: 48, sharedBytesPerBlock: 99 * 1024 };
  const context = Math.ceil(contextBytes(card.multiprocessors) + DRIVER_BYTES);
  return { ...measureRam(options), vram: { budget: vramGib * GIB, context, card } };
}
