// The host device's streams and events: checked fronts for the scheduler's queues and fences.

import { copyOnThreads, describeCopies, systemCall } from "../base-device.ts";
import type { DeviceEvent, HostMemory, HostStream, Memory } from "../device.ts";
import { checkInteger, DeviceError } from "../errors.ts";
import { type HostSlice, writable } from "../memory.ts";
import { native } from "../native.ts";
import { own, Owned, type Scope } from "../resource.ts";
import { type Fence, Queue, type Scheduler, type Task } from "./scheduler.ts";

/** Copying this much on the event loop is quicker than handing it to a thread. */
const INLINE_COPY_BYTES = 256 * 1024;

/** "now" makes `copy` throw. "later" fails the stream when the copy's turn comes. */
export type CopyFault = (copy: { target: Memory; source: Memory }) => "now" | "later" | undefined;

/** Runs the copies that `describeCopies` gave, on this thread. */
export function copyInline(fields: Float64Array): void {
  for (let at = 0; at < fields.length; at += 3) {
    systemCall(() => native().copy(fields[at], fields[at + 2], fields[at + 1]));
  }
}

/** Waits for the fence, and throws what went wrong before it. */
export async function pass(scheduler: Scheduler, fence: Fence): Promise<void> {
  await scheduler.reach(fence);
  if (fence.failure) throw fence.failure.error;
}

export class QueueEvent extends Owned implements DeviceEvent {
  fence: Fence | undefined;

  constructor(
    scope: Scope,
    private readonly scheduler: Scheduler,
    readonly timing: boolean,
  ) {
    super(scope, "event");
  }

  get done(): boolean {
    this.checkLive();
    if (this.fence && !this.scheduler.poll(this.fence)) return false;
    if (this.fence?.failure) throw this.fence.failure.error;
    return true;
  }

  async synchronize(): Promise<void> {
    this.checkLive();
    if (this.fence) await pass(this.scheduler, this.fence);
  }

  millisecondsSince(start: DeviceEvent): number {
    const [from, to] = [start, this].map((event) => {
      const { timing, fence } = own(this.scope, QueueEvent, event);
      if (!timing || !fence?.done) throw new DeviceError("Timing needs done events with `timing`");
      return fence.milliseconds;
    });
    return to - from;
  }

  protected release(): void {}
}

export class QueueStream extends Owned implements HostStream {
  readonly #queue = new Queue();

  constructor(
    scope: Scope,
    private readonly scheduler: Scheduler,
    private readonly failCopy: CopyFault | undefined,
  ) {
    super(scope, "stream");
  }

  run(task: Task): void {
    this.#checkAccepting();
    this.scheduler.push(this.#queue, { run: task });
  }

  copy(target: Memory, source: Memory): void {
    const copy = { target: target as HostMemory, source: source as HostMemory };
    const fields = describeCopies(this.scope, [copy]);
    const fault = this.failCopy?.(copy);
    const fail = () => {
      throw new DeviceError(`A copy of ${source.bytes} bytes failed, as \`failCopy\` asked`);
    };
    if (fault === "now") fail();
    // Threads would make the hostile order depend on more than its seed.
    const inline = this.scheduler.random || source.bytes <= INLINE_COPY_BYTES;
    this.run(fault === "later" ? fail : () => (inline ? copyInline : copyOnThreads)(fields));
  }

  fill(target: Memory, byte: number): void {
    const { hostAddress, bytes } = writable(this.scope, target) as HostSlice;
    checkInteger("A byte", byte, 255);
    this.run(() => native().fill(hostAddress, bytes, byte));
  }

  record(event: DeviceEvent): void {
    this.#checkAccepting();
    own(this.scope, QueueEvent, event).fence = this.scheduler.fence(this.#queue);
  }

  wait(event: DeviceEvent): void {
    this.#checkAccepting();
    const { fence } = own(this.scope, QueueEvent, event);
    if (fence) this.scheduler.push(this.#queue, { await: fence });
  }

  async synchronize(): Promise<void> {
    this.checkLive();
    await pass(this.scheduler, this.scheduler.fence(this.#queue, true));
  }

  #checkAccepting(): void {
    this.checkLive();
    this.scope.checkOpen();
  }

  /** Work that is queued still runs. */
  protected release(): void {}
}
