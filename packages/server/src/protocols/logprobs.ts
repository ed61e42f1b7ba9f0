// Log probabilities in the two shapes that OpenAI's protocols give them.

import type { Logprob, TokenLogprobs } from "@moraine/engine";
import { z } from "zod";
import { maybe } from "./schema.ts";

export const topLogprobs = maybe(z.int().min(0).max(128));

const textOf = ({ bytes }: Logprob): string => Buffer.from(bytes).toString();

/** JSON has no infinity, and OpenAI writes this for a token that cannot come. */
const finite = ({ logprob }: Logprob): number => Math.max(logprob, -9999);

const entry = (one: Logprob) => ({ token: textOf(one), logprob: finite(one), bytes: one.bytes });

/** For Chat Completions and Responses, which leave out the reasoning's. */
export function logprobEntries(tokens: readonly TokenLogprobs[]): object[] {
  return tokens
    .filter(({ isAnswer }) => isAnswer)
    .map((one) => ({ ...entry(one), top_logprobs: one.top.map(entry) }));
}

/** For Completions. `offset` is the length of the text before these tokens. */
export function logprobColumns(all: readonly TokenLogprobs[], offset: number) {
  const tokens = all.filter(({ isAnswer }) => isAnswer);
  const texts = tokens.map(textOf);
  return {
    tokens: texts,
    token_logprobs: tokens.map(finite),
    top_logprobs: tokens.map(({ top }) =>
      Object.fromEntries(top.toReversed().map((one) => [textOf(one), finite(one)])),
    ),
    text_offset: texts.map((text) => (offset += text.length) - text.length),
  };
}
