// The picture encoder's stages, recorded for a backend. All use the same scratch memory, in which
// the patches' rows come first and so pass from each to the next.

import type { HostMemory } from "@moraine/cuda-runtime";
import type { Backend, PrefillRecorder } from "../backend/backend.ts";
import { type Encoder, PATCHES_ACROSS, type Stage } from "../model/encoder.ts";
import { tokensOf } from "../model/picture.ts";
import { alignUp, Arena, type HostRegion, type Region, regionBytes } from "../ops/memory.ts";
import type { Grid } from "../ops/operations.ts";
import { PatchOps } from "../ops/patch-ops.ts";
import { sum } from "../sizes.ts";

/** The rows of so many of the largest pictures stay in RAM. */
export const PICTURES_KEPT = 2;

export interface StageRecording {
  readonly recorder: PrefillRecorder;
  /** Where the stage's weights will be, if they are staged. */
  readonly weights?: Region;
  /** Of the last stage. */
  readonly rows?: Region;
}

const bytesOf = ({ weights }: Stage): number => sum(weights.map(({ bytes }) => regionBytes(bytes)));

export class EncoderPasses {
  /** On their way to a GPU, the stages' weights use two buffers in turn. */
  readonly staging = new Arena<HostMemory>();
  private readonly buffers: readonly HostRegion[];

  constructor(
    readonly encoder: Encoder,
    private readonly backend: Backend,
    isStaged: boolean,
  ) {
    const sizes = encoder.stages.map(bytesOf);
    this.buffers = (isStaged ? [0, 1] : []).map((turn) =>
      this.staging.reserve(Math.max(...sizes.filter((_, index) => index % 2 === turn))),
    );
  }

  stagingOf(index: number): HostRegion | undefined {
    return this.buffers.at(index % 2)?.part(0, bytesOf(this.encoder.stages[index]));
  }

  pixelBytes(tokens: number): number {
    return 3 * tokens * this.encoder.tokenSide ** 2;
  }

  /** For the staged weights and the kept rows, and for their pixels. */
  ramBytes(mostTokens: number): number {
    const tokens = PICTURES_KEPT * mostTokens;
    return (
      this.staging.bytes +
      4 * tokens * this.encoder.tokenWidth +
      this.pixelBytes(tokens + mostTokens)
    );
  }

  scratchBytes(tokens: number): number {
    const pixels = new Arena<HostMemory>().reserve(this.pixelBytes(tokens));
    const sizes = this.encoder.stages.map(
      (_, index) => this.record(index, { columns: tokens, rows: 1 }, pixels).recorder.scratch.bytes,
    );
    return alignUp(Math.max(...sizes), 512);
  }

  /** The grid is in tokens. */
  record(index: number, { columns, rows }: Grid, pixels: HostRegion): StageRecording {
    const { stages, width } = this.encoder;
    const recorder = this.backend.recordPrefill([]);
    const grid = { columns: PATCHES_ACROSS * columns, rows: PATCHES_ACROSS * rows };
    const x = recorder.scratch.tensor(tokensOf(grid), width);
    const staged = this.stagingOf(index);
    const weights = staged && recorder.input(staged);
    const result = stages[index].run(new PatchOps(recorder, grid), x, () => recorder.input(pixels));
    return { recorder, weights, rows: result ?? undefined };
  }
}
