// A decode window on CUDA: a graph for the layers and one for the head, in which each kernel starts
// before the last has ended.

import type { Graph, HostBuffer, HostMemory } from "@moraine/cuda-runtime";
import { offsetBy, type Arena, type Pointer, type Tensor } from "../../ops/memory.ts";
import type { Operations, Program, Recorder } from "../../ops/operations.ts";
import { floatsOnly, withRoundedCopy, type Activations } from "./activations.ts";
import { attention } from "./attention.ts";
import { experts } from "./experts-window.ts";
import type { Gpu } from "./gpu.ts";
import { hyperMix, writesGroups } from "./hyper-window.ts";
import type { KernelCall, Lowering } from "./kernels.ts";
import { requireDeltaShape } from "./limits.ts";
import { project } from "./project.ts";
import { sharedLowerings } from "./shared-kernels.ts";
import { spreadOut } from "./spread.ts";
import { copyBytes, onDevice } from "./transfers.ts";

export const MAX_STAMPS = 4096;

export const WAITING_PART = "experts: waiting for the CPU, summing";

/** What a benchmark calls a kernel's time, where its own name would not tell. */
const PART_NAMES: Record<string, string> = {
  combine_window: WAITING_PART,
  experts_up: "experts: gate and up, with fetches",
  experts_down: "experts: down, with fetches",
  route_window: "experts: routing",
  copy_bytes: "inputs and outputs",
};

function partOf({ kernel, args }: KernelCall): string {
  const name = kernel.split("/")[1].replace(/_\d+$/, "");
  if (name === "project") {
    return `dense: ${(args as { op: Operations["Project"] }).op.matrices[0].role}`;
  }
  return PART_NAMES[name] ?? name.replace("_", ": ");
}

function deltaNet(op: Operations["DeltaNet"], out: Activations): KernelCall {
  requireDeltaShape(op);
  return {
    kernel: `delta_net/delta_window_${op.width}`,
    struct: "DeltaWindowLaunch",
    args: { op, out },
    grid: [op.heads],
    threads: op.width ** 2 / 32,
    sharedBytes: 4 * 3 * op.width * (2 * op.taps - 1),
    reads: op.state.bytes,
  };
}

/** For the operations whose kernels can round their output as they write it: that output. */
const ROUNDABLE: { [Name in keyof Operations]?: (op: Operations[Name]) => Tensor | null } = {
  HyperMix: (op) => (writesGroups(op) ? op.out : null),
  DeltaNet: ({ out }) => out,
  Attention: ({ out }) => out,
};

export class WindowRecorder implements Recorder {
  private readonly calls: KernelCall[] = [];
  private readonly outputs: KernelCall[] = [];
  private readonly rounded = new Map<Tensor, Activations>();
  /** How many calls come before the milestone. */
  private split = Infinity;
  private readonly stamps: Pointer;
  private readonly lowerings: { [Name in keyof Operations]: Lowering<Name> };

  constructor(
    readonly scratch: Arena,
    private readonly gpu: Gpu | undefined,
    private readonly timed: boolean,
  ) {
    this.stamps = scratch.reserve(8 * MAX_STAMPS);
    this.lowerings = {
      ...sharedLowerings(scratch),
      Project: (op) => project(op, this.activations(op.x), gpu?.device),
      ProjectAdd: ({ matrix, residual, ...rest }) => {
        const op = { ...rest, matrices: [matrix], outs: [], count: 1 };
        return project(op, this.activations(op.x), gpu?.device, residual);
      },
      HyperMix: (op) => hyperMix(op, this.activations(op.out), scratch),
      Attention: (op) => attention(op, scratch, { written: op.out && this.activations(op.out) }),
      Experts: (op) => experts(op, this.activations(op.x), scratch, gpu?.misses),
      DeltaNet: (op) => [deltaNet(op, this.activations(op.out))],
    };
  }

  emit<Name extends keyof Operations>(name: Name, args: Operations[Name]): void {
    // The copy is reserved beside its tensor, and lasts as long.
    const out = ROUNDABLE[name]?.(args);
    if (out) this.rounded.set(out, withRoundedCopy(out, this.scratch));
    this.scratch.scope(() => this.calls.push(...this.lowerings[name](args)));
  }

  input(bytes: number, source: () => HostMemory): Pointer {
    const region = this.scratch.reserve(bytes);
    this.calls.push(copyBytes(region, onDevice(source), bytes));
    return region;
  }

  output(bytes: number, target: () => HostMemory): Pointer {
    const region = this.scratch.reserve(bytes);
    this.outputs.push(copyBytes(onDevice(target), region, bytes));
    return region;
  }

  call(): never {
    throw new Error("a graph cannot call the host");
  }

  milestone(): void {
    this.calls.push(...this.outputs.splice(0));
    if (!this.timed) this.split = this.calls.length;
  }

  finish(): Program {
    const { device, stream, milestone, misses, stamps } = this.gpu!;
    const work = spreadOut([...this.calls, ...this.outputs], device);
    const calls = this.timed ? this.withStamps(work, stamps) : work;
    const parts = this.timed ? work.map(partOf) : [];
    const layers = this.capture(calls.slice(0, this.split));
    const head = this.split < calls.length ? this.capture(calls.slice(this.split)) : undefined;
    return {
      async run(host) {
        stream.replay(layers);
        misses.serve();
        try {
          stream.record(milestone);
          if (head) stream.replay(head);
          host?.atStart();
          await milestone.synchronize();
          misses.rest();
          host?.atMilestone();
        } finally {
          await stream.synchronize().finally(() => misses.rest());
        }
      },
      costs() {
        const bytes = stamps.view();
        const times = new BigUint64Array(bytes.buffer, bytes.byteOffset, work.length + 1);
        return parts.map((part, i) => ({
          part,
          milliseconds: Number(times[i + 1] - times[i]) / 1e6,
          reads: work[i].reads,
        }));
      },
    };
  }

  private capture(calls: readonly KernelCall[]): Graph {
    const { stream, kernels } = this.gpu!;
    for (const { kernel } of calls) kernels.find(kernel);
    return stream.capture(() => calls.forEach((call, i) => kernels.launch(stream, call, i > 0)));
  }

  private activations(tensor: Tensor): Activations {
    return this.rounded.get(tensor) ?? floatsOnly(tensor);
  }

  private withStamps(calls: readonly KernelCall[], target: HostBuffer): KernelCall[] {
    if (calls.length >= MAX_STAMPS) throw new RangeError("this model has too many kernels to time");
    const stamp = (i: number): KernelCall => ({
      kernel: "rows/stamp",
      struct: "StampArgs",
      args: { nanoseconds: offsetBy(this.stamps, 8 * i) },
      grid: [1],
      threads: 1,
    });
    const stamped = calls.flatMap((call, i) => [call, stamp(i + 1)]);
    return [stamp(0), ...stamped, copyBytes(target, this.stamps, 8 * MAX_STAMPS)];
  }
}
