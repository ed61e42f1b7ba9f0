// How far one run's logits are from another's.

import type { Engine } from "@moraine/engine";
import { mean, median } from "../statistics.ts";

export interface Distance {
  /** The largest error of any logit. */
  maxAbs: number;
  /** The median, over positions, of the RMS error divided by the expected logits' deviation. */
  medianRelative: number;
  /** The mean, over positions, of KL(expected ‖ actual) in nats. */
  meanKl: number;
  /** The share of positions with the same top token. */
  top1: number;
}

type Rows = readonly Float32Array[];

/** Copies each row, since the engine reuses its array. */
export async function logitsOf(
  engine: Engine,
  tokens: readonly number[],
  batch?: number,
): Promise<Float32Array[]> {
  const rows: Float32Array[] = [];
  for await (const row of engine.logits(tokens, { batch })) rows.push(row.slice());
  return rows;
}

/** Concatenate several runs' rows to pool them. A NaN or an infinity makes every figure NaN. */
export function distance(expected: Rows, actual: Rows): Distance {
  if (expected.length === 0 || expected.length !== actual.length) {
    throw new RangeError(`Cannot compare ${expected.length} positions with ${actual.length}.`);
  }
  const positions = expected.map((row, position) => compareRows(row, actual[position]));
  const maxAbs = positions.reduce((most, position) => Math.max(most, position.maxAbs), 0);
  if (!Number.isFinite(maxAbs)) return { maxAbs: NaN, medianRelative: NaN, meanKl: NaN, top1: NaN };
  return {
    maxAbs,
    medianRelative: median(positions.map((position) => position.relative)),
    meanKl: mean(positions.map((position) => position.kl)),
    top1: mean(positions.map((position) => Number(position.sameTop))),
  };
}

function compareRows(expected: Float32Array, actual: Float32Array) {
  if (expected.length !== actual.length) {
    throw new RangeError(`Cannot compare ${expected.length} logits with ${actual.length}.`);
  }
  const [p, q] = [softmaxOf(expected), softmaxOf(actual)];
  const centre = expected.reduce((sum, logit) => sum + logit, 0) / expected.length;
  let [maxAbs, squaredError, squaredSpread, kl] = [0, 0, 0, 0];
  for (let token = 0; token < expected.length; token++) {
    const error = expected[token] - actual[token];
    maxAbs = Math.max(maxAbs, Math.abs(error));
    squaredError += error * error;
    squaredSpread += (expected[token] - centre) ** 2;
    kl += Math.exp(expected[token] - p.logSum) * (error - p.logSum + q.logSum);
  }
  const relative = squaredError === 0 ? 0 : Math.sqrt(squaredError / squaredSpread);
  return { maxAbs, relative, kl, sameTop: p.top === q.top };
}

function softmaxOf(logits: Float32Array): { top: number; logSum: number } {
  let top = 0;
  for (let token = 1; token < logits.length; token++) if (logits[token] > logits[top]) top = token;
  let sum = 0;
  for (const logit of logits) sum += Math.exp(logit - logits[top]);
  return { top, logSum: logits[top] + Math.log(sum) };
}
