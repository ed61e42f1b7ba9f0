// The feed-forward blocks: one dense network, or routed experts beside an optional shared one.

import { MAX_USED } from "../../ops/native.gen.ts";
import type { Matrix } from "../../ops/operations.ts";
import type { FeedForward } from "../model.ts";
import type { Weights } from "../weights.ts";
import { widthOf } from "./common.ts";

function network(weights: Weights, shared = false): Record<"gate" | "up" | "down", Matrix> {
  const suffix = shared ? "_shexp" : "";
  const [width, hidden] = [widthOf(weights.meta), weights.columnsOf(`ffn_down${suffix}`)];
  const matrix = (name: string, columns: number, rows: number): Matrix => {
    const stored = weights.stored(`ffn_${name}${suffix}`, columns, rows);
    return shared ? weights.keep(stored) : weights.projection(stored);
  };
  return {
    gate: matrix("gate", width, hidden),
    up: matrix("up", width, hidden),
    down: matrix("down", hidden, width),
  };
}

function dense(weights: Weights): FeedForward {
  const { gate, up, down } = network(weights);
  return (ops, x, residual) => {
    ops.projectAdd(ops.gate(...ops.project(x, gate, up)), down, residual);
  };
}

function mixtureOfExperts(weights: Weights): FeedForward {
  const { meta } = weights;
  const [experts, used] = [meta.size("expert_count"), meta.size("expert_used_count")];
  meta.check(used <= experts, "it uses more experts than it has");
  meta.support(used <= MAX_USED, `routing a token to more than ${MAX_USED} experts`);
  const router = weights.matrix("ffn_gate_inp", widthOf(meta), experts);
  const bank = weights.bank(widthOf(meta), experts, used);
  const shared = weights.has("ffn_down_shexp") ? network(weights, true) : null;
  const toShare = weights.has("ffn_gate_inp_shexp")
    ? [weights.matrix("ffn_gate_inp_shexp", widthOf(meta), 1)]
    : [];
  return (ops, x, residual) => {
    const [logits, shareLogits = null] = ops.project(x, router, ...toShare);
    ops.experts(bank, x, logits, shared && { ...shared, logits: shareLogits }, residual);
  };
}

export function feedForward(weights: Weights): FeedForward {
  return weights.has("ffn_gate_inp") ? mixtureOfExperts(weights) : dense(weights);
}
