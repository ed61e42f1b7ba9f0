// The request fields that the protocols share: the model's name, limits, sampling and thinking.

import type { Conversation, GenerationOptions } from "@moraine/engine";
import { z } from "zod";
import { jsonObject, listOf, maybe } from "./schema.ts";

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
});

export function generationOptions(body: z.output<typeof generationFields>): GenerationOptions {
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
  };
}

export const EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"] as const;
export const effort = maybe(z.enum(EFFORTS));

/** Every protocol's way of setting the effort works in all of them. */
export const thinkingFields = z.object({
  reasoning_effort: effort,
  reasoning: maybe(z.object({ effort })),
  output_config: maybe(z.object({ effort })),
  enable_thinking: maybe(z.boolean()),
  thinking: maybe(z.object({ type: z.string() })),
  chat_template_kwargs: maybe(jsonObject),
});

export function thinkingOptions(
  body: z.output<typeof thinkingFields>,
): Omit<Conversation, "messages"> {
  return {
    thinking: body.thinking ? body.thinking.type !== "disabled" : body.enable_thinking,
    reasoningEffort: body.reasoning_effort ?? body.reasoning?.effort ?? body.output_config?.effort,
    templateVariables: body.chat_template_kwargs,
  };
}
