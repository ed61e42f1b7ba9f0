// OpenAI's Responses, as Codex CLI speaks it: the request. Nothing is stored between requests.

import type { AssistantMessage, ChatRequest, Message } from "@moraine/engine";
import { z } from "zod";
import { invalidField } from "../../http/api-error.ts";
import { content, joinTexts, text, withoutImages } from "../content.ts";
import type { Protocol } from "../contract.ts";
import {
  generationFields,
  generationOptions,
  outputLimit,
  thinkingFields,
  thinkingOptions,
} from "../fields.ts";
import { topLogprobs } from "../logprobs.ts";
import {
  array,
  check,
  isObject,
  jsonObject,
  listOf,
  maybe,
  name,
  unsupported,
  variants,
} from "../schema.ts";
import { freeTextArguments, modelName, Toolbox, toolList } from "./tools.ts";
import { ResponsesWriter } from "./writer.ts";

const NOT_STORED = "this server stores nothing; send the whole history in input, with store: false";

const toolName = { name, namespace: maybe(z.string()) };
const call = { call_id: z.string(), ...toolName };

const typedItem = variants([
  z.object({
    type: z.literal("message"),
    role: z.enum(["system", "developer", "user", "assistant"]),
    content,
  }),
  z.object({ type: z.literal("reasoning"), content: maybe(text), summary: maybe(text) }),
  z.object({ type: z.literal("function_call"), ...call, arguments: z.string() }),
  z.object({ type: z.literal("custom_tool_call"), ...call, input: z.string() }),
  z.object({
    type: z.literal(["function_call_output", "custom_tool_call_output"]),
    call_id: maybe(z.string()),
    output: content,
  }),
  z.object({ type: z.literal("additional_tools"), tools: toolList }),
  z.object({ type: z.literal("item_reference") }),
]);

const item = z.preprocess(
  (value) => (isObject(value) ? { ...value, type: value.type ?? "message" } : value),
  typedItem,
);
type Item = z.output<typeof item>;

const format = z.discriminatedUnion("type", [
  z.object({ type: z.literal(["text", "json_object"]) }),
  z.object({ type: z.literal("json_schema"), schema: jsonObject }),
]);

const schema = generationFields.extend({
  ...thinkingFields.shape,
  previous_response_id: unsupported(NOT_STORED),
  conversation: unsupported(NOT_STORED),
  background: unsupported("this server stores nothing; wait for the reply"),
  instructions: maybe(z.string()),
  input: listOf(item, (words) => ({ role: "user", content: words })),
  tools: maybe(toolList),
  tool_choice: maybe(
    z.union([z.enum(["auto", "none", "required"]), z.object(toolName)], {
      error: 'expected "auto", "none", "required", or a function or custom tool',
    }),
  ),
  parallel_tool_calls: maybe(z.boolean()),
  text: maybe(z.object({ format: maybe(format) })),
  max_output_tokens: outputLimit,
  include: maybe(array(z.string())),
  top_logprobs: topLogprobs,
});

export const responses: Protocol = (json, model) => {
  const body = check(schema, json);
  const toolbox = new Toolbox();
  toolbox.add(body.tools ?? []);
  for (const entry of body.input) if (entry.type === "additional_tools") toolbox.add(entry.tools);

  const choice = body.tool_choice;
  const wantsLogprobs = body.include?.includes("message.output_text.logprobs");
  const request: ChatRequest = {
    ...generationOptions(body, toJsonSchema(body.text?.format)),
    ...thinkingOptions(body),
    messages: toMessages(body.instructions, body.input),
    tools: toolbox.tools,
    toolChoice: typeof choice === "object" ? { name: modelName(choice) } : choice,
    parallelToolCalls: body.parallel_tool_calls,
    logprobs: wantsLogprobs ? (body.top_logprobs ?? 0) : body.top_logprobs || undefined,
    maxTokens: body.max_output_tokens,
  };
  const sent = json as Record<string, unknown>;
  const settings = {
    model,
    tools: sent.tools ?? [],
    tool_choice: sent.tool_choice ?? "auto",
    parallel_tool_calls: body.parallel_tool_calls ?? true,
    max_output_tokens: body.max_output_tokens ?? null,
  };
  return {
    stream: body.stream ?? false,
    writer: new ResponsesWriter(settings, toolbox),
    start: async (engine, hooks) => [await engine.chat({ ...request, ...hooks })],
  };
};

function toMessages(instructions: string | undefined, items: readonly Item[]): Message[] {
  const messages: Message[] = instructions ? [{ role: "system", content: instructions }] : [];
  for (const next of items.flatMap(toMessage)) {
    const last = messages.at(-1);
    if (last?.role === "assistant" && next.role === "assistant") extendTurn(last, next);
    else messages.push(next);
  }
  return messages;
}

function toMessage(given: Item, index: number): Message[] {
  switch (given.type) {
    case "message":
      if (given.role === "user") return [{ role: "user", content: given.content }];
      return [{ role: given.role, content: withoutImages(given.content) }];
    case "reasoning":
      return [{ role: "assistant", content: "", reasoning: given.content || given.summary }];
    case "function_call":
    case "custom_tool_call": {
      const json = "input" in given ? freeTextArguments(given.input) : given.arguments || "{}";
      const toolCalls = [{ id: given.call_id, name: modelName(given), arguments: json }];
      return [{ role: "assistant", content: "", toolCalls }];
    }
    case "function_call_output":
    case "custom_tool_call_output":
      return [{ role: "tool", content: given.output, toolCallId: given.call_id }];
    case "item_reference":
      throw invalidField(`input[${index}]`, NOT_STORED);
    case "additional_tools":
    case "skipped":
      return [];
  }
}

function extendTurn(turn: AssistantMessage, more: AssistantMessage): void {
  turn.content = joinTexts([turn.content, more.content]);
  turn.reasoning = joinTexts([turn.reasoning, more.reasoning]) || undefined;
  if (more.toolCalls) turn.toolCalls = [...(turn.toolCalls ?? []), ...more.toolCalls];
}

function toJsonSchema(given: z.output<typeof format> | undefined): ChatRequest["jsonSchema"] {
  if (given?.type === "json_schema") return given.schema;
  return given?.type === "json_object" ? { type: "object" } : undefined;
}
