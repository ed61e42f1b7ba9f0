// The CPU backend: operations go to the thread pool as they are, in runs between host calls.

import type { HostStream } from "@moraine/cuda-runtime";
import { Arena, type HostRegion, type Region } from "../ops/memory.ts";
import type { Operations } from "../ops/operations.ts";
import { addon, type CpuProgram } from "./addon.ts";
import type {
  Backend,
  Cost,
  Executor,
  PrefillRecorder,
  WindowProgram,
  WindowRecorder,
} from "./backend.ts";
import { pack } from "./structs.ts";

/** Operations with no host call between them. */
interface Batch {
  readonly operations: { name: keyof Operations; args: Operations[keyof Operations] }[];
  compiled?: CpuProgram;
}

class CpuRecorder implements WindowRecorder, PrefillRecorder {
  readonly scratch = new Arena();
  private readonly steps: (Batch | (() => void))[] = [];

  emit<Name extends keyof Operations>(name: Name, args: Operations[Name]): void {
    const last = this.steps.at(-1);
    if (typeof last === "object") last.operations.push({ name, args });
    else this.steps.push({ operations: [{ name, args }] });
  }

  input(source: HostRegion): Region {
    return source;
  }

  output(target: HostRegion): Region {
    return target;
  }

  call(queue: () => void): void {
    this.steps.push(queue);
  }

  milestone(): void {}

  finish(executor: Executor, { timed = false } = {}): WindowProgram {
    let costs: Cost[] = [];
    const start = async (): Promise<void> => {
      this.queue(executor, timed ? (costs = []) : undefined);
      await executor.stream.synchronize();
    };
    return { start, walk: start, costs: () => costs };
  }

  async run(executor: Executor): Promise<void> {
    this.queue(executor);
  }

  private queue({ stream, pool }: Executor, costs?: Cost[]): void {
    for (const step of this.steps) {
      if (typeof step === "function") {
        step();
        continue;
      }
      // Compiled only now, because the call before it may have staged its weights.
      const program = (step.compiled ??= addon().compile(
        step.operations.map(({ name, args }) => ({ name, args: pack(`${name}Args`, args) })),
      ));
      (stream as HostStream).run(async () => {
        (await pool.run(program, costs !== undefined))?.forEach((milliseconds, i) => {
          costs?.push({ part: step.operations[i].name, milliseconds });
        });
      });
    }
  }
}

export const cpuBackend: Backend = {
  mixesSequences: false,
  recordWindow: () => new CpuRecorder(),
  recordPrefill: () => new CpuRecorder(),
};
