// A model as a list of parts, and the one forward pass that every architecture and backend share.

import type { Tensor } from "../ops/memory.ts";
import type { Matrix, Residual } from "../ops/operations.ts";
import type { Ops } from "../ops/ops.ts";
import type { Table } from "./blueprint.ts";

/** Turns the residual into a block's input, and says where that block's output goes. */
export type Connection = (ops: Ops, streams: Tensor) => { input: Tensor; residual: Residual };

/** Adds its output to the residual. */
export type FeedForward = (ops: Ops, x: Tensor, residual: Residual) => void;

export interface Mixer {
  readonly forward: (ops: Ops, x: Tensor, residual: Residual) => void;
  /** Advances the mixer's state alone, where nobody needs its output. */
  readonly absorb: (ops: Ops, x: Tensor) => void;
}

export interface Layer {
  /** Changes the streams before the layer. */
  readonly prelude?: (ops: Ops, streams: Tensor) => void;
  readonly toMixer: Connection;
  readonly mixer: Mixer;
  readonly toFeedForward: Connection;
  readonly feedForward: FeedForward;
}

/** A layer that guesses the next token from a token and the final streams of the one before. */
export interface Draft {
  /** The layer's streams. With no `hidden`, those that were last remembered are used. */
  input(ops: Ops, hidden: Tensor | null): Tensor;
  remember(ops: Ops, hidden: Tensor): void;
  readonly layer: Layer;
  readonly toHead: Connection;
}

export interface Model {
  readonly embedding: Table;
  readonly embeddingScale: number;
  readonly streams: number;
  readonly layers: readonly Layer[];
  readonly toHead: Connection;
  readonly head: Matrix;
  readonly draft?: Draft;
}

function runLayer(ops: Ops, layer: Layer, streams: Tensor): void {
  ops.scope(() => layer.prelude?.(ops, streams));
  ops.scope(() => {
    const { input, residual } = layer.toMixer(ops, streams);
    layer.mixer.forward(ops, input, residual);
  });
  ops.scope(() => {
    const { input, residual } = layer.toFeedForward(ops, streams);
    layer.feedForward(ops, input, residual);
  });
}

function absorbInLayer(ops: Ops, layer: Layer, streams: Tensor): void {
  ops.scope(() => layer.prelude?.(ops, streams));
  ops.scope(() => layer.mixer.absorb(ops, layer.toMixer(ops, streams).input));
}

function keepDraftInStep(ops: Ops, draft: Draft, hidden: Tensor): void {
  ops.scope(() => absorbInLayer(ops, draft.layer, draft.input(ops, hidden)));
  draft.remember(ops, hidden);
}

const embed = (ops: Ops, model: Model): Tensor =>
  ops.embed(model.embedding, model.streams, model.embeddingScale);

/** Reads the pass's tokens, and gives the head's input for each. */
export function forward(ops: Ops, model: Model): Tensor {
  const streams = embed(ops, model);
  for (const layer of model.layers) runLayer(ops, layer, streams);
  const { input } = model.toHead(ops, streams);
  if (model.draft) keepDraftInStep(ops, model.draft, streams);
  return input;
}

/** Reads the pass's tokens, and does only the work that later tokens depend on. */
export function absorb(ops: Ops, model: Model): void {
  if (model.draft) return void forward(ops, model);
  const streams = embed(ops, model);
  for (const layer of model.layers.slice(0, -1)) runLayer(ops, layer, streams);
  absorbInLayer(ops, model.layers.at(-1)!, streams);
}

/** Runs the draft layer on one token, and gives the head's input. Its streams stand in as hidden. */
export function forwardDraft(ops: Ops, draft: Draft): Tensor {
  const streams = draft.input(ops, null);
  runLayer(ops, draft.layer, streams);
  draft.remember(ops, streams);
  return draft.toHead(ops, streams).input;
}
