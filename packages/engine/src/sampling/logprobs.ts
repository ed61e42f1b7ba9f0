// Log probabilities of one position, from its candidates and their normaliser, or from all logits.

import type { Candidates } from "../runtime/contract.ts";
import { bestAllowed } from "./shortlist.ts";

/** Logits this far below the best add less to the sum than a float32 can show. */
const NEGLIGIBLE = 30;

export interface Odds {
  /** Undefined for a token that is not among the candidates. */
  of(token: number): number | undefined;
  /** The likeliest tokens, best first. */
  readonly top: readonly number[];
}

export function oddsFromAll(row: Float32Array, count: number): Odds {
  // The sampler overwrites the row.
  const logits = row.slice();
  let best = -Infinity;
  for (let i = 0; i < logits.length; i++) if (logits[i] > best) best = logits[i];
  let sum = 0;
  for (let i = 0; i < logits.length; i++) {
    if (logits[i] > best - NEGLIGIBLE) sum += Math.exp(logits[i] - best);
  }
  const normaliser = best + Math.log(sum);
  return { of: (token) => logits[token] - normaliser, top: likeliest(logits, undefined, count) };
}

/** Undefined without a normaliser, or if a token that was left out could be among the likeliest. */
export function oddsFromCandidates(candidates: Candidates, count: number): Odds | undefined {
  const { floor, normaliser } = candidates;
  if (normaliser === undefined) return undefined;
  const { ids, logits } = candidates;
  const top = likeliest(logits, ids, count);
  if (top.length < count || top.some((index) => logits[index] <= floor)) return undefined;
  const of = (token: number) =>
    ids.includes(token) ? logits[ids.indexOf(token)] - normaliser : undefined;
  return { of, top: top.map((index) => ids[index]) };
}

function likeliest(scores: Float32Array, ids: Int32Array | undefined, count: number): number[] {
  return count > 0 ? bestAllowed({ scores, ids, count, reach: Infinity }, () => true) : [];
}
