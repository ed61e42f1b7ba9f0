// A prefill chunk on CUDA: plain launches on tensor cores, with a pause in each layer for the host
// to sort the routes and bring the experts.

import { Arena, type HostRegion, type Region } from "../../ops/memory.ts";
import { GROUP, PREPARED_TOKENS, TILE_SIDE } from "../../ops/native.gen.ts";
import type { ExpertBank, Operations } from "../../ops/operations.ts";
import type { Executor, PrefillRecorder } from "../backend.ts";
import { RoundedCopies } from "./activations.ts";
import { attention } from "./attention.ts";
import type { CardSetup } from "./card.ts";
import { type ExpertFeed, type FeedRequest, ringShape } from "./expert-feed.ts";
import { experts, type Step } from "./experts-prefill.ts";
import { deltaWidth, requireRoutable } from "./limits.ts";
import { gemm, GEMM_LAUNCH, inBf16, projectAndAdd, projectPrompt } from "./project-prefill.ts";
import { norm, sharedLowerings } from "./shared-kernels.ts";
import { remember } from "./transfers.ts";

export class CudaPrefill implements PrefillRecorder {
  readonly scratch = new Arena();
  readonly request: FeedRequest;
  private readonly steps: Step[] = [];
  private readonly rounded = new RoundedCopies(this.scratch);
  private readonly banks: ExpertBank[] = [];
  private readonly lowerings: { [Name in keyof Operations]: (args: Operations[Name]) => Step[] };

  constructor(
    private readonly setup: CardSetup,
    chunks: readonly number[],
  ) {
    const [{ scratch }, { card }] = [this, setup];
    const ring = ringShape(setup.banks, chunks);
    const region = scratch.reserve(ring.segments * ring.segmentExperts * ring.stride);
    this.request = { banks: this.banks, chunks, ring: { ...ring, region } };
    this.lowerings = {
      ...sharedLowerings(scratch),
      Attention: (op) => attention(op, scratch),
      Norm: (op) => norm(op, this.rounded.of(op.out)),
      Project: ({ x, matrices, outs }) =>
        projectPrompt(this.rounded.of(x), matrices, outs, scratch, card),
      ProjectAdd: (op) => projectAndAdd(op, scratch, card),
      HyperMix: (op) => this.hyperMix(op),
      DeltaNet: (op) => this.deltaNet(op),
      Experts: (op) => this.experts(op),
    };
  }

  emit<Name extends keyof Operations>(name: Name, args: Operations[Name]): void {
    if (name === "Norm" || name === "HyperMix") {
      this.rounded.reserve((args as Operations["Norm" | "HyperMix"]).out);
    }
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

  /** Each stream has blocks of its own for `down`, whose few rows would leave the card idle. */
  private hyperMix(op: Operations["HyperMix"]): Step[] {
    const { scratch } = this;
    const { tokens, streams, width, down, inject } = op;
    const up = inBf16(op.up, scratch);
    const args = {
      op: { ...op, up: up.matrix },
      normed: scratch.reserve(2 * tokens * streams * width),
      low: scratch.tensor(streams * tokens, down.rows),
      injected: scratch.tensor(streams * tokens, streams),
      activated: scratch.reserve(2 * tokens * down.rows),
      out: this.rounded.of(op.out),
    };
    const readers = inject ? [down, inject] : [down];
    return [
      { kernel: "hyper_prefill/hyper_norm", args, grid: [tokens * streams], threads: 256 },
      ...gemm(args.normed, readers, [args.low, args.injected], scratch, streams),
      { kernel: "hyper_prefill/hyper_activate", args, grid: [tokens], threads: 128 },
      ...up.calls,
      {
        kernel: "hyper_prefill/hyper_blend",
        args,
        grid: [Math.ceil(width / GROUP), Math.ceil(tokens / TILE_SIDE)],
        ...GEMM_LAUNCH,
      },
    ];
  }

  private deltaNet(op: Operations["DeltaNet"]): Step[] {
    const { tokens, heads, qkv } = op;
    const width = deltaWidth(op);
    const mixed = this.scratch.tensor(tokens, qkv.width);
    const args = { op, mixed, rates: this.scratch.tensor(tokens, 4 * heads) };
    return [
      {
        kernel: "delta_net/delta_prepare",
        args,
        grid: [Math.ceil(tokens / PREPARED_TOKENS), qkv.width / width],
        threads: 256,
        sharedBytes: 4 * op.taps * width,
      },
      ...remember({ ...op, rows: qkv, width: qkv.width }),
      {
        kernel: `delta_net/delta_scan_${width}`,
        args,
        grid: [heads, width / 32],
        threads: Math.max(32, width / 2),
      },
      { kernel: "delta_net/delta_finish", args, grid: [tokens], threads: 512 },
    ];
  }

  private experts(op: Operations["Experts"]): Step[] {
    requireRoutable(op);
    if (this.banks.at(-1) !== op.bank) this.banks.push(op.bank);
    return experts(op, this.rounded.of(op.x), this.scratch, this.setup);
  }
}
