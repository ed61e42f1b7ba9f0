// The kernels that were built ahead of time, and how one is launched.

import { readFileSync } from "node:fs";
import type { CudaDevice, CudaStream, Kernel, Launch, Module } from "@moraine/cuda-runtime";
import type { Operations } from "../../ops/operations.ts";
import { findBuilt } from "../addon.ts";
import { pack } from "../structs.ts";

export interface KernelCall extends Pick<Launch, "grid" | "sharedBytes"> {
  /** Its file in native/cuda, then its name. */
  readonly kernel: `${string}/${string}`;
  readonly struct: string;
  readonly args: object;
  readonly threads: number;
  /** The weights and state that it has to read from VRAM, in bytes. They set its floor. */
  readonly reads?: number;
}

/** The launches that carry out an operation. */
export type Lowering<Name extends keyof Operations> = (args: Operations[Name]) => KernelCall[];

export const kernelsAreBuilt = (): boolean => findBuilt("rows.fatbin") !== undefined;

/** A grid with a thread for each of `count` things. */
export function threadEach(count: number): Pick<KernelCall, "grid" | "threads"> {
  return { grid: [Math.ceil(count / 256)], threads: 256 };
}

export class Kernels {
  private readonly modules = new Map<string, Module>();
  private readonly kernels = new Map<string, Kernel>();

  constructor(private readonly device: CudaDevice) {}

  /** Loads the kernel at first use, which must not be during a capture. */
  find(path: KernelCall["kernel"]): Kernel {
    let kernel = this.kernels.get(path);
    if (!kernel) {
      const [file, name] = path.split("/");
      if (!this.modules.has(file)) {
        this.modules.set(file, this.device.loadModule(readFileSync(findBuilt(`${file}.fatbin`)!)));
      }
      kernel = this.modules.get(file)!.kernel(name);
      this.kernels.set(path, kernel);
    }
    return kernel;
  }

  launch(stream: CudaStream, call: KernelCall, overlap = false): void {
    const { kernel, struct, args, grid, threads, sharedBytes } = call;
    const parameters = pack(struct, args);
    stream.launch(this.find(kernel), { grid, block: [threads], sharedBytes, parameters, overlap });
  }
}
