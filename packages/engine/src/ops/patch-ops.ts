// What the picture encoder calls, as the language model calls `Ops`. A row is a patch.

import type { Pointer, Region, Tensor } from "./memory.ts";
import { tensorAt } from "./memory.ts";
import { IDENTITY } from "./native.gen.ts";
import type { Grid, Matrix, Patching, Recorder } from "./operations.ts";

export interface Linear {
  readonly matrix: Matrix;
  readonly bias: Pointer;
}

export interface LayerNorm {
  readonly gain: Pointer;
  readonly bias: Pointer;
  readonly epsilon: number;
}

export class PatchOps {
  constructor(
    private readonly recorder: Recorder,
    /** In patches. */
    private readonly grid: Grid,
  ) {}

  /** Tensors made in `body` end with it. */
  scope(body: () => void): void {
    this.recorder.scratch.scope(body);
  }

  /** Gives the patches' values, and writes their learned positions to `positions`. */
  cut(pixels: Pointer, patching: Patching, stored: Matrix, positions: Tensor): Tensor {
    const { recorder, grid } = this;
    const table = recorder.scratch.tensor(stored.rows, stored.columns);
    recorder.emit("Embed", { table: stored, out: table, copies: 1, scale: 1 });
    const values = recorder.scratch.tensor(positions.rows, 3 * patching.side ** 2);
    const { width } = positions;
    recorder.emit("Patches", { ...patching, pixels, table, grid, values, positions, width });
    return values;
  }

  norm(x: Tensor, layer: LayerNorm): Tensor {
    const out = this.recorder.scratch.tensor(x.rows, x.width);
    this.recorder.emit("LayerNorm", { ...layer, x, out, tokens: x.rows, width: x.width });
    return out;
  }

  linear(x: Tensor, { matrix, bias }: Linear, activation = IDENTITY): Tensor & { region: Region } {
    const region = this.recorder.scratch.reserve(4 * x.rows * matrix.rows);
    const out = tensorAt(region, x.rows, matrix.rows);
    this.recorder.emit("Project", { x, matrices: [matrix], outs: [out], count: 1, tokens: x.rows });
    this.addBias(out, bias, activation);
    return Object.assign(out, { region });
  }

  /** sum += matrix · x, and the bias if there is one. */
  addLinear(sum: Tensor, x: Tensor, { matrix, bias }: { matrix: Matrix; bias?: Pointer }): void {
    const residual = { data: sum, gains: null, streams: 1, scale: 1 };
    this.recorder.emit("ProjectAdd", { x, matrix, residual, tokens: x.rows });
    if (bias) this.addBias(sum, bias, IDENTITY);
  }

  attend(qkv: Tensor, heads: number): Tensor {
    const out = this.recorder.scratch.tensor(qkv.rows, qkv.width / 3);
    const width = out.width / heads;
    this.recorder.emit("PatchAttention", { qkv, out, grid: this.grid, heads, width });
    return out;
  }

  private addBias(x: Tensor, bias: Pointer, activation: number): void {
    this.recorder.emit("Bias", { x, bias, tokens: x.rows, width: x.width, activation });
  }
}
