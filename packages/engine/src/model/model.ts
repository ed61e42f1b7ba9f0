// A model as a list of parts, and the one forward pass that every architecture and backend share.

import type { Tensor } from "../ops/memory.ts";
import type { Matrix, Residual, Table } from "../ops/operations.ts";
import type { Ops } from "../ops/ops.ts";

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

/** A layer that guesses the next token from a token and the hidden state of the one before. */
export interface Draft {
  /** What counts as the hidden state: the final streams, or what the head reads of them. */
  readonly hidden: "streams" | "head input";
  /** The layer's streams. It remembers `hidden`; with none, it uses what was last remembered. */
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

/** Some tokens of a pass, and their residual. */
interface Chunk {
  readonly ops: Ops;
  readonly streams: Tensor;
}

/** Takes one step of a layer for every chunk, so that its weights are brought only once. */
function each(chunks: readonly Chunk[], step: (ops: Ops, streams: Tensor) => void): void {
  for (const { ops, streams } of chunks) ops.scope(() => step(ops, streams));
}

function runLayer(chunks: readonly Chunk[], layer: Layer): void {
  each(chunks, (ops, streams) => layer.prelude?.(ops, streams));
  each(chunks, (ops, streams) => {
    const { input, residual } = layer.toMixer(ops, streams);
    layer.mixer.forward(ops, input, residual);
  });
  each(chunks, (ops, streams) => {
    const { input, residual } = layer.toFeedForward(ops, streams);
    layer.feedForward(ops, input, residual);
  });
}

function absorbInLayer(chunks: readonly Chunk[], layer: Layer): void {
  each(chunks, (ops, streams) => layer.prelude?.(ops, streams));
  each(chunks, (ops, streams) => layer.mixer.absorb(ops, layer.toMixer(ops, streams).input));
}

function keepDraftInStep(ops: Ops, draft: Draft, hidden: Tensor): void {
  ops.scope(() => absorbInLayer([{ ops, streams: draft.input(ops, hidden) }], draft.layer));
}

function embed(ops: Ops, model: Model): Chunk {
  return { ops, streams: ops.embed(model.embedding, model.streams, model.embeddingScale) };
}

/** Reads the pass's tokens, and gives the head's input for each. */
export function forward(ops: Ops, model: Model): Tensor {
  const chunk = embed(ops, model);
  for (const layer of model.layers) runLayer([chunk], layer);
  const { input } = model.toHead(ops, chunk.streams);
  const { draft } = model;
  if (draft) keepDraftInStep(ops, draft, draft.hidden === "streams" ? chunk.streams : input);
  return input;
}

/**
 * Reads consecutive chunks layer by layer, and does only the work that later tokens depend on. It
 * may be paused after each layer.
 */
export function* absorb(opsOfEach: readonly Ops[], model: Model): Generator<void, void> {
  const chunks = opsOfEach.map((ops) => embed(ops, model));
  const { layers, draft } = model;
  for (const layer of draft ? layers : layers.slice(0, -1)) yield runLayer(chunks, layer);
  if (!draft) return absorbInLayer(chunks, layers[layers.length - 1]);
  each(chunks, (ops, streams) => {
    const hidden = draft.hidden === "streams" ? streams : model.toHead(ops, streams).input;
    keepDraftInStep(ops, draft, hidden);
  });
}

/** Runs the draft layer on one token, and gives the head's input. It remembers its own hidden state. */
export function forwardDraft(ops: Ops, draft: Draft): Tensor {
  const streams = draft.input(ops, null);
  runLayer([{ ops, streams }], draft.layer);
  if (draft.hidden === "streams") draft.remember(ops, streams);
  const { input } = draft.toHead(ops, streams);
  if (draft.hidden === "head input") draft.remember(ops, input);
  return input;
}
