// The recurrent mixer: a gated DeltaNet.

import type { Tensor } from "../../ops/memory.ts";
import { MAX_WINDOW } from "../../ops/native.gen.ts";
import type { DeltaNetLayer, Matrix } from "../../ops/operations.ts";
import type { Ops } from "../../ops/ops.ts";
import type { Mixer } from "../model.ts";
import type { Weights } from "../weights.ts";
import { epsilonOf, widthOf } from "./common.ts";

export interface DeltaNetOptions {
  readonly gate: "sigmoid" | "silu";
  /** Whether the value heads of a key head are neighbours. Otherwise they take key heads in turn. */
  readonly grouped?: boolean;
}

type Heads = Pick<DeltaNetLayer, "keyHeads" | "heads" | "width" | "grouped">;

/** Projects x to qkv and z, and by the matrices of `rates` too, all in one operation. */
type Inputs = (ops: Ops, x: Tensor, rates: Matrix[]) => Tensor[];

const channelsOf = ({ keyHeads, heads, width }: Heads): number => (2 * keyHeads + heads) * width;

function plainInputs(weights: Weights, shape: Heads): Inputs {
  const matrices = weights.parts("attn_qkv_gate", widthOf(weights.meta), [
    ["attn_qkv", channelsOf(shape)],
    ["attn_gate", shape.heads * shape.width],
  ]);
  return (ops, x, rates) => ops.project(x, ...matrices, ...rates);
}

/** The first files of Qwen3-Next have one matrix, with q, k, v and z for each key head in turn. */
function interleavedInputs(weights: Weights, shape: Heads): Inputs {
  const { keyHeads, heads, width } = shape;
  const values = (heads / keyHeads) * width;
  const stride = 2 * width + 2 * values;
  const matrix = weights.matrix("ssm_in", widthOf(weights.meta), keyHeads * stride);
  const ofEachHead = (first: number, count: number): number[] =>
    Array.from(
      { length: keyHeads * count },
      (_, i) => Math.floor(i / count) * stride + first + (i % count),
    );
  const [qkv, z] = [
    [...ofEachHead(0, width), ...ofEachHead(width, width), ...ofEachHead(2 * width, values)],
    ofEachHead(2 * width + values, values),
  ].map((columns) => weights.blueprint.vector(columns.length, Float32Array.from(columns)));
  return (ops, x, rates) => {
    const [all, ...others] = ops.project(x, matrix, ...rates);
    return [ops.pick(all, qkv, channelsOf(shape)), ops.pick(all, z, heads * width), ...others];
  };
}

/** The matrices of beta and alpha; or one with both, for each key head in turn. */
function rateMatrices(weights: Weights, { heads, grouped }: Heads): Matrix[] {
  const columns = widthOf(weights.meta);
  if (grouped && weights.has("ssm_ba")) return [weights.matrix("ssm_ba", columns, 2 * heads)];
  return weights.parts("ssm_beta_alpha", columns, [
    ["ssm_beta", heads],
    ["ssm_alpha", heads],
  ]);
}

export function deltaNet(weights: Weights, options: DeltaNetOptions): Mixer {
  const { meta, blueprint } = weights;
  const [keyHeads, heads] = [meta.size("ssm.group_count"), meta.size("ssm.time_step_rank")];
  const [width, taps] = [meta.size("ssm.state_size"), meta.size("ssm.conv_kernel")];
  meta.check(heads % keyHeads === 0, "DeltaNet's key heads do not divide its value heads");
  meta.support(width % 16 === 0, "a DeltaNet head width that is no multiple of 16");
  // Ollama's files state the order of the heads.
  const grouped = !meta.flag("ssm.v_head_reordered", !options.grouped);
  const shape = { keyHeads, heads, width, grouped };
  const channels = channelsOf(shape);

  const isInterleaved = grouped && weights.has("ssm_in");
  const project = (isInterleaved ? interleavedInputs : plainInputs)(weights, shape);
  const toRates = rateMatrices(weights, shape);
  const toOutput = weights.matrix("ssm_out", heads * width, widthOf(meta));
  const layer: DeltaNetLayer = {
    ...shape,
    conv: weights.vector("ssm_conv1d", [taps, channels]),
    dtBias: weights.vector(weights.has("ssm_dt") ? "ssm_dt" : "ssm_dt.bias", [heads]),
    a: weights.vector("ssm_a", [heads]),
    norm: weights.vector("ssm_norm", [width]),
    history: blueprint.history(taps - 1, channels),
    state: blueprint.state.reserve(4 * heads * width * width),
    kept: blueprint.state.reserve(4 * heads * MAX_WINDOW * (2 * width + 4)),
    taps,
    siluGate: options.gate === "silu",
    epsilon: epsilonOf(meta),
  };

  const recur = (ops: Ops, x: Tensor): Tensor => {
    const [qkv, z, beta, alpha = null] = project(ops, x, toRates);
    return ops.deltaNet(layer, qkv, z, beta, alpha); // [tokens, heads × width]
  };
  return {
    forward: (ops, x, residual) => ops.projectAdd(recur(ops, x), toOutput, residual),
    absorb: recur,
  };
}
