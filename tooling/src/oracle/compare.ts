// Holds Moraine to llama.cpp, on one model and one text: its tokens, then its logits.

import { loadModel, type LoadOptions } from "@moraine/engine";
import { distance, logitsOf, type Distance } from "./distance.ts";
import { oracleLogits, oracleTokens } from "./llama.ts";

export interface CompareOptions {
  threads: number;
  kv: "f16" | "f32";
  /** Also measure llama.cpp against itself, a token at a time: what rounding alone does. */
  control?: boolean;
  /** For Moraine, which otherwise runs on the CPU. */
  options?: LoadOptions;
}

export interface Comparison {
  /** llama.cpp's tokens, which both engines then read. */
  tokens: number;
  /** The first position at which Moraine's own tokens differ, if any. */
  firstDifference: number | undefined;
  /** Each from llama.cpp's batched logits. */
  distances: { prefill: Distance; decode: Distance; control?: Distance };
}

/** The most tokens that a decode window holds. */
const WINDOW = 8;

export function firstDifference(a: readonly number[], b: readonly number[]): number | undefined {
  const [longer, other] = a.length >= b.length ? [a, b] : [b, a];
  const position = longer.findIndex((token, at) => token !== other[at]);
  return position < 0 ? undefined : position;
}

export async function compareWithOracle(
  path: string,
  text: string,
  { threads, kv, control, options }: CompareOptions,
): Promise<Comparison> {
  await using engine = await loadModel(path, {
    device: "cpu",
    threads,
    kv,
    draft: "off",
    ...options,
  });
  const [tokens] = await oracleTokens(path, [text]);
  const prefill = await logitsOf(engine, tokens);
  const expected = await oracleLogits(path, tokens, { kv, threads });
  return {
    tokens: tokens.length,
    firstDifference: firstDifference(tokens, await engine.tokenize(text)),
    distances: {
      prefill: distance(expected, prefill),
      decode: distance(expected, await logitsOf(engine, tokens, WINDOW)),
      ...(control && {
        control: distance(expected, await oracleLogits(path, tokens, { kv, threads, batch: 1 })),
      }),
    },
  };
}
