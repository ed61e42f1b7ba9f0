// Refuses a malformed request by naming the field. Callers keep their own objects, since a copy of
// a schema would lose its source text.

import { z } from "zod";
import { EngineError } from "../errors.ts";
import { isRecord } from "../text/json.ts";
import { EFFORTS } from "./template.ts";

const record = z.custom(isRecord, "expected an object");
const callback = z.custom((value) => typeof value === "function", "expected a function");
const effort = z.enum(["none", ...EFFORTS]);

const generationOptions = z
  .object({
    temperature: z.number().min(0),
    topK: z.int().min(0),
    topP: z.number().min(0).max(1),
    minP: z.number().min(0).max(1),
    repetitionPenalty: z.number().positive(),
    presencePenalty: z.number(),
    frequencyPenalty: z.number(),
    logitBias: z.record(
      z.string().regex(/^(0|[1-9]\d*)$/),
      z.custom((bias) => typeof bias === "number" && bias < 1e30, "expected a number"),
    ),
    seed: z.number().refine(Number.isInteger, "expected an integer"),
    maxTokens: z.int().min(0),
    stop: z.array(z.string().max(1024)).max(256),
    ignoreEos: z.boolean(),
    jsonSchema: record,
    grammar: z.string(),
    logprobs: z.int().min(0).max(128),
    signal: z.instanceof(AbortSignal),
    onPromptProgress: callback,
    onToken: callback,
  })
  .partial().shape;

const part = z.discriminatedUnion("type", [
  z.object({ type: z.literal("text"), text: z.string() }),
  z.object({ type: z.literal("image"), data: z.union([z.instanceof(Uint8Array), z.string()]) }),
]);

const anyMessage = z.object({
  role: z.enum(["system", "developer", "user", "assistant", "tool"]),
  content: z.union([z.string(), z.array(part)], "expected a string, or a list of texts and images"),
  reasoning: z.string().optional(),
  toolCalls: z
    .array(z.object({ id: z.string(), name: z.string(), arguments: z.string() }))
    .optional(),
  toolCallId: z.string().optional(),
});

const message = anyMessage.refine(
  ({ role, content }) => typeof content === "string" || role === "user" || role === "tool",
  { path: ["content"], message: "expected a string: only users and tools send parts" },
);

const tool = z.object({
  name: z.string().regex(/^[^\s<>"\\]+$/, "expected a name without spaces, quotes or <>"),
  description: z.string().optional(),
  parameters: record.optional(),
  strict: z.boolean().optional(),
  deferred: z.boolean().optional(),
});

export const conversation = z.object({
  messages: z.array(message).min(1),
  tools: z.array(tool).optional(),
  continueLastMessage: z.boolean().optional(),
  thinking: z.boolean().optional(),
  reasoningEffort: effort.optional(),
  templateVariables: z
    .object({ enable_thinking: z.boolean().nullish(), reasoning_effort: effort.nullish() })
    .optional(),
});

export const chatRequest = z.strictObject({
  ...conversation.shape,
  ...generationOptions,
  toolChoice: z
    .union([z.enum(["auto", "none", "required"]), z.object({ name: z.string() })])
    .optional(),
  parallelToolCalls: z.boolean().optional(),
  thinkingBudget: z.union([z.int().min(0), z.literal(Infinity)]).optional(),
});

export const completionRequest = z.strictObject({
  ...generationOptions,
  prompt: z.custom(
    (value) => typeof value === "string" || Array.isArray(value),
    "expected text or tokens",
  ),
  suffix: z.string().optional(),
  files: z.array(z.object({ name: z.string(), text: z.string() })).optional(),
});

export function check(schema: z.ZodType, value: unknown): void {
  const issue = schema.safeParse(value).error?.issues[0];
  if (!issue) return;
  throw new EngineError("invalid-input", `${issue.path.join(".") || "request"}: ${issue.message}`);
}

export function checkBiases(
  biases: Readonly<Record<number, number>>,
  vocabularySize: number,
): void {
  const bad = Object.keys(biases).find((token) => Number(token) >= vocabularySize);
  if (bad === undefined) return;
  const range = `this model's tokens are 0 to ${vocabularySize - 1}`;
  throw new EngineError("invalid-input", `there is a logit bias for token ${bad}, but ${range}`);
}

export function checkTokens(tokens: readonly number[], vocabularySize: number): void {
  if (!Array.isArray(tokens)) throw new EngineError("invalid-input", "tokens: expected an array");
  const bad = tokens.findIndex((id) => !Number.isInteger(id) || id < 0 || id >= vocabularySize);
  if (bad < 0) return;
  const range = `this model's tokens are 0 to ${vocabularySize - 1}`;
  throw new EngineError("invalid-input", `token ${tokens[bad]} at position ${bad}: ${range}`);
}
