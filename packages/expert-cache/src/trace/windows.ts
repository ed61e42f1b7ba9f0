// A trace as the windows that a reader would run. Expert `id` of a layer is block `experts × layer + id`.

import { CacheError, requireInteger } from "../errors.ts";
import type { TraceRecord } from "./format.ts";

export interface TraceWindow {
  readonly tokens: number;
  /** Every read, oldest token first. */
  readonly used: readonly number[];
  /** The distinct blocks of each layer, in the order of the layers. */
  readonly layers: readonly (readonly number[])[];
}

export interface Trace {
  readonly blocks: number;
  readonly windows: readonly TraceWindow[];
}

/** Above this, a trace's layers and ids can only be garbage. */
const MAX_BLOCKS = 2 ** 22;

/** A record whose layer is not after the last one's starts the next token. */
export function windowsOf(records: Iterable<TraceRecord>, windowTokens: number): Trace {
  requireInteger("windowTokens", windowTokens, 1);
  const all = [...records];
  const layers = 1 + all.reduce((most, { layer }) => Math.max(most, layer), -1);
  const experts = 1 + all.reduce((most, { ids }) => Math.max(most, ...ids), -1);
  const blocks = layers * experts;
  if (blocks === 0) throw new CacheError("invalid-trace", "the trace names no expert");
  if (blocks > MAX_BLOCKS) {
    throw new CacheError("invalid-trace", `the trace has ${layers} layers of ${experts} experts`);
  }
  const tokens: number[][] = [];
  let lastLayer = Infinity;
  for (const { layer, ids } of all) {
    if (layer <= lastLayer) tokens.push([]);
    for (const id of ids) tokens[tokens.length - 1].push(layer * experts + id);
    lastLayer = layer;
  }
  const windows = [];
  for (let first = 0; first < tokens.length; first += windowTokens) {
    const own = tokens.slice(first, first + windowTokens);
    const used = own.flat();
    const byLayer: number[][] = [];
    for (const block of new Set(used)) (byLayer[Math.floor(block / experts)] ??= []).push(block);
    windows.push({ tokens: own.length, used, layers: Object.values(byLayer) });
  }
  return { blocks, windows };
}
