// Anthropic's Messages, as Claude Code speaks it: the request.

import { stringifyJson, type ChatRequest, type Message, type Tool } from "@moraine/engine";
import { z } from "zod";
import {
  array,
  check,
  effort,
  generationFields,
  generationOptions,
  joinTexts,
  jsonObject,
  listOf,
  maybe,
  name,
  outputLimit,
  placeholder,
  stopStrings,
  text,
  textPart,
  thinkingFields,
  thinkingOptions,
  variants,
} from "../fields.ts";

/** It differs between conversations, and would keep them from sharing their prefix. */
const BILLING_STAMP = /^x-anthropic-billing-header:(?: *[\w-]+=[^;\s]*;?)*\s*/;
/** The protocol's smallest budget for thinking. */
const ROOM_TO_THINK = 1024;

const tool = z.object({
  type: maybe(z.string()),
  name: maybe(name),
  description: maybe(z.string()),
  input_schema: maybe(jsonObject),
});

const block = variants(
  [
    z.object({ type: z.literal("text"), text: z.string() }),
    z.object({ type: z.literal("thinking"), thinking: z.string() }),
    z.object({ type: z.literal("redacted_thinking") }),
    z.object({ type: z.literal("tool_use"), id: z.string(), name, input: jsonObject }),
    z.object({ type: z.literal("tool_result"), tool_use_id: z.string(), content: maybe(text) }),
    z.object({
      type: z.literal(["tool_addition", "tool_removal"]),
      tool: z.object({ name: maybe(z.string()), definition: maybe(tool) }),
    }),
    z.object({
      type: z.literal("document"),
      source: z.object({ type: z.string(), data: maybe(z.string()) }),
    }),
  ],
  placeholder,
);

const message = z.object({
  role: z.enum(["system", "user", "assistant"]),
  content: listOf(block, textPart),
});

const oneCallOnly = { disable_parallel_tool_use: maybe(z.boolean()) };
const toolChoice = z.discriminatedUnion("type", [
  z.object({ type: z.literal(["auto", "any", "none"]), ...oneCallOnly }),
  z.object({ type: z.literal("tool"), name, ...oneCallOnly }),
]);

const format = maybe(z.object({ type: z.literal("json_schema"), schema: jsonObject }));

const schema = generationFields.extend({
  ...thinkingFields.shape,
  system: maybe(text),
  messages: array(message, 1),
  tools: maybe(array(tool)),
  tool_choice: maybe(toolChoice),
  max_tokens: outputLimit,
  stop_sequences: stopStrings,
  output_config: maybe(z.object({ effort, format })),
  output_format: format,
});

export function readMessagesRequest(json: unknown): { stream: boolean; request: ChatRequest } {
  const body = check(schema, json);
  const system = body.system?.replace(BILLING_STAMP, "");
  const messages = body.messages.flatMap(toMessages);
  if (system) messages.unshift({ role: "system", content: system });
  const request = {
    ...generationOptions(body),
    ...thinkingOf(body),
    messages,
    tools: toolsOf(body),
    toolChoice: body.tool_choice && toToolChoice(body.tool_choice),
    parallelToolCalls: !body.tool_choice?.disable_parallel_tool_use,
    jsonSchema: (body.output_config?.format ?? body.output_format)?.schema,
    maxTokens: body.max_tokens,
    stop: body.stop_sequences,
  };
  return { stream: body.stream ?? false, request };
}

/** Here thinking is off unless asked for. An effort asks for it, if there is room for both. */
function thinkingOf(body: z.output<typeof schema>): ReturnType<typeof thinkingOptions> {
  const options = thinkingOptions(body);
  const variables = options.templateVariables ?? {};
  if (options.thinking !== undefined || "enable_thinking" in variables) return options;
  const hasEffort = options.reasoningEffort !== undefined || "reasoning_effort" in variables;
  const hasRoom = (body.max_tokens ?? Infinity) >= ROOM_TO_THINK;
  return hasEffort && hasRoom ? options : { ...options, thinking: false };
}

function toMessages({ role, content: blocks }: z.output<typeof message>): Message[] {
  const content = joinTexts(blocks.map(textOf));
  if (role === "assistant") {
    const reasoning = joinTexts(blocks.map((b) => (b.type === "thinking" ? b.thinking : "")));
    const toolCalls = blocks
      .filter((b) => b.type === "tool_use")
      .map((b) => ({ id: b.id, name: b.name, arguments: stringifyJson(b.input) }));
    return [{ role, content, reasoning: reasoning || undefined, toolCalls }];
  }
  const results = blocks
    .filter((b) => b.type === "tool_result")
    .map((b): Message => ({ role: "tool", content: b.content ?? "", toolCallId: b.tool_use_id }));
  return content || results.length === 0 ? [...results, { role, content }] : results;
}

function textOf(given: z.output<typeof block>): string | undefined {
  switch (given.type) {
    case "text":
      return given.text;
    case "document":
      return given.source.type === "text" ? given.source.data : placeholder(given.type).text;
    case "tool_addition":
    case "tool_removal": {
      const changed = given.tool.name ?? given.tool.definition?.name;
      const state = given.type === "tool_addition" ? "now" : "no longer";
      return changed && `The tool ${changed} is ${state} available.`;
    }
    default:
      return undefined;
  }
}

/** A tool that a message defines joins the request's, and replaces one of its name. */
function toolsOf(body: z.output<typeof schema>): Tool[] {
  const added = body.messages
    .flatMap(({ content }) => content)
    .flatMap((given) => (given.type === "tool_addition" && given.tool.definition) || []);
  const tools = [...(body.tools ?? []), ...added].flatMap(toTools);
  return [...new Map(tools.map((entry) => [entry.name, entry])).values()];
}

/** Tools with a type of their own, such as web search, come without a schema and are left out. */
function toTools({ type = "custom", ...given }: z.output<typeof tool>): Tool[] {
  if (type !== "custom" && !given.input_schema) return [];
  return [
    { name: given.name ?? "", description: given.description, parameters: given.input_schema },
  ];
}

function toToolChoice(choice: z.output<typeof toolChoice>): ChatRequest["toolChoice"] {
  if (choice.type === "tool") return { name: choice.name };
  return choice.type === "any" ? "required" : choice.type;
}
