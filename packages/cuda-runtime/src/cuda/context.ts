// What a CUDA device's objects share: the driver, the capture in progress, and waiting.

import { setImmediate, setTimeout } from "node:timers";
import { CudaError, DeviceError } from "../errors.ts";
import type { Driver } from "../native.ts";
import type { Owned, Scope } from "../resource.ts";

/** A wait this young is polled on every turn of the event loop; an older one each millisecond. */
const SPIN_MILLISECONDS = 50;

/** For giving things back: after a kernel's fault every call fails, and teardown must go on. */
export function ignoringCudaErrors(action: () => void): void {
  try {
    action();
  } catch (error) {
    if (!(error instanceof CudaError)) throw error;
  }
}

export class Context {
  /** While a graph is captured: the memory and the modules that it uses. */
  captured: Set<Owned> | undefined;
  readonly #afterCapture: (() => void)[] = [];

  constructor(
    readonly driver: Driver,
    readonly scope: Scope,
    readonly canOverlap: boolean,
  ) {}

  checkNotCapturing(what: string): void {
    if (this.captured) throw new DeviceError(`Cannot ${what} while a graph is being captured`);
  }

  endCapture(): void {
    this.captured = undefined;
    for (const action of this.#afterCapture.splice(0)) this.whenIdle(action);
  }

  /** Blocks until the device is idle, as the driver itself does when it frees memory. */
  whenIdle(action: () => void): void {
    if (this.captured) {
      this.#afterCapture.push(action); // synchronising would void the capture
      return;
    }
    ignoringCudaErrors(() => this.driver.cuCtxSynchronize());
    ignoringCudaErrors(action);
  }

  /**
   * Resolves when the event is done. The event loop polls it between its other work, which notices
   * within microseconds; a thread that waited for us would first have to wake the loop.
   */
  reach(event: number): Promise<void> {
    const start = performance.now();
    const reached = new Promise<void>((resolve, reject) => {
      const poll = () => {
        try {
          if (this.driver.cuEventQuery(event)) resolve();
          else if (performance.now() - start < SPIN_MILLISECONDS) setImmediate(poll);
          else setTimeout(poll, 1);
        } catch (error) {
          reject(error);
        }
      };
      poll();
    });
    return this.scope.track(reached);
  }
}
