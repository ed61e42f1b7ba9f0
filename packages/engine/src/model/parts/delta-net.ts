// The recurrent mixer: a gated DeltaNet.

import type { Tensor } from "../../ops/memory.ts";
import { MAX_WINDOW, type DeltaNetLayer } from "../../ops/operations.ts";
import type { Ops } from "../../ops/ops.ts";
import type { Mixer } from "../model.ts";
import type { Weights } from "../weights.ts";
import { epsilonOf, widthOf } from "./common.ts";

export function deltaNet(weights: Weights, gate: "sigmoid" | "silu"): Mixer {
  const { meta, blueprint } = weights;
  const [keyHeads, heads] = [meta.size("ssm.group_count"), meta.size("ssm.time_step_rank")];
  const [width, taps] = [meta.size("ssm.state_size"), meta.size("ssm.conv_kernel")];
  meta.check(heads % keyHeads === 0, "DeltaNet's key heads do not divide its value heads");
  meta.support(width % 16 === 0, "a DeltaNet head width that is no multiple of 16");
  const channels = (2 * keyHeads + heads) * width;

  const [toQkv, toZ] = weights.pair("attn_qkv_gate", widthOf(meta), [
    ["attn_qkv", channels],
    ["attn_gate", heads * width],
  ]);
  const [toBeta, toAlpha] = weights.pair("ssm_beta_alpha", widthOf(meta), [
    ["ssm_beta", heads],
    ["ssm_alpha", heads],
  ]);
  const toOutput = weights.matrix("ssm_out", heads * width, widthOf(meta));
  const layer: DeltaNetLayer = {
    conv: weights.vector("ssm_conv1d", [taps, channels]),
    dtBias: weights.vector("ssm_dt.bias", [heads]),
    a: weights.vector("ssm_a", [heads]),
    norm: weights.vector("ssm_norm", [width]),
    history: blueprint.history(taps - 1, channels),
    state: blueprint.state.reserve(4 * heads * width * width),
    kept: blueprint.state.reserve(4 * heads * MAX_WINDOW * (2 * width + 4)),
    keyHeads,
    heads,
    width,
    taps,
    siluGate: gate === "silu",
    epsilon: epsilonOf(meta),
  };

  const recur = (ops: Ops, x: Tensor): Tensor =>
    ops.deltaNet(layer, ...ops.project(x, toQkv, toZ, toBeta, toAlpha)); // [tokens, heads × width]
  return {
    forward: (ops, x, residual) => ops.projectAdd(recur(ops, x), toOutput, residual),
    absorb: recur,
  };
}
