// Decides when the host device's queued work runs: at once, or in a seeded hostile order.
//
// In the hostile order each queue is either eager, and runs its work as soon as its waits allow,
// or lazy, and runs only what somebody waits for. Queues change their minds at random, so a missing
// wait soon has an eager queue on one side and a lazy one on the other.

import { clearTimeout, setImmediate, setTimeout } from "node:timers";

/** Work that nobody waits for still runs, once the device has been left alone this long. */
const NEGLECT_MILLISECONDS = 50;

export type Task = () => void | Promise<void>;

/** A point in a queue's order. */
export class Fence {
  done = false;
  /** What went wrong before this point, if anything did. */
  failure: { error: unknown } | undefined;
  milliseconds = 0;
  readonly listeners: (() => void)[] = [];

  constructor(
    readonly queue: Queue,
    readonly position: number,
  ) {}
}

type Step = { run: Task } | { await: Fence } | { signal: Fence; clearsFailure: boolean };

export class Queue {
  readonly steps = new Map<number, Step>();
  queued = 0;
  finished = 0;
  /** Somebody waits for the steps up to here. */
  wanted = 0;
  eager = true;
  busy = false;
  /** After a failure, tasks are dropped until a fence clears it. */
  failure: { error: unknown } | undefined;
}

/** Mulberry32: uniform in [0, 1). */
function seededRandom(seed: number): () => number {
  let state = seed | 0;
  return () => {
    state = (state + 0x6d2b79f5) | 0;
    let bits = Math.imul(state ^ (state >>> 15), state | 1);
    bits ^= bits + Math.imul(bits ^ (bits >>> 7), bits | 61);
    return ((bits ^ (bits >>> 14)) >>> 0) / 2 ** 32;
  };
}

export class Scheduler {
  /** Present in the hostile order only. */
  readonly random: (() => number) | undefined;
  readonly #unfinished = new Set<Queue>();
  #running = false;
  #neglect: NodeJS.Timeout | undefined;

  constructor(hostileSeed: number | undefined) {
    this.random = hostileSeed === undefined ? undefined : seededRandom(hostileSeed);
  }

  push(queue: Queue, step: Step): void {
    if (this.random && this.random() < (queue.queued === 0 ? 1 : 1 / 12)) {
      queue.eager = this.random() < 0.5;
    }
    queue.steps.set(queue.queued++, step);
    this.#unfinished.add(queue);
    this.#advance();
  }

  fence(queue: Queue, clearsFailure = false): Fence {
    const fence = new Fence(queue, queue.queued + 1);
    this.push(queue, { signal: fence, clearsFailure });
    return fence;
  }

  /** A fence behind all the work that has not run yet, queue by queue. */
  fenceAll(): Fence[] {
    return [...this.#unfinished].map((queue) => this.fence(queue));
  }

  /** Whether the fence is done. Asking again and again gets it there. */
  poll(fence: Fence): boolean {
    if (!fence.done && this.random && this.random() < 1 / 3) this.#want(fence);
    return fence.done;
  }

  /** Resolves when the fence is done, whether or not the work before it failed. */
  reach(fence: Fence): Promise<void> {
    if (fence.done) return Promise.resolve();
    const reached = new Promise<void>((resolve) => fence.listeners.push(resolve));
    if (this.random && this.random() < 0.75) setImmediate(() => this.#want(fence));
    else this.#want(fence);
    return reached;
  }

  #want({ queue, position }: Pick<Fence, "queue" | "position">): void {
    queue.wanted = Math.max(queue.wanted, position);
    this.#advance();
  }

  #advance(): void {
    if (this.#running) return; // a task has queued more work, which the loop below will find
    this.#running = true;
    for (let queue = this.#pick(); queue; queue = this.#pick()) this.#step(queue);
    this.#running = false;
    if (this.random) this.#watchForNeglect();
  }

  #pick(): Queue | undefined {
    const ready = new Set<Queue>();
    for (let queue of this.#unfinished) {
      const wanted = queue.wanted > queue.finished;
      if (!wanted && !queue.eager) continue;
      // Whoever wants a queue's work also wants the work that it waits for.
      while (wanted && blocker(queue)) queue = blocker(queue)!;
      if (queue.busy || blocker(queue)) continue;
      if (!this.random) return queue;
      ready.add(queue);
    }
    return ready.size > 0 ? [...ready][Math.floor(this.random!() * ready.size)] : undefined;
  }

  #step(queue: Queue): void {
    const step = queue.steps.get(queue.finished)!;
    if ("await" in step) queue.failure ??= step.await.failure;
    else if ("signal" in step) signal(step.signal, step.clearsFailure);
    else if (!queue.failure) this.#start(queue, step.run);
    if (!queue.busy) this.#finishStep(queue);
  }

  #start(queue: Queue, task: Task): void {
    const fail = (error: unknown) => void (queue.failure = { error });
    try {
      const running = task();
      if (!(running instanceof Promise)) return;
      queue.busy = true;
      void running.catch(fail).then(() => {
        queue.busy = false;
        this.#finishStep(queue);
        this.#advance();
      });
    } catch (error) {
      fail(error);
    }
  }

  #finishStep(queue: Queue): void {
    queue.steps.delete(queue.finished++);
    if (queue.finished === queue.queued) this.#unfinished.delete(queue);
  }

  #watchForNeglect(): void {
    if (this.#unfinished.size === 0) {
      clearTimeout(this.#neglect);
      this.#neglect = undefined;
      return;
    }
    const wantEverything = () => {
      for (const queue of this.#unfinished) this.#want({ queue, position: queue.queued });
    };
    this.#neglect = this.#neglect?.refresh() ?? setTimeout(wantEverything, NEGLECT_MILLISECONDS);
  }
}

/** The queue whose progress this one's next step waits for. */
function blocker(queue: Queue): Queue | undefined {
  const step = queue.steps.get(queue.finished)!;
  return "await" in step && !step.await.done ? step.await.queue : undefined;
}

function signal(fence: Fence, clearsFailure: boolean): void {
  fence.done = true;
  fence.failure = fence.queue.failure;
  fence.milliseconds = performance.now();
  if (clearsFailure) fence.queue.failure = undefined;
  for (const listener of fence.listeners.splice(0)) listener();
}
