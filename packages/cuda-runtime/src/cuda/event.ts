// CUDA events.

import type { DeviceEvent } from "../device.ts";
import { DeviceError } from "../errors.ts";
import { own, Owned } from "../resource.ts";
import { type Context, ignoringCudaErrors } from "./context.ts";

const EVENT_DISABLE_TIMING = 2;

export class CudaEvent extends Owned implements DeviceEvent {
  #handle: number | undefined;
  /** The wait for the handle's latest recording, while somebody waits. */
  #waiting: Promise<void> | undefined;

  constructor(
    private readonly context: Context,
    private readonly timing: boolean,
  ) {
    super(context.scope, "event");
  }

  get done(): boolean {
    this.checkLive();
    return this.#handle === undefined || this.context.driver.cuEventQuery(this.#handle);
  }

  async synchronize(): Promise<void> {
    this.checkLive();
    this.context.checkNotCapturing("synchronize");
    if (this.#handle === undefined) return;
    const waiting = (this.#waiting ??= this.context.reach(this.#handle));
    try {
      await waiting;
    } finally {
      if (this.#waiting === waiting) this.#waiting = undefined;
    }
  }

  millisecondsSince(start: DeviceEvent): number {
    const [from, to] = [start, this].map((given) => {
      const event = own(this.scope, CudaEvent, given);
      if (event.timing && event.#handle !== undefined && event.done) return event.#handle;
      throw new DeviceError("Timing needs done events with `timing`");
    });
    return this.context.driver.cuEventElapsedTime(from, to);
  }

  recordOn(stream: number): void {
    // A wait is for the recording that it saw, so it keeps that handle and we take another.
    if (this.#waiting) this.release();
    this.#handle ??= this.context.driver.cuEventCreate(this.timing ? 0 : EVENT_DISABLE_TIMING);
    this.context.driver.cuEventRecord(this.#handle, stream);
  }

  holdBack(stream: number): void {
    if (this.#handle !== undefined) this.context.driver.cuStreamWaitEvent(stream, this.#handle, 0);
  }

  protected release(): void {
    const handle = this.#handle;
    if (handle === undefined) return;
    const destroy = () => ignoringCudaErrors(() => this.context.driver.cuEventDestroy(handle));
    if (this.#waiting) void this.scope.track(this.#waiting.then(destroy, destroy));
    else destroy();
    this.#handle = this.#waiting = undefined;
  }
}
