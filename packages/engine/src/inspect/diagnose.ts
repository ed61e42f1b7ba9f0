// What this build and this machine can do. It gathers facts; `moraine doctor` judges them.

import { readdirSync, readFileSync } from "node:fs";
import { availableParallelism, totalmem } from "node:os";
import { dirname, join } from "node:path";
import { type CudaDevice, openCudaDevice } from "@moraine/cuda-runtime";
import { addon, findBuilt } from "../backend/addon.ts";
import { copyRate } from "../backend/copy-rate.ts";
import { EngineError } from "../errors.ts";
import { freeRam } from "../plan/machine.ts";
import { GIB, MIB } from "../sizes.ts";

export interface DiagnoseOptions {
  /** How much RAM to try to pin. Default: 40. It never takes over three quarters of what is free. */
  pinGib?: number;
  signal?: AbortSignal;
  onProgress?: (doneBytes: number, totalBytes: number) => void;
}

/** A part that does not work, and the system's reason. */
export interface Unavailable {
  error: string;
}

export interface GpuDiagnosis {
  name: string;
  /** Major × 10 + minor, such as 86. */
  computeCapability: number;
  vram: { free: number; total: number };
  /** Why the driver refuses this build's kernels, if it does. */
  kernelError?: string;
  pinning: { tried: number; pinned: number };
  /** Bytes a second between pinned RAM and VRAM. Absent if nothing can be pinned. */
  link?: { toDevice: number; toHost: number };
}

export interface Diagnosis {
  /** What the CUDA kernels were compiled for: "sm_86" is machine code, "compute_80" PTX. */
  kernels: string[];
  /** The instruction sets that the CPU kernels can use here, best first. */
  cpu: { threads: number; instructionSets: readonly string[] } | Unavailable;
  ram: { free: number; total: number };
  gpu: GpuDiagnosis | Unavailable;
}

const PIN_STEP = 256 * MIB;
const LINK_BYTES = 64 * MIB;
const LINK_COPIES = 8;

/** A fatbin is a header, then for each image a header of its own and a payload. */
export function fatbinTargets(fatbin: Buffer): string[] {
  const targets = [];
  for (let at = fatbin.readUInt16LE(6); at < fatbin.length;) {
    const isPtx = fatbin.readUInt16LE(at) === 1;
    targets.push(`${isPtx ? "compute" : "sm"}_${fatbin.readUInt32LE(at + 28)}`);
    at += Math.max(1, fatbin.readUInt32LE(at + 4) + fatbin.readUInt32LE(at + 8));
  }
  return targets;
}

function readFatbins(): Buffer[] {
  const one = findBuilt("rows.fatbin");
  if (!one) return [];
  const names = readdirSync(dirname(one)).filter((name) => name.endsWith(".fatbin"));
  return names.map((name) => readFileSync(join(dirname(one), name)));
}

/** The targets that every kernel has. */
export function builtKernels(): string[] {
  const [first = [], ...others] = readFatbins().map(fatbinTargets);
  return first.filter((target) => others.every((targets) => targets.includes(target)));
}

const unavailable = (error: unknown): Unavailable => ({ error: (error as Error).message });

function diagnoseCpu(): Diagnosis["cpu"] {
  try {
    return { threads: availableParallelism(), instructionSets: addon().instructionSets };
  } catch (error) {
    return unavailable(error);
  }
}

/** The part of a diagnosis that needs no GPU and takes no time. */
export function describeBuild(): Pick<Diagnosis, "kernels" | "cpu"> {
  return { kernels: builtKernels(), cpu: diagnoseCpu() };
}

function kernelError(device: CudaDevice): string | undefined {
  try {
    for (const fatbin of readFatbins()) device.loadModule(fatbin).free();
    return undefined;
  } catch (error) {
    return unavailable(error).error;
  }
}

async function timeLink(device: CudaDevice): Promise<GpuDiagnosis["link"]> {
  const ram = await device.allocateHost(LINK_BYTES, { pin: true });
  if (!ram.pinned) return undefined;
  const vram = device.allocate(LINK_BYTES);
  const toDevice = await copyRate(device, vram, ram, LINK_COPIES);
  const toHost = await copyRate(device, ram, vram, LINK_COPIES);
  ram.free();
  return { toDevice, toHost };
}

/** What it pins stays so until the device closes. */
async function tryPinning(device: CudaDevice, options: DiagnoseOptions) {
  const { pinGib = 40, signal, onProgress } = options;
  const tried = Math.floor(Math.min(pinGib * GIB, 0.75 * freeRam()));
  let pinned = 0;
  while (pinned < tried && !signal?.aborted) {
    const part = await device.allocateHost(Math.min(PIN_STEP, tried - pinned), { pin: true });
    if (!part.pinned) break;
    onProgress?.((pinned += part.bytes), tried);
  }
  return { tried, pinned };
}

async function diagnoseGpu(options: DiagnoseOptions): Promise<Diagnosis["gpu"]> {
  let device: CudaDevice | undefined;
  try {
    device = openCudaDevice();
    return {
      name: device.name,
      computeCapability: device.computeCapability,
      vram: device.memory(),
      kernelError: kernelError(device),
      link: await timeLink(device),
      pinning: await tryPinning(device, options),
    };
  } catch (error) {
    return unavailable(error);
  } finally {
    await device?.close();
  }
}

/** A part that is absent or broken is reported, not thrown. */
export async function diagnose(options: DiagnoseOptions = {}): Promise<Diagnosis> {
  if (options.pinGib !== undefined && !(options.pinGib >= 0)) {
    throw new EngineError("invalid-option", "option pinGib: expected 0 or more");
  }
  const ram = { free: freeRam(), total: totalmem() };
  const gpu = await diagnoseGpu(options);
  options.signal?.throwIfAborted();
  return { kernels: builtKernels(), cpu: diagnoseCpu(), ram, gpu };
}
