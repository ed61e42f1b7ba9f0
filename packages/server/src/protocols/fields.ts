// The request fields that the protocols share, and how a body is checked. Unknown fields pass.

import type { Conversation, GenerationOptions, JsonSchema } from "@moraine/engine";
import { z } from "zod";
import { invalidField } from "../http/api-error.ts";

export function check<Schema extends z.ZodType>(schema: Schema, body: unknown): z.output<Schema> {
  const result = schema.safeParse(body);
  if (result.success) return result.data;
  const [{ path, message }] = result.error.issues;
  throw invalidField(z.core.toDotPath(path) || "body", message);
}

/** Clients write "not set" both as an absent field and as null. */
export function maybe<Schema extends z.ZodType>(schema: Schema) {
  return schema.nullish().transform((value) => value ?? undefined);
}

/** A field that asks for something we cannot do. Ignoring it would give a wrong answer. */
export function unsupported(reason: string, harmless: (value: unknown) => boolean = (v) => !v) {
  return maybe(z.unknown().refine(harmless, reason));
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

const modelField = z.object({ model: z.string().min(1).max(256) });

/** Replies repeat it. Claude Code drops the thinking of replies that name another model. */
export function requestedModel(body: unknown): string | undefined {
  return modelField.safeParse(body).data?.model;
}

/** Passed on uncopied, which keeps its key order and number spelling for the prompt. */
export const jsonObject = z.custom<JsonSchema>(isObject, "expected an object");

export const name = z.string().min(1);
/** Clients of other local servers write -1 for "no limit". */
export const outputLimit = z.preprocess((n) => (n === -1 ? null : n), maybe(z.int().min(1)));

/** Stops at the first bad entry. `z.array` describes them all, which can take seconds. */
export function array<Entry extends z.ZodType>(entry: Entry, fewest = 0) {
  return z
    .array(z.unknown())
    .min(fewest)
    .transform((given, context) => {
      const entries: z.output<Entry>[] = [];
      for (const value of given) {
        const result = entry.safeParse(value);
        if (!result.success) {
          const [{ path, message }] = result.error.issues;
          context.addIssue({ code: "custom", path: [entries.length, ...path], message });
          return z.NEVER;
        }
        entries.push(result.data);
      }
      return entries;
    });
}

/** A list in which a bare string stands for its only entry. */
export function listOf<Entry extends z.ZodType>(entry: Entry, wrap: (text: string) => unknown) {
  return z.preprocess((value) => (typeof value === "string" ? [wrap(value)] : value), array(entry));
}

export const stopStrings = maybe(listOf(z.string(), (text) => text)).transform((strings) =>
  strings?.filter(Boolean),
);

type Variant = z.ZodObject<{ type: z.ZodLiteral<string> }>;

/** Objects told apart by `type`. Clients keep adding types: `other` rewrites those we don't know. */
export function variants<const Known extends readonly [Variant, ...Variant[]]>(
  known: Known,
  other: (type: string) => { type: string } = () => ({ type: "skipped" }),
) {
  const types = new Set(known.flatMap((variant) => [...variant.shape.type.values]));
  return z.preprocess(
    (value) =>
      isObject(value) && typeof value.type === "string" && !types.has(value.type)
        ? other(value.type)
        : value,
    z.discriminatedUnion("type", [...known, z.object({ type: z.literal("skipped") })]),
  );
}

export function textPart(text: string): { type: "text"; text: string } {
  return { type: "text", text };
}

/** Stands in for an image, a file or a sound. */
export function placeholder(type: string): { type: "text"; text: string } {
  return textPart(`[${type.replace(/^input_|_url$/, "")} omitted: this model reads only text]`);
}

export function joinTexts(texts: readonly (string | undefined)[]): string {
  return texts.filter(Boolean).join("\n");
}

const part = variants(
  [
    z.object({
      type: z.literal(["text", "input_text", "output_text", "reasoning_text", "summary_text"]),
      text: z.string(),
    }),
    z.object({ type: z.literal("refusal"), refusal: z.string() }),
  ],
  placeholder,
).transform((given) => {
  if (given.type === "refusal") return given.refusal;
  return "text" in given ? given.text : undefined;
});

/** A string, or any protocol's list of parts, as one text. */
export const text = listOf(part, textPart).transform(joinTexts);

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

export const effort = maybe(z.enum(["none", "minimal", "low", "medium", "high", "xhigh", "max"]));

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
