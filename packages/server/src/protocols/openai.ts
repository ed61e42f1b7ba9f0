// What OpenAI's three protocols have in common: errors, and the chunks of the two older ones.

import {
  ContextExceededError,
  type FinishReason,
  type Reply,
  type ReplyPart,
} from "@moraine/engine";
import { z } from "zod";
import type { ApiError } from "../http/api-error.ts";
import { dataEvent, type ReplyWriter } from "./contract.ts";
import { generationFields, outputLimit, stopStrings } from "./fields.ts";
import { isObject, maybe, unsupported } from "./schema.ts";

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
      `The prompt has ${cause.promptTokens} tokens; shorten it or raise --context.`;
  }
  return { error: { message, type, param: param ?? null, code } };
}

export const choiceFields = generationFields.extend({
  max_tokens: outputLimit,
  stop: stopStrings,
  stream_options: maybe(z.object({ include_usage: maybe(z.boolean()) })),
  n: unsupported("only one choice is generated; send one request for each", (n) => n === 1),
  logprobs: unsupported("log probabilities are not supported"),
  logit_bias: unsupported("not supported", (bias) => isObject(bias) && !Object.keys(bias).length),
});

const FINISH_REASONS: Record<FinishReason, string> = {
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

/** A reply as `choices`, of which there is always one. Subclasses say what a choice holds. */
export abstract class ChoiceWriter implements ReplyWriter {
  readonly errorBody = openAiError;

  constructor(
    private readonly envelope: Envelope,
    private readonly streamsUsage = false,
  ) {}

  abstract open(): string;
  abstract part(part: ReplyPart): string;
  /** The fields of a streamed choice that adds nothing. */
  protected abstract readonly nothing: object;
  protected abstract wholeChoice(reply: Reply): object;

  heartbeat(): string {
    return this.chunk(this.nothing);
  }

  close(reply: Reply): string {
    const last = this.chunk({ ...this.nothing, finish_reason: FINISH_REASONS[reply.finishReason] });
    const usage = dataEvent({ ...this.envelope, choices: [], usage: usageOf(reply) });
    return `${last}${this.streamsUsage ? usage : ""}data: [DONE]\n\n`;
  }

  fail(error: ApiError): string {
    return dataEvent(openAiError(error));
  }

  whole(reply: Reply): string {
    const finish_reason = FINISH_REASONS[reply.finishReason];
    const choice = { index: 0, ...this.wholeChoice(reply), logprobs: null, finish_reason };
    return JSON.stringify({ ...this.envelope, choices: [choice], usage: usageOf(reply) });
  }

  protected chunk(fields: object): string {
    return dataEvent({ ...this.envelope, choices: [{ index: 0, finish_reason: null, ...fields }] });
  }
}

function usageOf({ usage }: Reply): object {
  return {
    prompt_tokens: usage.promptTokens,
    completion_tokens: usage.outputTokens,
    total_tokens: usage.promptTokens + usage.outputTokens,
    prompt_tokens_details: { cached_tokens: usage.cachedTokens },
    completion_tokens_details: { reasoning_tokens: usage.reasoningTokens },
  };
}
