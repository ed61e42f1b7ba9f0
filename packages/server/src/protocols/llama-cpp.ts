// llama.cpp's own routes, as editors and tools call them: filling in the middle, the tokenizer, the
// template and the server's properties.

import { isUtf8 } from "node:buffer";
import type { Engine, FinishReason, Reply, ReplyPart } from "@moraine/engine";
import { z } from "zod";
import type { ApiError } from "../http/api-error.ts";
import { readChatRequest } from "./chat.ts";
import { dataEvent, type Protocol, type ReplyWriter } from "./contract.ts";
import { generationFields, generationOptions, stopStrings } from "./fields.ts";
import { openAiError } from "./openai.ts";
import { array, check, maybe, unsupported } from "./schema.ts";
import { timingsOf } from "./timings.ts";

const infillSchema = generationFields.extend({
  input_prefix: z.string(),
  input_suffix: z.string(),
  input_extra: maybe(array(z.object({ filename: maybe(z.string()), text: z.string() }))),
  /** What the current line has before the cursor. */
  prompt: maybe(z.string()),
  n_predict: maybe(z.int().min(-1)),
  stop: stopStrings,
  n_probs: unsupported("not supported here; use logprobs on /v1/completions"),
});

export const infill: Protocol = (json, model) => {
  const body = check(infillSchema, json);
  const request = {
    ...generationOptions(body),
    prompt: body.input_prefix + (body.prompt ?? ""),
    suffix: body.input_suffix,
    files: body.input_extra?.map(({ filename = "", text }) => ({ name: filename, text })),
    maxTokens: body.n_predict === -1 ? undefined : body.n_predict,
    stop: body.stop,
  };
  return {
    stream: body.stream ?? false,
    writer: new InfillWriter(model),
    start: async (engine, hooks) => [await engine.complete({ ...request, ...hooks })],
  };
};

const STOP_TYPES: Partial<Record<FinishReason, string>> = {
  end: "eos",
  "stop-string": "word",
  length: "limit",
};

class InfillWriter implements ReplyWriter {
  readonly errorBody = openAiError;

  constructor(private readonly model: string) {}

  open(): string {
    return this.heartbeat();
  }

  part(part: ReplyPart): string {
    return part.type === "content" ? dataEvent({ content: part.text, stop: false }) : "";
  }

  heartbeat(): string {
    return dataEvent({ content: "", stop: false });
  }

  close([reply]: readonly Reply[]): string {
    return dataEvent({ content: "", ...this.#ending(reply) });
  }

  fail(error: ApiError): string {
    return dataEvent(openAiError(error));
  }

  whole([reply]: readonly Reply[]): string {
    return JSON.stringify({ content: reply.content, ...this.#ending(reply) });
  }

  #ending(reply: Reply): object {
    return {
      stop: true,
      model: this.model,
      stop_type: STOP_TYPES[reply.finishReason],
      stopping_word: reply.stopString ?? "",
      tokens_predicted: reply.usage.outputTokens,
      tokens_evaluated: reply.usage.promptTokens,
      tokens_cached: reply.usage.cachedTokens,
      truncated: false,
      timings: timingsOf([reply]),
    };
  }
}

const tokenizeSchema = z.object({
  content: z.string(),
  add_special: maybe(z.boolean()),
  parse_special: maybe(z.boolean()),
  with_pieces: maybe(z.boolean()),
});

export async function tokenize(engine: Engine, json: unknown, signal: AbortSignal) {
  const body = check(tokenizeSchema, json);
  const options = { start: body.add_special ?? false, special: body.parse_special, signal };
  const tokens = await engine.tokenize(body.content, options);
  const withPiece = (id: number) => {
    const bytes = engine.tokenBytes(id);
    return { id, piece: isUtf8(bytes) ? Buffer.from(bytes).toString() : [...bytes] };
  };
  return { tokens: body.with_pieces ? tokens.map(withPiece) : tokens };
}

export function detokenize(engine: Engine, json: unknown) {
  const { tokens } = check(z.object({ tokens: array(z.int()) }), json);
  return { content: engine.detokenize(tokens) };
}

export async function applyTemplate(engine: Engine, json: unknown, signal: AbortSignal) {
  return { prompt: await engine.render(readChatRequest(json).request, signal) };
}

export function propertiesOf(engine: Engine): object {
  return {
    default_generation_settings: { n_ctx: engine.contextLength },
    total_slots: engine.parallel,
    model_alias: engine.name,
    chat_template: engine.chatTemplate ?? "",
    modalities: { vision: engine.plan.imageMaxTokens > 0, audio: false },
  };
}
