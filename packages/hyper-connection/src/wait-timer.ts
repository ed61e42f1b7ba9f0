// Times how long streams stand waiting, on the device's clock and without holding anything up.

import type { Device, DeviceEvent, Stream } from "@moraine/cuda-runtime";

type Span = readonly [before: DeviceEvent, after: DeviceEvent];

export class WaitTimer {
  #milliseconds = 0;
  readonly #running: Span[] = [];
  readonly #spare: Span[] = [];

  constructor(private readonly device: Device) {}

  get milliseconds(): number {
    this.collect();
    return this.#milliseconds;
  }

  wait(stream: Stream, event: DeviceEvent): void {
    const stamp = () => this.device.createEvent({ timing: true });
    const span = this.#spare.pop() ?? [stamp(), stamp()];
    this.#running.push(span);
    stream.record(span[0]);
    stream.wait(event);
    stream.record(span[1]);
  }

  /** Adds up the waits that are over, so that their events can be used again. */
  collect(): void {
    while (this.#running.length > 0) {
      const [before, after] = this.#running[0];
      try {
        if (!after.done) return;
        this.#milliseconds += after.millisecondsSince(before);
      } catch {
        // The stream failed, and tells its owner so. This wait goes uncounted.
      }
      this.#spare.push(this.#running.shift()!);
    }
  }

  free(): void {
    this.collect();
    for (const event of [...this.#running.splice(0), ...this.#spare].flat()) event.free();
  }
}
