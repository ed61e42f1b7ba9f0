// A prefill chunk on CUDA: plain launches on tensor cores, with a pause in each layer for the host
// to sort the routes and bring the experts.

import {
  Arena,
  type HostRegion,
  type Pointer,
  type Region,
  type Tensor,
} from "../../ops/memory.ts";
import type { ExpertBank, Matrix, Operations } from "../../ops/operations.ts";
import { sum } from "../../sizes.ts";
import type { Executor, PrefillRecorder, PrefillShape } from "../backend.ts";
import { floatsOnly } from "./activations.ts";
import { attention } from "./attention.ts";
import type { CudaBackend } from "./backend.ts";
import { type ExpertFeed, type FeedRequest, ringShape } from "./expert-feed.ts";
import { routedExperts, type Step } from "./experts-prefill.ts";
import { threadEach } from "./kernels.ts";
import { deltaWidth, requireRoutable } from "./limits.ts";
import { project } from "./project.ts";
import { sharedLowerings } from "./shared-kernels.ts";
import { remember } from "./transfers.ts";

const GEMM_TILE = 128;
const GEMM_SHARED_BYTES = 96 * 1024;
/** A larger matrix, which only a head is, is not worth a BF16 copy. */
const MOST_CONVERTED_WEIGHTS = 2 ** 27;

export class CudaPrefill implements PrefillRecorder {
  readonly scratch = new Arena();
  readonly request: FeedRequest;
  private readonly steps: Step[] = [];
  private readonly banks: ExpertBank[] = [];
  private readonly lowerings: { [Name in keyof Operations]: (args: Operations[Name]) => Step[] };

  constructor(
    private readonly backend: CudaBackend,
    private readonly shape: PrefillShape,
  ) {
    const { scratch } = this;
    const ring = ringShape(backend.banks, shape);
    const region = scratch.reserve(ring.segments * ring.segmentExperts * ring.stride);
    this.request = { banks: this.banks, chunks: shape.chunks, ring: { ...ring, region } };
    this.lowerings = {
      ...sharedLowerings(scratch),
      Attention: (op) => attention(op, scratch),
      Project: (op) => this.project(op),
      ProjectAdd: ({ x, matrix, residual }) => {
        const y = scratch.tensor(x.rows, matrix.rows);
        const args = { y, residual, width: y.width };
        return [
          ...this.project({ x, matrices: [matrix], outs: [y], count: 1, tokens: x.rows }),
          { kernel: "rows/add_rows", args, grid: [x.rows], threads: 256 },
        ];
      },
      HyperMix: (op) => this.hyperMix(op),
      DeltaNet: (op) => this.deltaNet(op),
      Experts: (op) => this.experts(op),
    };
  }

  emit<Name extends keyof Operations>(name: Name, args: Operations[Name]): void {
    this.scratch.scope(() => this.steps.push(...this.lowerings[name](args)));
  }

  input(source: HostRegion): Region {
    const target = this.scratch.reserve(source.bytes);
    this.steps.push({ target, source });
    return target;
  }

  call(queue: () => void): void {
    this.steps.push(queue);
  }

  async run(executor: Executor, feed?: ExpertFeed): Promise<void> {
    const gpu = executor.gpu!;
    for (const step of this.steps) {
      if (typeof step === "function") await step(gpu, feed!);
      else gpu.queue(step);
    }
  }

  private toBf16(x: Tensor): { rounded: Pointer; step: Step } {
    const out = this.scratch.reserve(2 * x.rows * x.width);
    const matrix = { data: x, format: 0, rows: x.rows, columns: x.width, rowBytes: 4 * x.width };
    const shape = threadEach((x.rows * x.width) / 8);
    const args = { matrix, out };
    return {
      rounded: out,
      step: { kernel: "convert/floats_to_bf16", args, ...shape },
    };
  }

  /** outs = matrices · x, for an x in BF16. Other matrices are converted first, into scratch. */
  private gemm(x: Pointer, stored: readonly Matrix[], outs: readonly Tensor[]): Step[] {
    const steps: Step[] = [];
    const tokens = outs[0].rows;
    this.scratch.scope(() => {
      const matrices = stored.map((matrix) => {
        if (matrix.type === "BF16") return matrix;
        const out = this.scratch.reserve(2 * matrix.rows * matrix.columns);
        const shape = threadEach(matrix.rows * Math.ceil(matrix.columns / 64));
        const conversion = { args: { matrix, out }, ...shape };
        steps.push({ kernel: "convert/weights_to_bf16", ...conversion });
        return { ...matrix, data: out };
      });
      const tiles = sum(stored.map(({ rows }) => Math.ceil(rows / GEMM_TILE)));
      steps.push({
        kernel: "gemm/gemm",
        args: { x, matrices, outs, tokens },
        grid: [tiles, Math.ceil(tokens / GEMM_TILE)],
        threads: 128,
        sharedBytes: GEMM_SHARED_BYTES,
      });
    });
    return steps;
  }

  private project(op: Operations["Project"]): Step[] {
    if (op.matrices.some(({ rows, columns }) => rows * columns > MOST_CONVERTED_WEIGHTS)) {
      return project(op, floatsOnly(op.x), this.backend.card);
    }
    const { rounded, step } = this.toBf16(op.x);
    return [step, ...this.gemm(rounded, op.matrices, op.outs)];
  }

  private hyperMix(op: Operations["HyperMix"]): Step[] {
    const { tokens, streams, down, up, inject } = op;
    const args = {
      op,
      normed: this.scratch.reserve(2 * tokens * up.rows),
      low: this.scratch.tensor(tokens, down.rows),
      activated: this.scratch.reserve(2 * tokens * down.rows),
      gates: this.scratch.tensor(tokens, up.rows),
    };
    return [
      { kernel: "hyper_prefill/hyper_norm", args, grid: [tokens * streams], threads: 256 },
      ...this.gemm(args.normed, inject ? [down, inject] : [down], [args.low, op.gains]),
      { kernel: "hyper_prefill/hyper_activate", args, grid: [tokens], threads: 128 },
      ...this.gemm(args.activated, [up], [args.gates]),
      { kernel: "hyper_prefill/hyper_blend", args, grid: [tokens], threads: 256 },
    ];
  }

  private deltaNet(op: Operations["DeltaNet"]): Step[] {
    const { tokens, heads, qkv } = op;
    const width = deltaWidth(op);
    const mixed = this.scratch.tensor(tokens, qkv.width);
    const args = { op, mixed, rates: this.scratch.tensor(tokens, 4 * heads) };
    return [
      { kernel: "delta_net/delta_prepare", args, grid: [tokens], threads: 512 },
      ...remember({ ...op, rows: qkv, width: qkv.width }),
      {
        kernel: `delta_net/delta_scan_${width}`,
        args,
        grid: [heads, width / 32],
        threads: width,
      },
      { kernel: "delta_net/delta_finish", args, grid: [tokens], threads: 512 },
    ];
  }

  private sharedExpert({ shared }: Operations["Experts"], x: Pointer, out: Tensor): Step[] {
    if (!shared) return [];
    const [gate, up] = [0, 1].map(() => this.scratch.tensor(out.rows, shared.gate.rows));
    return [
      ...this.gemm(x, [shared.gate, shared.up], [gate, up]),
      ...this.lowerings.Gate({ gate, up, out: gate, count: gate.rows * gate.width }),
      ...this.project({
        x: gate,
        matrices: [shared.down],
        outs: [out],
        count: 1,
        tokens: out.rows,
      }),
    ];
  }

  private experts(op: Operations["Experts"]): Step[] {
    requireRoutable(op);
    if (this.banks.at(-1) !== op.bank) this.banks.push(op.bank);
    const { rounded: x, step: round } = this.toBf16(op.x);
    const shared = this.scratch.tensor(op.tokens, op.x.width);
    const given = { x, shared: op.shared && shared, short: this.shape.short };
    const { route, compute } = routedExperts(op, given, this.scratch, this.backend);
    // The shared expert runs while the host sorts the routes.
    return [...route, round, ...this.sharedExpert(op, x, shared), ...compute];
  }
}
