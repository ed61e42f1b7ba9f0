// Loaded code: modules, and the launching of their kernels.

import type { Kernel, Launch, Module } from "../device.ts";
import { checkInteger, DeviceError } from "../errors.ts";
import { Owned } from "../resource.ts";
import type { Context } from "./context.ts";

const FUNC_MAX_DYNAMIC_SHARED_BYTES = 8;
const FUNC_SHARED_CARVEOUT_PERCENT = 9;
/** A C struct may end in this much padding, which the driver refuses. */
const MAX_PADDING_BYTES = 15;
const MAX_COUNT = 2 ** 31 - 1;

export class CudaModule extends Owned implements Module {
  readonly #kernels = new Map<string, CudaKernel>();

  /** The driver may read `image` again when it loads a kernel, so it lives as long as we do. */
  private constructor(
    readonly context: Context,
    readonly handle: number,
    readonly image: Uint8Array,
  ) {
    super(context.scope, "module");
  }

  static load(context: Context, source: Uint8Array): CudaModule {
    // The driver wants binaries aligned, and PTX ended by a zero.
    const image = new Uint8Array(new ArrayBuffer(source.length + 1));
    image.set(source);
    return new CudaModule(context, context.driver.cuModuleLoadData(image), image);
  }

  kernel(name: string): Kernel {
    this.checkLive();
    let kernel = this.#kernels.get(name);
    if (!kernel) this.#kernels.set(name, (kernel = new CudaKernel(this, name)));
    return kernel;
  }

  protected release(): void {
    this.context.whenIdle(() => this.context.driver.cuModuleUnload(this.handle));
  }
}

export class CudaKernel implements Kernel {
  readonly #handle: number;
  readonly #parameterBytes: number;
  #sharedLimit = 0;
  #overlaps = false;

  constructor(
    readonly module: CudaModule,
    readonly name: string,
  ) {
    this.#handle = module.context.driver.cuModuleGetFunction(module.handle, name);
    this.#parameterBytes = module.context.driver.parameterBytes(this.#handle);
  }

  launchOn(stream: number, { grid, block, sharedBytes = 0, parameters, overlap }: Launch): void {
    const { driver, canOverlap } = this.module.context;
    const padding = parameters.length - this.#parameterBytes;
    if (padding < 0 || padding > MAX_PADDING_BYTES) {
      throw new DeviceError(
        `${this.name} takes ${this.#parameterBytes} bytes of parameters, not ${parameters.length}`,
      );
    }
    for (const count of grid) checkInteger("A grid's side", count ?? 1, MAX_COUNT);
    for (const count of block) checkInteger("A block's side", count ?? 1, MAX_COUNT);
    checkInteger("The size of shared memory", sharedBytes, MAX_COUNT);

    try {
      if (sharedBytes > this.#sharedLimit) {
        driver.cuFuncSetAttribute(this.#handle, FUNC_MAX_DYNAMIC_SHARED_BYTES, sharedBytes);
        this.#sharedLimit = sharedBytes;
      }
      // Kernels share a multiprocessor only if they split its cache the same way.
      if (canOverlap && overlap && !this.#overlaps) {
        driver.cuFuncSetAttribute(this.#handle, FUNC_SHARED_CARVEOUT_PERCENT, 100);
        this.#overlaps = true;
      }
      driver.cuLaunchKernelEx(
        this.#handle,
        stream,
        grid[0],
        grid[1] ?? 1,
        grid[2] ?? 1,
        block[0],
        block[1] ?? 1,
        block[2] ?? 1,
        sharedBytes,
        canOverlap && overlap === true,
        parameters,
        this.#parameterBytes,
      );
    } catch (error) {
      const shape = `grid ${grid.join("×")}, block ${block.join("×")}, ${sharedBytes} shared bytes`;
      (error as Error).message += `, launching ${this.name} (${shape})`;
      throw error;
    }
  }
}
