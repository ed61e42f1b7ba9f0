// The request fields that the protocols share: the model's name, limits, sampling, formats and
// thinking.

import type { ChatRequest, GenerationOptions, JsonSchema } from "@moraine/engine";
import { z } from "zod";
import { invalidField } from "../http/api-error.ts";
import { array, jsonObject, listOf, maybe, unsupported } from "./schema.ts";

const modelField = z.object({ model: z.string().min(1).max(256) });

/** Replies repeat it. Claude Code drops the thinking of replies that name another model. */
export function requestedModel(body: unknown): string | undefined {
  return modelField.safeParse(body).data?.model;
}

/** Clients of other local servers write -1 for "no limit". */
export const outputLimit = z.preprocess((n) => (n === -1 ? null : n), maybe(z.int().min(1)));

export const stopStrings = maybe(listOf(z.string(), (text) => text)).transform((strings) =>
  strings?.filter(Boolean),
);

/** OpenAI's map from tokens to biases, or llama.cpp's pairs. False bans a token. */
const bias = z.union([z.number(), z.literal(false).transform(() => -Infinity)]);
const logitBias = z.union(
  [
    z.record(z.string().regex(/^(0|[1-9]\d*)$/), bias),
    array(z.tuple([z.int().min(0), bias])).transform((pairs) => Object.fromEntries(pairs)),
  ],
  "expected a bias for each token id",
);

const otherServersFormat = unsupported("not supported; use json_schema, or GBNF in grammar");

export const generationFields = z.object({
  stream: maybe(z.boolean()),
  temperature: maybe(z.number().min(0)),
  top_p: maybe(z.number().min(0).max(1)),
  top_k: maybe(z.int().min(-1)),
  min_p: maybe(z.number().min(0).max(1)),
  presence_penalty: maybe(z.number()),
  frequency_penalty: maybe(z.number()),
  repetition_penalty: maybe(z.number().positive()),
  repeat_penalty: maybe(z.number().positive()),
  seed: maybe(z.number().refine(Number.isInteger, "expected an integer")),
  ignore_eos: maybe(z.boolean()),
  logit_bias: maybe(logitBias),
  grammar: maybe(z.string()),
  json_schema: maybe(jsonObject),
  guided_json: otherServersFormat,
  guided_regex: otherServersFormat,
  guided_choice: otherServersFormat,
  guided_grammar: otherServersFormat,
  structured_outputs: otherServersFormat,
  grammar_lazy: unsupported("not supported; tool calls are constrained without it"),
});

/** `format` is the schema that the protocol's own field asks for. */
export function generationOptions(
  body: z.output<typeof generationFields>,
  format?: JsonSchema,
): GenerationOptions {
  if (format && body.json_schema) throw invalidField("json_schema", "another format is given too");
  return {
    temperature: body.temperature,
    topP: body.top_p,
    // Clients of other local servers write -1 for "all tokens" and for "any seed".
    topK: body.top_k === -1 ? 0 : body.top_k,
    seed: body.seed === -1 ? undefined : body.seed,
    minP: body.min_p,
    presencePenalty: body.presence_penalty,
    frequencyPenalty: body.frequency_penalty,
    repetitionPenalty: body.repetition_penalty ?? body.repeat_penalty,
    ignoreEos: body.ignore_eos,
    logitBias: body.logit_bias,
    jsonSchema: format ?? body.json_schema,
    grammar: body.grammar || undefined,
  };
}

export const EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"] as const;
export const effort = maybe(z.enum(EFFORTS));

/** -1 is no limit. */
const budget = maybe(z.int().min(-1)).transform((tokens) => (tokens === -1 ? Infinity : tokens));

/** Every protocol's and server's way of setting the effort or a budget works in all of them. */
export const thinkingFields = z.object({
  reasoning_effort: effort,
  reasoning: maybe(z.object({ effort, max_tokens: budget })),
  output_config: maybe(z.object({ effort })),
  enable_thinking: maybe(z.boolean()),
  thinking: maybe(z.object({ type: z.string(), budget_tokens: budget })),
  reasoning_budget: budget,
  reasoning_budget_tokens: budget,
  thinking_budget: budget,
  thinking_budget_tokens: budget,
  thinking_token_budget: budget,
  chat_template_kwargs: maybe(jsonObject),
});

export function thinkingOptions(
  body: z.output<typeof thinkingFields>,
): Omit<ChatRequest, "messages"> {
  return {
    thinking: body.thinking ? body.thinking.type !== "disabled" : body.enable_thinking,
    reasoningEffort: body.reasoning_effort ?? body.reasoning?.effort ?? body.output_config?.effort,
    thinkingBudget:
      body.thinking?.budget_tokens ??
      body.reasoning?.max_tokens ??
      body.reasoning_budget ??
      body.reasoning_budget_tokens ??
      body.thinking_budget ??
      body.thinking_budget_tokens ??
      body.thinking_token_budget,
    templateVariables: body.chat_template_kwargs,
  };
}
