// Seeded randomness, and synthetic routing whose locality is like a real model's.

import type { TraceRecord } from "../src/index.ts";

export class Random {
  private state: number;

  constructor(seed: number) {
    this.state = Math.imul(seed + 1, 0x9e3779b1) | 1;
  }

  /** Uniform in (0, 1), by xorshift. */
  next() {
    this.state ^= this.state << 13;
    this.state ^= this.state >>> 17;
    this.state ^= this.state << 5;
    return (this.state >>> 0) / 2 ** 32;
  }

  below(limit: number) {
    return Math.floor(this.next() * limit);
  }

  chance(probability: number) {
    return this.next() < probability;
  }

  /** Zero mean and unit variance, nearly normal. */
  normal() {
    return 2 * (this.next() + this.next() + this.next() - 1.5);
  }

  shuffle<T>(items: T[]) {
    for (let i = items.length - 1; i > 0; i--) {
      const j = this.below(i + 1);
      [items[i], items[j]] = [items[j], items[i]];
    }
    return items;
  }
}

/** An expert's logit is a lasting bias, plus a topic that drifts, plus noise. */
export function* routing({
  tokens = 200,
  layers = 4,
  experts = 512,
  k = 10,
  bias = 0.5,
  topic = 1.3,
  topicTokens = 40,
  seed = 1,
} = {}): Generator<TraceRecord> {
  const random = new Random(seed);
  const normals = () => new Float64Array(layers * experts).map(() => random.normal());
  const [biases, topics] = [normals(), normals()];
  const kept = Math.exp(-1 / topicTokens);
  const fresh = Math.sqrt(1 - kept ** 2);
  const logits = new Float64Array(experts);
  for (let token = 0; token < tokens; token++) {
    for (let layer = 0; layer < layers; layer++) {
      for (let expert = 0, at = layer * experts; expert < experts; expert++, at++) {
        topics[at] = kept * topics[at] + fresh * random.normal();
        logits[expert] = bias * biases[at] + topic * topics[at] + random.normal();
      }
      const ids = new Int32Array(k).map(() => {
        let best = 0;
        for (let expert = 1; expert < experts; expert++) {
          if (logits[expert] > logits[best]) best = expert;
        }
        logits[best] = -Infinity;
        return best;
      });
      yield { layer, ids, weights: new Float32Array(k).fill(1 / k) };
    }
  }
}
