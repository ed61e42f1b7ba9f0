// A decode window on CUDA: a graph for the layers and one for the head, in which each kernel starts
// before the last has ended.

import { Arena, type HostRegion, type Region, type Tensor } from "../../ops/memory.ts";
import type { Operations, Residual } from "../../ops/operations.ts";
import type { Cost, Executor, WindowProgram, WindowRecorder } from "../backend.ts";
import { type Activations, inputFor, RoundedCopies } from "./activations.ts";
import { attention } from "./attention.ts";
import { experts } from "./experts-window.ts";
import type { CardSetup } from "./card.ts";
import type { Gpu } from "./gpu.ts";
import { hyperMix, writesGroups } from "./hyper-window.ts";
import type { KernelCall, Lowering } from "./kernels.ts";
import { deltaWidth } from "./limits.ts";
import { isPacked } from "./packing.ts";
import { project } from "./project.ts";
import { norm, sharedLowerings } from "./shared-kernels.ts";
import { spreadOut } from "./spread.ts";
import { asLaunch, type Transfer } from "./transfers.ts";

export const MAX_STAMPS = 4096;

const partOf = ({ part, kernel }: KernelCall): string =>
  part ?? kernel.split("/")[1].replace(/_\d+$/, "").replace("_", ": ");

function deltaNet(op: Operations["DeltaNet"], out: Activations, sequences: number): KernelCall {
  return {
    kernel: `delta_net/delta_window_${deltaWidth(op)}`,
    args: { op, out },
    grid: [op.heads, sequences],
    threads: op.width ** 2 / 32,
    sharedBytes: 4 * 3 * op.width * (2 * op.taps - 1),
    reads: sequences * op.state.bytes,
  };
}

/** For the operations whose kernels can round their output as they write it: that output. */
const ROUNDABLE: { [Name in keyof Operations]?: (op: Operations[Name]) => Tensor | null } = {
  HyperMix: (op) => (writesGroups(op) ? op.out : null),
  Norm: ({ out }) => out,
  DeltaNet: ({ out }) => out,
  Attention: ({ out }) => out,
};

export class CudaWindow implements WindowRecorder {
  readonly scratch = new Arena();
  private readonly steps: (KernelCall | Transfer)[] = [];
  private readonly outputs: Transfer[] = [];
  private readonly rounded = new RoundedCopies(this.scratch);
  /** How many steps come before the milestone. */
  private split = Infinity;
  private readonly stamps = this.scratch.reserve(8 * MAX_STAMPS);
  private readonly lowerings: { [Name in keyof Operations]: Lowering<Name> };

  constructor(
    private readonly setup: CardSetup,
    sequences: number,
  ) {
    const [{ scratch }, { card, handOff }] = [this, setup];
    this.lowerings = {
      ...sharedLowerings(scratch),
      Project: (op) => this.project(op),
      ProjectAdd: ({ matrix, residual, ...rest }) =>
        this.project({ ...rest, matrices: [matrix], outs: [], count: 1 }, residual),
      Norm: (op) => norm(op, this.rounded.of(op.out)),
      HyperMix: (op) => hyperMix(op, this.rounded.of(op.out), scratch, card),
      Attention: (op) => attention(op, scratch, { written: op.out && this.rounded.of(op.out) }),
      Experts: (op) => experts(op, this.rounded.of(op.x), scratch, handOff),
      DeltaNet: (op) => [deltaNet(op, this.rounded.of(op.out), sequences)],
    };
  }

  emit<Name extends keyof Operations>(name: Name, args: Operations[Name]): void {
    const out = ROUNDABLE[name]?.(args);
    if (out) this.rounded.reserve(out);
    this.scratch.scope(() => this.steps.push(...this.lowerings[name](args)));
  }

  input(source: HostRegion): Region {
    const target = this.scratch.reserve(source.bytes);
    this.steps.push({ target, source });
    return target;
  }

  output(target: HostRegion): Region {
    const source = this.scratch.reserve(target.bytes);
    this.outputs.push({ target, source });
    return source;
  }

  call(): never {
    throw new Error("a graph cannot call the host");
  }

  milestone(): void {
    this.steps.push(...this.outputs.splice(0));
    this.split = this.steps.length;
  }

  finish(executor: Executor, { timed = false } = {}): WindowProgram {
    const gpu = executor.gpu!;
    const { card, handOff } = this.setup;
    const steps = [...this.steps, ...this.outputs];
    const walk = (answer: () => Promise<void>) => this.walk(gpu, steps, answer);
    if (!handOff.isPinned) {
      return {
        start: () => Promise.reject(new Error("a graph needs pinned RAM")),
        walk,
        costs: () => [],
      };
    }
    const calls = spreadOut(steps.map(asLaunch), card);
    const parts = timed
      ? [this.withStamps(calls)]
      : [calls.slice(0, this.split), calls.slice(this.split)];
    const [layers, head] = parts
      .filter(({ length }) => length > 0)
      .map((part) => gpu.capture(part));
    const start = (): Promise<void> => {
      gpu.stream.replay(layers);
      gpu.stream.record(gpu.milestone);
      if (head) gpu.stream.replay(head);
      return gpu.milestone.synchronize();
    };
    return { start, walk, costs: () => (timed ? this.costsOf(calls) : []) };
  }

  private async walk(
    gpu: Gpu,
    steps: readonly (KernelCall | Transfer)[],
    answer: () => Promise<void>,
  ) {
    const { handOff } = this.setup;
    for (const step of steps) {
      if ("kernel" in step && step.kernel === "routing/combine_window") {
        for (const transfer of handOff.relay("cpu")) gpu.queue(transfer);
        await gpu.stream.synchronize();
        await answer();
        for (const transfer of handOff.relay("gpu")) gpu.queue(transfer);
      }
      gpu.queue(step);
    }
    await gpu.stream.synchronize();
  }

  private project(op: Operations["Project"], residual: Residual | null = null): KernelCall[] {
    const packed = op.matrices.filter(isPacked);
    const { x, rounding } = inputFor(packed, this.rounded.of(op.x), this.scratch);
    return [...rounding, ...project(op, x, this.setup.card, residual)];
  }

  private withStamps(calls: readonly KernelCall[]): KernelCall[] {
    if (calls.length >= MAX_STAMPS) throw new RangeError("this model has too many kernels to time");
    const stamp = (i: number): KernelCall => ({
      kernel: "rows/stamp",
      args: { nanoseconds: this.stamps.part(8 * i, 8) },
      grid: [1],
      threads: 1,
    });
    const stamped = calls.flatMap((call, i) => [call, stamp(i + 1)]);
    return [stamp(0), ...stamped, asLaunch({ target: this.setup.stamps, source: this.stamps })];
  }

  private costsOf(calls: readonly KernelCall[]): Cost[] {
    const { buffer, byteOffset } = this.setup.stamps.memory.view();
    const times = new BigUint64Array(buffer, byteOffset, calls.length + 1);
    return calls.map((call, i) => ({
      part: partOf(call),
      milliseconds: Number(times[i + 1] - times[i]) / 1e6,
      reads: call.reads,
    }));
  }
}
