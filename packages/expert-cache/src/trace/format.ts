// Routing traces. A record is little-endian: int32 layer, int32 k, k int32 ids, k float32 weights.

import { CacheError, requireInteger } from "../errors.ts";

/** The experts that one token chose in one layer. */
export interface TraceRecord {
  readonly layer: number;
  readonly ids: Int32Array;
  readonly weights: Float32Array;
}

const HEADER_BYTES = 8;
const MAX_INT32 = 2 ** 31 - 1;

/** One record. A trace is its records in a row, token by token and layer by layer. */
export function encodeTraceRecord(
  layer: number,
  ids: ArrayLike<number>,
  weights: ArrayLike<number>,
): Uint8Array {
  const k = ids.length;
  requireInteger("a record's layer", layer, 0, MAX_INT32);
  if (weights.length !== k) {
    throw new CacheError("invalid-argument", `a record has ${k} ids but ${weights.length} weights`);
  }
  const view = new DataView(new ArrayBuffer(HEADER_BYTES + 8 * k));
  view.setInt32(0, layer, true);
  view.setInt32(4, k, true);
  for (let i = 0; i < k; i++) {
    requireInteger("an expert's id", ids[i], 0, MAX_INT32);
    view.setInt32(HEADER_BYTES + 4 * i, ids[i], true);
    view.setFloat32(HEADER_BYTES + 4 * (k + i), weights[i], true);
  }
  return new Uint8Array(view.buffer);
}

export function* decodeTrace(bytes: Uint8Array): Generator<TraceRecord> {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  for (let start = 0; start < bytes.length;) {
    const refuse = (problem: string) =>
      new CacheError("invalid-trace", `the trace's record at byte ${start} ${problem}`);
    const body = start + HEADER_BYTES;
    if (body > bytes.length) throw refuse("is cut short");
    const layer = view.getInt32(start, true);
    const k = view.getInt32(start + 4, true);
    if (layer < 0 || k < 0) throw refuse(`has layer ${layer} and ${k} experts`);
    if (body + 8 * k > bytes.length) throw refuse(`is cut short of its ${k} experts`);
    const ids = new Int32Array(k).map((_, i) => view.getInt32(body + 4 * i, true));
    const weights = new Float32Array(k).map((_, i) => view.getFloat32(body + 4 * (k + i), true));
    if (ids.some((id) => id < 0)) throw refuse("has a negative id");
    yield { layer, ids, weights };
    start = body + 8 * k;
  }
}
