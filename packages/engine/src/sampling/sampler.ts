// Picks tokens from logits. Both ways in, from candidates and from all logits, run the same code:
// rank the scores, draw a rank, and only then find the token that holds it.

import { EngineError } from "../errors.ts";
import type { Candidates, Sampler } from "../runtime/contract.ts";
import type { SamplingSettings } from "./options.ts";
import { uniform } from "./random.ts";
import type { Shortlist } from "./shortlist.ts";

/** Limits which tokens may come next. */
export interface TokenMask {
  allows(token: number): boolean | Promise<boolean>;
  /** What `bestAllowed` gives. It is asked only after a refusal, and may then be stricter. */
  best(list: Shortlist): number[] | Promise<number[]>;
}

/** Tokens this much less likely than the best are never drawn, which keeps rankings short. */
const NEGLIGIBLE = 1e-10;
/** Up to this top-k, insertion beats sorting. A draw after a refusal is among at most so many. */
const SHORT_RANKING = 128;

/** Some tokens' scores. Without `ids`, a score's index is its token. */
interface Field {
  readonly scores: Float32Array;
  readonly ids?: Int32Array;
  /** No token outside the field scores more. */
  readonly floor: number;
}

export class TokenSampler implements Sampler {
  readonly #settings: SamplingSettings;
  readonly #mask: TokenMask | undefined;
  /** How often each token was generated; absent without penalties. */
  readonly #counts: Uint32Array | undefined;
  readonly #penalisedTokens: number[] = [];
  readonly #penaltiesCanRaise: boolean;
  readonly #biases: ReadonlyMap<number, number>;
  readonly #largestBias: number;
  readonly #topK: number;
  /** How far below the best score a token may lie. */
  readonly #reach: number;
  readonly #shortRanking = new Float32Array(SHORT_RANKING);
  #scratch = new Float32Array();

  constructor(settings: SamplingSettings, vocabularySize: number, mask?: TokenMask) {
    const { temperature, topK, minP } = settings;
    const { repetitionPenalty, presencePenalty, frequencyPenalty } = settings;
    this.#settings = settings;
    this.#mask = mask;
    if (repetitionPenalty !== 1 || presencePenalty !== 0 || frequencyPenalty !== 0) {
      this.#counts = new Uint32Array(vocabularySize);
    }
    this.#penaltiesCanRaise = repetitionPenalty < 1 || presencePenalty < 0 || frequencyPenalty < 0;
    const biases = Object.entries(settings.logitBias ?? {});
    this.#biases = new Map(biases.map(([token, bias]) => [Number(token), bias]));
    this.#largestBias = biases.reduce((largest, [, bias]) => Math.max(largest, bias), 0);
    this.#topK = temperature === 0 ? 1 : topK > 0 ? topK : Infinity;
    this.#reach = -temperature * Math.log(Math.max(minP, NEGLIGIBLE));
  }

  async pick({ ids, logits, floor }: Candidates, position: number): Promise<number | undefined> {
    if (this.#penaltiesCanRaise && this.#penalisedTokens.length > 0) return undefined;
    if (this.#scratch.length !== logits.length) this.#scratch = new Float32Array(logits.length);
    const scores = this.#scratch;
    const counts = this.#counts;
    scores.set(logits);
    for (let i = 0; counts && i < ids.length; i++) {
      if (counts[ids[i]] > 0) scores[i] = this.#penalise(scores[i], counts[ids[i]]);
    }
    for (let i = 0; this.#biases.size > 0 && i < ids.length; i++) {
      scores[i] += this.#biases.get(ids[i]) ?? 0;
    }
    const field = { scores, ids, floor: Math.fround(floor + this.#largestBias) };
    return await this.#drawAllowed(field, position);
  }

  async pickFromAll(scores: Float32Array, position: number): Promise<number> {
    for (const token of this.#penalisedTokens) {
      scores[token] = this.#penalise(scores[token], this.#counts![token]);
    }
    for (const [token, bias] of this.#biases) scores[token] += bias;
    const token = await this.#drawAllowed({ scores, floor: -Infinity }, position);
    if (token !== undefined) return token;
    throw new EngineError("bad-model", "the model gave no usable logit for any allowed token");
  }

  accept(token: number): void {
    if (this.#counts && this.#counts[token]++ === 0) this.#penalisedTokens.push(token);
  }

  #penalise(logit: number, count: number): number {
    const { repetitionPenalty, presencePenalty, frequencyPenalty } = this.#settings;
    const scaled = logit > 0 ? logit / repetitionPenalty : logit * repetitionPenalty;
    return scaled - presencePenalty - count * frequencyPenalty;
  }

  // A model mostly wants what the mask allows, so the mask is asked about one token first. Drawing
  // again, independently, among the allowed ones leaves their odds against each other as they were.
  async #drawAllowed(field: Field, position: number): Promise<number | undefined> {
    const { seed } = this.#settings;
    const first = this.#draw(field, this.#topK, uniform(seed, position));
    if (first === undefined || !this.#mask || (await this.#mask.allows(first))) return first;

    const { scores, ids, floor } = field;
    const count = Math.min(this.#topK, SHORT_RANKING);
    // Sending a view to another thread would copy all the memory behind it.
    const list = { scores: scores.slice(), ids: ids?.slice(), count, reach: this.#reach };
    const best = await this.#mask.best(list);
    const allowed = {
      scores: Float32Array.from(best, (index) => scores[index]),
      ids: Int32Array.from(best, (index) => (ids ? ids[index] : index)),
      floor,
    };
    return this.#draw(allowed, count, uniform(seed, position, 1));
  }

  #draw(field: Field, topK: number, random: number): number | undefined {
    const ranking =
      topK <= SHORT_RANKING
        ? rankByInsertion(field.scores, this.#shortRanking.subarray(0, topK))
        : rankBySorting(field.scores, topK, this.#reach);
    if (!Number.isFinite(ranking[0])) return undefined;

    const cutoff = ranking[0] - this.#reach;
    let count = ranking.length;
    while (ranking[count - 1] < cutoff) count--;
    const kept = ranking.subarray(0, count);
    // An outsider that ties with the last one kept could outrank it, by its id.
    const bar = kept.length === topK ? kept[topK - 1] : cutoff;
    if (field.floor >= bar) return undefined;

    const rank = kept.length === 1 ? 0 : drawRank(kept, this.#settings, random);
    return findToken(field, kept[rank], rank - kept.indexOf(kept[rank]));
  }
}

function largest(scores: Float32Array): number {
  let best = -Infinity;
  for (let i = 0; i < scores.length; i++) if (scores[i] > best) best = scores[i];
  return best;
}

/** Fills `ranking` with the best scores, best first. */
function rankByInsertion(scores: Float32Array, ranking: Float32Array): Float32Array {
  const last = ranking.length - 1;
  let worst = -Infinity;
  ranking.fill(worst);
  for (let i = 0, { length } = scores; i < length; i++) {
    const score = scores[i];
    if (!(score > worst)) continue;
    let place = last;
    for (; place > 0 && ranking[place - 1] < score; place--) ranking[place] = ranking[place - 1];
    ranking[place] = score;
    worst = ranking[last];
  }
  return ranking;
}

/** Up to `count` of the scores within `reach` of the best, best first. */
function rankBySorting(scores: Float32Array, count: number, reach: number): Float32Array {
  const best = largest(scores);
  const near: number[] = [];
  for (let i = 0; i < scores.length; i++) if (scores[i] >= best - reach) near.push(scores[i]);
  return new Float32Array(near).sort().reverse().subarray(0, count);
}

function drawRank(ranking: Float32Array, settings: SamplingSettings, random: number): number {
  const sums: number[] = [];
  let total = 0;
  for (const score of ranking) {
    sums.push((total += Math.exp((score - ranking[0]) / settings.temperature)));
  }
  const nucleus = sums.find((sum) => sum >= settings.topP * total) ?? total;
  return sums.findIndex((sum) => sum > random * nucleus);
}

/** Of the tokens with this score, the one that has `tie` smaller ids before it. */
function findToken({ scores, ids }: Field, score: number, tie: number): number {
  const tied: number[] = [];
  for (let i = -1; (i = scores.indexOf(score, i + 1)) >= 0;) tied.push(ids ? ids[i] : i);
  return tied.sort((a, b) => a - b)[tie];
}
