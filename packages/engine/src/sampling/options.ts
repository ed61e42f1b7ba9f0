// The sampling settings of a request, and where their defaults come from.

import { randomInt } from "node:crypto";
import { samplingDefaults } from "../model/architectures/index.ts";
import type { Metadata } from "../text/vocabulary.ts";

/** What is left out comes from the model file, or else from the model family's card. */
export interface SamplingOptions {
  /** 0 always picks the best token. It applies first, then `minP`, `topK` and `topP`. */
  temperature?: number;
  /** 0 keeps all. */
  topK?: number;
  topP?: number;
  minP?: number;
  /** The three penalties count the tokens of this reply only. */
  repetitionPenalty?: number;
  presencePenalty?: number;
  frequencyPenalty?: number;
  /** Added to these tokens' logits, after the penalties. -Infinity bans one. */
  logitBias?: Readonly<Record<number, number>>;
  /** Default: a random one. */
  seed?: number;
}

export type SamplingSettings = Required<Omit<SamplingOptions, "logitBias">> & SamplingOptions;

/** `thinkingOff` says that a model which could think was told not to. */
export function resolveSampling(
  given: SamplingOptions,
  metadata: Metadata,
  thinkingOff: boolean,
): SamplingSettings {
  const card = samplingDefaults(String(metadata.get("general.architecture")));
  const family = card.usual;
  // A file has one set of values, which is the one for thinking.
  const mode: SamplingOptions = (thinkingOff && card.thinkingOff) || {};
  const file = (key: string): number | undefined => {
    const value = metadata.get(`general.sampling.${key}`);
    return typeof value === "number" ? value : undefined;
  };

  const temperature = given.temperature ?? mode.temperature ?? file("temp") ?? family.temperature;
  return {
    temperature,
    topK: given.topK ?? mode.topK ?? file("top_k") ?? family.topK,
    topP: given.topP ?? mode.topP ?? file("top_p") ?? family.topP,
    minP: given.minP ?? file("min_p") ?? 0,
    repetitionPenalty: given.repetitionPenalty ?? (file("penalty_repeat") || 1),
    presencePenalty: given.presencePenalty ?? (temperature > 0 ? (mode.presencePenalty ?? 0) : 0),
    frequencyPenalty: given.frequencyPenalty ?? 0,
    logitBias: given.logitBias,
    seed: given.seed ?? randomInt(2 ** 32),
  };
}
