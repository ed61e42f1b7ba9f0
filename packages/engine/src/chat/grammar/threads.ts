// The threads that run worker.ts. Whoever needs one has it alone, so a slow grammar delays only its
// own request, and one that takes too long is stopped with its thread.

import { createRequire } from "node:module";
import { Worker } from "node:worker_threads";
import { EngineError } from "../../errors.ts";
import type { Outcome, Tasks } from "./worker.ts";

const TASK_SECONDS = 10;
const HEAP_MIB = 512;
/** Idle threads stay for what they have compiled. They do not keep the process alive. */
const MOST_IDLE = 2;

const idle: GrammarThread[] = [];

/** A thread inherits no loader, so it runs the build even where the rest runs from its sources. */
function startWorker(): Worker {
  const script = createRequire(import.meta.url).resolve("#grammar-worker");
  return new Worker(script, { execArgv: [], resourceLimits: { maxOldGenerationSizeMb: HEAP_MIB } });
}

export class GrammarThread implements Disposable {
  readonly #worker = startWorker();
  #settle: ((outcome: Outcome) => void) | undefined;
  #stopped: Outcome | undefined;

  private constructor() {
    this.#worker.on("message", (outcome: Outcome) => this.#settle?.(outcome));
    this.#worker.on("error", (error) => this.#stop({ failure: String(error) }));
    this.#worker.unref();
  }

  /** Starts one ahead of its use, since loading takes a good part of a second. */
  static warm(): void {
    if (idle.length === 0) idle.push(new GrammarThread());
  }

  /** Disposing of it gives it back. */
  static take(): GrammarThread {
    return idle.pop() ?? new GrammarThread();
  }

  /** One task at a time. Whatever goes wrong is an `EngineError`, unless `signal` aborts. */
  async run<Name extends keyof Tasks>(
    task: [Name, ...Parameters<Tasks[Name]>],
    signal?: AbortSignal,
  ): Promise<Awaited<ReturnType<Tasks[Name]>>> {
    signal?.throwIfAborted();
    const giveUp = () => this.#stop({ failure: `it takes over ${TASK_SECONDS} s` });
    const timer = setTimeout(giveUp, TASK_SECONDS * 1000);
    signal?.addEventListener("abort", giveUp);
    const outcome =
      this.#stopped ??
      (await new Promise<Outcome>((resolve) => {
        this.#settle = resolve;
        this.#worker.postMessage(task);
      }));
    this.#settle = undefined;
    clearTimeout(timer);
    signal?.removeEventListener("abort", giveUp);

    if ("result" in outcome) return outcome.result as Awaited<ReturnType<Tasks[Name]>>;
    // xgrammar aborts on an error, which leaves its memory in no known state.
    if ("failure" in outcome || task[0] === "start") this.#stop(outcome);
    signal?.throwIfAborted();
    if ("refusal" in outcome) throw new EngineError("invalid-input", outcome.refusal);
    const message = `the schema or grammar cannot be enforced: ${outcome.failure}`;
    throw new EngineError("invalid-input", message);
  }

  [Symbol.dispose](): void {
    if (this.#stopped) return;
    if (this.#settle || idle.length >= MOST_IDLE) this.#stop({ failure: "its request has ended" });
    else idle.push(this);
  }

  #stop(outcome: Outcome): void {
    this.#stopped ??= outcome;
    this.#settle?.(outcome);
    if (idle.includes(this)) idle.splice(idle.indexOf(this), 1);
    void this.#worker.terminate();
  }
}
