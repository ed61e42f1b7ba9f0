// What OpenAI's three protocols have in common: errors, and the chunks of the two older ones.

import { ContextExceededError, type FinishReason, type Generation } from "@moraine/engine";
import type { JsonSchema, Reply, ReplyPart } from "@moraine/engine";
import { z } from "zod";
import type { ApiError } from "../http/api-error.ts";
import { dataEvent, type ReplyWriter } from "./contract.ts";
import { generationFields, outputLimit, stopStrings } from "./fields.ts";
import { jsonObject, maybe } from "./schema.ts";
import { timingsOf } from "./timings.ts";

const ERROR_TYPES: Record<number, string> = {
  401: "authentication_error",
  403: "permission_error",
  429: "rate_limit_error",
  500: "server_error",
  503: "server_error",
};

export function openAiError({ status, code, param, message, cause }: ApiError) {
  const type = ERROR_TYPES[status] ?? "invalid_request_error";
  if (cause instanceof ContextExceededError) {
    // Clients match these words to start compacting.
    message =
      `This model's maximum context length is ${cause.contextLength} tokens, the reply included. ` +
      `The prompt has ${cause.atLeast ? "at least " : ""}${cause.promptTokens} tokens; ` +
      "shorten it or raise --context.";
  }
  return { error: { message, type, param: param ?? null, code } };
}

export const MOST_CHOICES = 128;

const responseFormat = z
  .discriminatedUnion("type", [
    z.object({ type: z.literal("text") }),
    z.object({ type: z.literal("json_object"), schema: maybe(jsonObject) }),
    z.object({ type: z.literal("json_schema"), json_schema: z.object({ schema: jsonObject }) }),
  ])
  .transform((given): JsonSchema | undefined => {
    if (given.type === "json_schema") return given.json_schema.schema;
    return given.type === "json_object" ? (given.schema ?? { type: "object" }) : undefined;
  });

export const choiceFields = generationFields.extend({
  max_tokens: outputLimit,
  stop: stopStrings,
  stream_options: maybe(z.object({ include_usage: maybe(z.boolean()) })),
  n: maybe(z.int().min(1).max(MOST_CHOICES)).transform((n) => n ?? 1),
  response_format: maybe(responseFormat),
});

const FINISH_REASONS: Partial<Record<FinishReason, string>> = {
  end: "stop",
  "stop-string": "stop",
  "tool-calls": "tool_calls",
  length: "length",
};

interface Envelope {
  id: string;
  object: string;
  created: number;
  model: string;
}

/** Replies as `choices`. Subclasses say what a choice holds. */
export abstract class ChoiceWriter implements ReplyWriter {
  readonly errorBody = openAiError;

  constructor(
    private readonly envelope: Envelope,
    private readonly body: z.output<typeof choiceFields>,
  ) {}

  abstract part(part: ReplyPart, choice: number): string;
  /** The fields of a streamed choice that opens it, and of one that adds nothing. */
  protected abstract readonly opening: object;
  protected abstract readonly nothing: object;
  protected abstract wholeChoice(reply: Reply): object;

  open(generations: readonly Generation[]): string {
    return generations.map((_, choice) => this.chunk(choice, this.opening)).join("");
  }

  heartbeat(): string {
    return this.chunk(0, this.nothing);
  }

  close(replies: readonly Reply[]): string {
    const events = replies.map((reply, index) => {
      const choice = { index, ...this.nothing, finish_reason: FINISH_REASONS[reply.finishReason] };
      return dataEvent({ ...this.envelope, choices: [choice], timings: timingsOf([reply]) });
    });
    if (this.body.stream_options?.include_usage) {
      events.push(dataEvent({ ...this.envelope, choices: [], usage: this.#usage(replies) }));
    }
    return `${events.join("")}data: [DONE]\n\n`;
  }

  fail(error: ApiError): string {
    return dataEvent(openAiError(error));
  }

  whole(replies: readonly Reply[]): string {
    const choices = replies.map((reply, index) => ({
      index,
      ...this.wholeChoice(reply),
      finish_reason: FINISH_REASONS[reply.finishReason],
    }));
    const totals = { usage: this.#usage(replies), timings: timingsOf(replies) };
    return JSON.stringify({ ...this.envelope, choices, ...totals });
  }

  protected chunk(index: number, fields: object): string {
    return dataEvent({ ...this.envelope, choices: [{ index, finish_reason: null, ...fields }] });
  }

  /** A prompt counts once, however many choices it has. */
  #usage(replies: readonly Reply[]): object {
    const total = (name: keyof Reply["usage"], every = 1) =>
      replies.reduce((sum, { usage }, i) => sum + (i % every === 0 ? usage[name] : 0), 0);
    const [prompt, output] = [total("promptTokens", this.body.n), total("outputTokens")];
    return {
      prompt_tokens: prompt,
      completion_tokens: output,
      total_tokens: prompt + output,
      prompt_tokens_details: { cached_tokens: total("cachedTokens", this.body.n) },
      completion_tokens_details: { reasoning_tokens: total("reasoningTokens") },
    };
  }
}
