// The kernels that were built ahead of time, and how one is launched.

import { readFileSync } from "node:fs";
import type { CudaDevice, CudaStream, Kernel, Launch, Module } from "@moraine/cuda-runtime";
import { KERNELS, type Structs } from "../../ops/native.gen.ts";
import type { Operations } from "../../ops/operations.ts";
import { findBuilt } from "../addon.ts";
import { pack } from "../structs.ts";

export interface LaunchShape extends Pick<Launch, "grid" | "sharedBytes"> {
  readonly threads: number;
  /** The weights and state that it has to read from VRAM, in bytes. They set its floor. */
  readonly reads?: number;
  /** What a benchmark calls its time, where the kernel's name would not tell. */
  readonly part?: string;
}

export type KernelName = keyof typeof KERNELS;

/** The kernels that take a struct. */
export type KernelOf<Struct> = {
  [Name in KernelName]: (typeof KERNELS)[Name] extends Struct ? Name : never;
}[KernelName];

export type KernelCall = LaunchShape &
  {
    [Struct in (typeof KERNELS)[KernelName]]: {
      readonly kernel: KernelOf<Struct>;
      readonly args: Structs[Struct];
    };
  }[(typeof KERNELS)[KernelName]];

/** The launches that carry out an operation. */
export type Lowering<Name extends keyof Operations> = (args: Operations[Name]) => KernelCall[];

export const kernelsAreBuilt = (): boolean => findBuilt("rows.fatbin") !== undefined;

/** A grid with a thread for each of `count` things. */
export function threadEach(count: number): LaunchShape {
  return { grid: [Math.ceil(count / 256)], threads: 256 };
}

export class Kernels {
  private readonly kernels: Record<string, Kernel> = {};

  /** Loads them all now, so that none needs VRAM later. */
  constructor(device: CudaDevice) {
    const modules: Record<string, Module> = {};
    for (const path of Object.keys(KERNELS)) {
      const [file, name] = path.split("/");
      modules[file] ??= device.loadModule(readFileSync(findBuilt(`${file}.fatbin`)!));
      this.kernels[path] = modules[file].kernel(name);
    }
  }

  launch(stream: CudaStream, call: KernelCall, overlap = false): void {
    const { kernel, args, grid, threads, sharedBytes } = call;
    const parameters = pack(KERNELS[kernel], args);
    stream.launch(this.kernels[kernel], {
      grid,
      block: [threads],
      sharedBytes,
      parameters,
      overlap,
    });
  }
}
