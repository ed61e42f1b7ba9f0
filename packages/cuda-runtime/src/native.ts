// The addon's exports, loaded at first use. It trusts its arguments: the callers check them.
// This file stays directly in src/, where the addon is as far away as it is from dist/.

import { createRequire } from "node:module";
import { type CudaError, systemError } from "./errors.ts";

/** The driver's calls under their own names, with results returned. Handles are numbers. */
export interface Driver {
  cuInit(flags: 0): void;
  cuDeviceGetCount(): number;
  cuDeviceGet(ordinal: number): number;
  cuDeviceGetName(device: number): string;
  cuDeviceGetAttribute(attribute: number, device: number): number;
  /** Every later call through this object runs in that context. */
  cuDevicePrimaryCtxRetain(device: number): void;
  cuDevicePrimaryCtxRelease(device: number): void;
  cuCtxSynchronize(): void;

  cuMemGetInfo(): [free: number, total: number];
  cuMemAlloc(bytes: number): number;
  cuMemFree(address: number): void;
  /** The device's address of the RAM, or 0 if the system refuses to pin it. */
  pin(hostAddress: number, bytes: number): Promise<number>;
  cuMemHostUnregister(hostAddress: number): void;
  cuMemcpyAsync(target: number, source: number, bytes: number, stream: number): void;
  cuMemcpyHtoDAsync(target: number, source: number, bytes: number, stream: number): void;
  cuMemcpyDtoHAsync(target: number, source: number, bytes: number, stream: number): void;
  cuMemcpyDtoDAsync(target: number, source: number, bytes: number, stream: number): void;
  cuMemsetD8Async(target: number, byte: number, bytes: number, stream: number): void;

  cuStreamCreate(flags: number): number;
  cuStreamDestroy(stream: number): void;
  cuStreamWaitEvent(stream: number, event: number, flags: 0): void;
  cuEventCreate(flags: number): number;
  cuEventDestroy(event: number): void;
  cuEventRecord(event: number, stream: number): void;
  cuEventQuery(event: number): boolean;
  cuEventElapsedTime(start: number, end: number): number;

  cuModuleLoadData(image: Uint8Array): number;
  cuModuleUnload(module: number): void;
  cuModuleGetFunction(module: number, name: string): number;
  parameterBytes(kernel: number): number;
  cuFuncSetAttribute(kernel: number, attribute: number, value: number): void;
  cuLaunchKernelEx(
    kernel: number,
    stream: number,
    gridX: number,
    gridY: number,
    gridZ: number,
    blockX: number,
    blockY: number,
    blockZ: number,
    sharedBytes: number,
    overlap: boolean,
    parameters: Uint8Array,
    parameterBytes: number,
  ): void;

  cuStreamBeginCapture(stream: number, mode: number): void;
  cuStreamEndCapture(stream: number): number;
  cuGraphInstantiateWithFlags(graph: number, flags: 0): number;
  cuGraphUpload(executable: number, stream: number): void;
  cuGraphLaunch(executable: number, stream: number): void;
  cuGraphDestroy(graph: number): void;
  cuGraphExecDestroy(executable: number): void;
}

interface Addon {
  mapAnonymous(bytes: number): number;
  unmap(address: number, bytes: number): void;
  mapFile(path: string, direct: boolean): [address: number, bytes: number];
  checkFile(address: number): void;
  unmapFile(address: number): void;
  readonly copyFunction: number;
  touch(address: number, bytes: number, threads: number): Promise<unknown>;
  view(address: number, bytes: number): ArrayBuffer;
  detach(buffer: ArrayBuffer): void;
  fill(target: number, bytes: number, byte: number): void;
  copy(target: number, bytes: number, source: number): void;
  /** Three fields a copy: target, source and bytes. */
  copyMany(fields: Float64Array, threads: number, background: boolean): Promise<unknown>;
  openDriver(library: string, errorClass: typeof CudaError): Driver;
}

let addon: Addon | undefined;

export function native(): Addon {
  try {
    return (addon ??= createRequire(import.meta.url)(
      `../build/Release/cuda_runtime${process.platform === "win32" ? ".win32" : ""}.node`,
    ) as Addon);
  } catch (cause) {
    throw systemError(cause, "The native addon does not load; `pnpm build` builds it. ");
  }
}
