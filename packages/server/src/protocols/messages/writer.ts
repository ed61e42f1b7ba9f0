// Anthropic's Messages: the reply as content blocks, and the errors.

import {
  ContextExceededError,
  type FinishReason,
  type Generation,
  type Reply,
  type ReplyPart,
} from "@moraine/engine";
import type { ApiError } from "../../http/api-error.ts";
import { namedEvent, newId, type ReplyWriter } from "../contract.ts";

const ERROR_TYPES: Record<number, string> = {
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  429: "rate_limit_error",
  500: "api_error",
  503: "overloaded_error",
};

export function anthropicError({ status, message, cause }: ApiError): object {
  if (cause instanceof ContextExceededError) {
    // Claude Code matches these words and reads the numbers. The reply needs a token too.
    const most = Math.min(cause.contextLength, cause.promptTokens - 1);
    message = `prompt is too long: ${cause.promptTokens} tokens > ${most} maximum`;
  }
  return {
    type: "error",
    error: { type: ERROR_TYPES[status] ?? "invalid_request_error", message },
  };
}

const STOP_REASONS: Partial<Record<FinishReason, string>> = {
  end: "end_turn",
  "tool-calls": "tool_use",
  "stop-string": "stop_sequence",
  length: "max_tokens",
};

/** Clients drop thinking that has no signature. Nothing checks this one. */
const SIGNATURE = Buffer.from("moraine").toString("base64");
/** Heartbeats after which pings alone no longer keep Claude Code waiting. */
const PINGS_ALONE = 12;

const DELTAS = {
  thinking: (thinking: string) => ({ type: "thinking_delta", thinking }),
  text: (text: string) => ({ type: "text_delta", text }),
  tool_use: (partial_json: string) => ({ type: "input_json_delta", partial_json }),
};

type Block = { text: string } & (
  { type: "thinking" | "text" } | { type: "tool_use"; id: string; name: string; complete?: boolean }
);

export class MessagesWriter implements ReplyWriter {
  readonly errorBody = anthropicError;
  readonly #id = newId("msg_");
  readonly #blocks: Block[] = [];
  #open: Block | undefined;
  #pings = 0;

  constructor(
    private readonly model: string,
    private readonly thinks: boolean,
  ) {}

  open([{ promptTokens }]: readonly Generation[]): string {
    // What is cached is known only when the request has its turn; message_delta corrects this.
    const usage = usageOf({ promptTokens, cachedTokens: 0, outputTokens: 0 });
    const message = { ...this.#head(), content: [], stop_reason: null, stop_sequence: null, usage };
    return namedEvent("message_start", { message });
  }

  part(part: ReplyPart): string {
    switch (part.type) {
      case "reasoning":
        return this.#write("thinking", part.text);
      case "content":
        return this.#write("text", part.text);
      case "tool-call-start":
        return this.#start({ type: "tool_use", id: part.id, name: part.name, text: "" });
      case "tool-call-arguments":
        return this.#append(part.text);
      case "tool-call-end":
        if (this.#open?.type === "tool_use") this.#open.complete = true;
        return this.#stop();
      case "logprobs":
        return "";
    }
  }

  heartbeat(): string {
    const ping = namedEvent("ping");
    if (this.#open || ++this.#pings <= PINGS_ALONE) return ping + this.#append("");
    return ping + this.#write(this.thinks && this.#blocks.length === 0 ? "thinking" : "text", "");
  }

  close([reply]: readonly Reply[]): string {
    const ending = { delta: stopOf(reply), usage: usageOf(reply.usage) };
    return this.#stop() + namedEvent("message_delta", ending) + namedEvent("message_stop");
  }

  fail(error: ApiError): string {
    return namedEvent("error", anthropicError(error));
  }

  whole([reply]: readonly Reply[]): string {
    const blocks = this.#blocks.filter((block) => block.type !== "tool_use" || block.complete);
    const message = { ...this.#head(), ...stopOf(reply), usage: usageOf(reply.usage) };
    return withJson(message, "content", `[${blocks.map(wholeBlock).join(",")}]`);
  }

  #head(): object {
    return { id: this.#id, type: "message", role: "assistant", model: this.model };
  }

  #write(type: "thinking" | "text", text: string): string {
    return (this.#open?.type === type ? "" : this.#start({ type, text: "" })) + this.#append(text);
  }

  #start(block: Block): string {
    const stopped = this.#stop();
    this.#blocks.push((this.#open = block));
    return stopped + this.#event("start", { content_block: emptyBlock(block) });
  }

  #append(text: string): string {
    if (!this.#open) return "";
    this.#open.text += text;
    return this.#event("delta", { delta: DELTAS[this.#open.type](text) });
  }

  #stop(): string {
    const block = this.#open;
    if (!block) return "";
    this.#open = undefined;
    const delta = { type: "signature_delta", signature: SIGNATURE };
    return (block.type === "thinking" ? this.#event("delta", { delta }) : "") + this.#event("stop");
  }

  #event(stage: "start" | "delta" | "stop", fields?: object): string {
    return namedEvent(`content_block_${stage}`, { index: this.#blocks.length - 1, ...fields });
  }
}

function emptyBlock(block: Block): object {
  const { type } = block;
  if (type === "tool_use") return { type, id: block.id, name: block.name, input: {} };
  return type === "text" ? { type, text: "" } : { type, thinking: "", signature: "" };
}

function wholeBlock(block: Block): string {
  const { type, text } = block;
  if (type === "tool_use") {
    return withJson({ type, id: block.id, name: block.name }, "input", text);
  }
  return JSON.stringify(
    type === "text" ? { type, text } : { type, thinking: text, signature: SIGNATURE },
  );
}

/** Adds a field that is JSON already. Parsing a call's input here would round its big integers. */
function withJson(fields: object, key: string, json: string): string {
  return `${JSON.stringify(fields).slice(0, -1)},"${key}":${json}}`;
}

function stopOf(reply: Reply): object {
  return { stop_reason: STOP_REASONS[reply.finishReason], stop_sequence: reply.stopString ?? null };
}

function usageOf(usage: Omit<Reply["usage"], "reasoningTokens">): object {
  return {
    // The client adds the three kinds of input.
    input_tokens: usage.promptTokens - usage.cachedTokens,
    cache_read_input_tokens: usage.cachedTokens,
    cache_creation_input_tokens: 0,
    output_tokens: usage.outputTokens,
  };
}
