// The CUDA device: the driver's primary context of one GPU.

import { BaseDevice, mapAnonymous } from "../base-device.ts";
import type {
  CudaDevice,
  CudaStream,
  DeviceBuffer,
  DeviceEvent,
  HostBuffer,
  Module,
} from "../device.ts";
import { checkInteger, CudaError, DeviceError, systemError } from "../errors.ts";
import { Allocation, deviceBuffer, hostBuffer } from "../memory.ts";
import { type Driver, native } from "../native.ts";
import { Context, ignoringCudaErrors } from "./context.ts";
import { CudaEvent } from "./event.ts";
import { CudaModule } from "./module.ts";
import { DriverStream } from "./stream.ts";

const DRIVER = process.platform === "win32" ? "nvcuda.dll" : "libcuda.so.1";

const ATTRIBUTE = {
  multiprocessors: 16,
  timeLimit: 17,
  major: 75,
  minor: 76,
  sharedBytesPerBlock: 97,
};
const PATTERN_BYTES = 2 ** 20;

function openDriver(): Driver {
  const addon = native();
  let driver: Driver;
  try {
    driver = addon.openDriver(process.env.MORAINE_CUDA_DRIVER || DRIVER, CudaError);
  } catch (cause) {
    throw systemError(cause, "Cannot load the NVIDIA driver: ");
  }
  driver.cuInit(0);
  return driver;
}

/** Whether there is a driver and a GPU. If not, `openCudaDevice` throws the reason. */
export function cudaAvailable(): boolean {
  try {
    return openDriver().cuDeviceGetCount() > 0;
  } catch (error) {
    if (error instanceof CudaError || error instanceof DeviceError) return false;
    throw error;
  }
}

export function openCudaDevice(ordinal = 0): CudaDevice {
  checkInteger("A GPU's number", ordinal);
  const driver = openDriver();
  const count = driver.cuDeviceGetCount();
  if (ordinal >= count)
    throw new DeviceError(`There is no GPU ${ordinal}: the driver sees ${count}`);
  return new DriverDevice(driver, driver.cuDeviceGet(ordinal));
}

class DriverDevice extends BaseDevice implements CudaDevice {
  readonly kind = "cuda";
  readonly name: string;
  readonly multiprocessors: number;
  readonly sharedBytesPerBlock: number;
  readonly drivesDisplay: boolean;
  readonly computeCapability: number;
  readonly #context: Context;
  readonly #patterns = new Map<number, HostBuffer>();

  constructor(
    private readonly driver: Driver,
    private readonly handle: number,
  ) {
    super();
    const attribute = (id: number) => driver.cuDeviceGetAttribute(id, handle);
    this.name = driver.cuDeviceGetName(handle);
    this.multiprocessors = attribute(ATTRIBUTE.multiprocessors);
    this.sharedBytesPerBlock = attribute(ATTRIBUTE.sharedBytesPerBlock);
    this.drivesDisplay = attribute(ATTRIBUTE.timeLimit) !== 0;
    this.computeCapability = 10 * attribute(ATTRIBUTE.major) + attribute(ATTRIBUTE.minor);
    driver.cuDevicePrimaryCtxRetain(handle);
    this.#context = new Context(driver, this.scope, this.computeCapability >= 90);
  }

  memory(): { free: number; total: number } {
    this.scope.checkOpen();
    const [free, total] = this.driver.cuMemGetInfo();
    return { free, total };
  }

  allocate(bytes: number): DeviceBuffer {
    this.scope.checkOpen();
    checkInteger("An allocation's size", bytes);
    const address = this.driver.cuMemAlloc(Math.max(bytes, 1));
    const giveBack = () => this.#context.whenIdle(() => this.driver.cuMemFree(address));
    return deviceBuffer(new Allocation(this.scope, { bytes, address, hostAddress: 0 }, giveBack));
  }

  loadModule(image: Uint8Array): Module {
    this.scope.checkOpen();
    return CudaModule.load(this.#context, image);
  }

  createStream(): CudaStream {
    this.scope.checkOpen();
    return new DriverStream(this.#context, (byte) => this.#pattern(byte));
  }

  createEvent({ timing = false } = {}): DeviceEvent {
    this.scope.checkOpen();
    return new CudaEvent(this.#context, timing);
  }

  #pattern(byte: number): HostBuffer {
    let pattern = this.#patterns.get(byte);
    if (!pattern) {
      const extent = { bytes: PATTERN_BYTES, address: 0, hostAddress: mapAnonymous(PATTERN_BYTES) };
      const giveBack = () =>
        this.whenUnused(() => native().unmap(extent.hostAddress, extent.bytes));
      pattern = hostBuffer(new Allocation(this.scope, extent, giveBack));
      pattern.view().fill(byte);
      this.#patterns.set(byte, pattern);
    }
    return pattern;
  }

  protected pin(hostAddress: number, bytes: number): Promise<number> {
    return this.driver.pin(hostAddress, Math.max(bytes, 1));
  }

  protected unpin(hostAddress: number): void {
    ignoringCudaErrors(() => this.driver.cuMemHostUnregister(hostAddress));
  }

  protected afterQueuedWork(action: () => void): void {
    this.#context.whenIdle(action);
  }

  protected finishQueuedWork(): Promise<unknown> {
    const streams = [...this.scope.resources].filter((owned) => owned instanceof DriverStream);
    return Promise.allSettled(streams.map((stream) => stream.synchronize()));
  }

  protected override async shutDown(): Promise<void> {
    await super.shutDown();
    ignoringCudaErrors(() => this.driver.cuDevicePrimaryCtxRelease(this.handle));
  }
}
