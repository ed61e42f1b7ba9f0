// The CPU backend: operations go to the thread pool as they are, in runs between host calls.

import type { HostMemory, HostStream } from "@moraine/cuda-runtime";
import { later, type Arena, type Pointer } from "../ops/memory.ts";
import type { Cost, Operations, Program, Recorder } from "../ops/operations.ts";
import { addon, type CpuProgram, type Pool } from "./addon.ts";
import type { Backend } from "./backend.ts";
import { pack } from "./structs.ts";

export interface Cpu {
  readonly stream: HostStream;
  readonly pool: Pool;
}

/** Operations with no host call between them. */
interface Batch {
  readonly operations: { name: string; args: object }[];
  compiled?: CpuProgram;
}

const inPlace = (_bytes: number, memory: () => HostMemory): Pointer =>
  later(() => memory().hostAddress);

class CpuRecorder implements Recorder {
  readonly input = inPlace;
  readonly output = inPlace;
  private readonly steps: (Batch | (() => void))[] = [];

  constructor(
    readonly scratch: Arena,
    private readonly cpu: Cpu | undefined,
    private readonly timed: boolean,
  ) {}

  emit<Name extends keyof Operations>(name: Name, args: Operations[Name]): void {
    const last = this.steps.at(-1);
    if (typeof last === "object") last.operations.push({ name, args });
    else this.steps.push({ operations: [{ name, args }] });
  }

  call(queue: () => void): void {
    this.steps.push(queue);
  }

  finish(): Program {
    const { stream, pool } = this.cpu!;
    let costs: Cost[] = [];
    const queue = (batch: Batch): void => {
      // Compiled only now, because the call before it may have staged its weights.
      const program = (batch.compiled ??= addon().compile(
        batch.operations.map(({ name, args }) => ({ name, args: pack(`${name}Args`, args) })),
      ));
      stream.run(async () => {
        (await pool.run(program, this.timed))?.forEach((milliseconds, i) => {
          costs.push({ part: batch.operations[i].name, milliseconds });
        });
      });
    };
    return {
      run: async (host) => {
        costs = [];
        try {
          for (const step of this.steps) {
            if (typeof step === "object") queue(step);
            else step();
          }
          host?.atStart();
        } finally {
          await stream.synchronize();
        }
        host?.atMilestone();
      },
      costs: () => costs,
    };
  }
}

/** Without a `cpu`, its recorders can only measure their scratch. */
export function cpuBackend(cpu?: Cpu): Backend {
  return {
    recordWindow: (scratch, { timed = false } = {}) => new CpuRecorder(scratch, cpu, timed),
    recordPrefill: (scratch) => new CpuRecorder(scratch, cpu, false),
  };
}
