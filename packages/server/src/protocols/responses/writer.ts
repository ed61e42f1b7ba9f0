// OpenAI's Responses: the reply as output items.

import type { Reply, ReplyPart } from "@moraine/engine";
import type { ApiError } from "../../http/api-error.ts";
import { namedEvent, newId, unixSeconds, type ReplyWriter } from "../contract.ts";
import { logprobEntries } from "../logprobs.ts";
import { openAiError } from "../openai.ts";
import { FreeTextReader, type Toolbox } from "./tools.ts";

/** How one type of item is written. */
interface ItemKind {
  idPrefix: string;
  /** The stem of its delta and done events. */
  events: string;
  /** The field that holds its text: in the done event, and in the item unless it has a part. */
  field: string;
  part?: (text: string, logprobs: object[]) => object;
  fixed?: object;
}

const KINDS = {
  reasoning: {
    idPrefix: "rs_",
    events: "reasoning_text",
    field: "text",
    part: (text) => ({ type: "reasoning_text", text }),
    fixed: { summary: [] },
  },
  message: {
    idPrefix: "msg_",
    events: "output_text",
    field: "text",
    part: (text, logprobs) => ({ type: "output_text", text, annotations: [], logprobs }),
    fixed: { role: "assistant" },
  },
  function_call: { idPrefix: "fc_", events: "function_call_arguments", field: "arguments" },
  custom_tool_call: { idPrefix: "ctc_", events: "custom_tool_call_input", field: "input" },
} satisfies Record<string, ItemKind>;

interface Item {
  kind: ItemKind;
  head: { id: string; type: string };
  text: string;
  logprobs: object[];
  freeText?: FreeTextReader;
}

export class ResponsesWriter implements ReplyWriter {
  readonly errorBody = openAiError;
  readonly #head = { id: newId("resp_"), object: "response", created_at: unixSeconds() };
  readonly #finished: object[] = [];
  #open: Item | undefined;
  /** Of the tokens whose text has yet to come. */
  #logprobs: object[] = [];
  #sequence = 0;

  /** `settings` are the fields of the request that a response repeats. */
  constructor(
    private readonly settings: object,
    private readonly toolbox: Toolbox,
  ) {}

  open(): string {
    return this.#event("created", { response: this.#response("in_progress") }) + this.heartbeat();
  }

  part(part: ReplyPart): string {
    switch (part.type) {
      case "reasoning":
        return this.#write("reasoning", part.text);
      case "content":
        return this.#write("message", part.text);
      case "tool-call-start": {
        const { custom, ...name } = this.toolbox.identify(part.name);
        const type = custom ? "custom_tool_call" : "function_call";
        return this.#start(type, { call_id: part.id, ...name });
      }
      case "tool-call-arguments":
        return this.#append(this.#open?.freeText?.read(part.text) ?? part.text);
      case "tool-call-end":
        return this.#finish("completed");
      case "logprobs":
        this.#logprobs.push(...logprobEntries([part.logprobs]));
        return "";
    }
  }

  /** Codex's timer ignores comments. Clients replace their copy with this one, so it is current. */
  heartbeat(): string {
    const open = this.#open ? [toWire(this.#open, "in_progress")] : [];
    const output = [...this.#finished, ...open];
    return this.#event("in_progress", { response: this.#response("in_progress", { output }) });
  }

  close([reply]: readonly Reply[]): string {
    const status = statusOf(reply);
    return this.#leave(status) + this.#event(status, { response: this.#final(reply) });
  }

  fail(error: ApiError): string {
    const { message } = openAiError(error).error;
    // Codex retries every code that it does not know.
    const code = error.code === "invalid_request" ? "invalid_prompt" : error.code;
    const response = this.#response("failed", { error: { code, message } });
    return this.#event("failed", { response });
  }

  /** Codex recognises an overflow only inside a stream. */
  refuse(error: ApiError): string | undefined {
    return error.code === "context_length_exceeded" ? this.open() + this.fail(error) : undefined;
  }

  whole([reply]: readonly Reply[]): string {
    return JSON.stringify(this.#final(reply));
  }

  #write(type: "reasoning" | "message", text: string): string {
    return (this.#open?.head.type === type ? "" : this.#start(type)) + this.#append(text);
  }

  #start(type: keyof typeof KINDS, fields?: object): string {
    const left = this.#leave("completed");
    const kind: ItemKind = KINDS[type];
    const head = { id: newId(kind.idPrefix), type, ...kind.fixed, ...fields };
    const freeText = type === "custom_tool_call" ? new FreeTextReader() : undefined;
    const item = (this.#open = { kind, head, text: "", logprobs: [], freeText });
    const empty = { ...toWire(item, "in_progress"), ...(kind.part && { content: [] }) };
    const added = this.#itemEvent("added", empty);
    return left + added + this.#partEvent(item, "added");
  }

  #append(delta: string): string {
    const item = this.#open;
    if (!item || !delta) return "";
    const logprobs = this.#logprobs.splice(0);
    item.text += delta;
    item.logprobs.push(...logprobs);
    const fields = item.kind === KINDS.message ? { delta, logprobs } : { delta };
    return this.#textEvent(item, `${item.kind.events}.delta`, fields);
  }

  /** Ends the open item. A call that is still open was cut off, and Codex runs any that is done. */
  #leave(status: string): string {
    if (!this.#open?.kind.part) this.#open = undefined;
    return this.#finish(status);
  }

  #finish(status: string): string {
    const item = this.#open;
    if (!item) return "";
    const wire = toWire(item, status);
    const events =
      this.#textEvent(item, `${item.kind.events}.done`, { [item.kind.field]: item.text }) +
      this.#partEvent(item, "done") +
      this.#itemEvent("done", wire);
    this.#finished.push(wire);
    this.#open = undefined;
    return events;
  }

  #final(reply: Reply): object {
    const { usage } = reply;
    const status = statusOf(reply);
    return this.#response(status, {
      incomplete_details: status === "incomplete" ? { reason: "max_output_tokens" } : null,
      usage: {
        input_tokens: usage.promptTokens,
        input_tokens_details: { cached_tokens: usage.cachedTokens },
        output_tokens: usage.outputTokens,
        output_tokens_details: { reasoning_tokens: usage.reasoningTokens },
        total_tokens: usage.promptTokens + usage.outputTokens,
      },
    });
  }

  #response(status: string, fields?: object): object {
    const unset = { error: null, incomplete_details: null, usage: null, store: false };
    return { ...this.#head, ...this.settings, ...unset, status, output: this.#finished, ...fields };
  }

  #itemEvent(stage: "added" | "done", item: object): string {
    return this.#event(`output_item.${stage}`, { output_index: this.#finished.length, item });
  }

  #partEvent(item: Item, stage: "added" | "done"): string {
    const part = item.kind.part?.(item.text, item.logprobs);
    return part ? this.#textEvent(item, `content_part.${stage}`, { part }) : "";
  }

  #textEvent({ head, kind }: Item, type: string, fields: object): string {
    const place = { item_id: head.id, output_index: this.#finished.length };
    return this.#event(type, { ...place, content_index: kind.part && 0, ...fields });
  }

  #event(type: string, fields: object): string {
    return namedEvent(`response.${type}`, { sequence_number: this.#sequence++, ...fields });
  }
}

function toWire({ kind, head, text, logprobs }: Item, status: string): object {
  return {
    ...head,
    status,
    ...(kind.part ? { content: [kind.part(text, logprobs)] } : { [kind.field]: text }),
  };
}

function statusOf(reply: Reply): string {
  return reply.finishReason === "length" ? "incomplete" : "completed";
}
