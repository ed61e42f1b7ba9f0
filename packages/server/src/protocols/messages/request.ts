// Anthropic's Messages, as Claude Code speaks it: the request.

import { stringifyJson, type ChatRequest, type ImagePart, type Message } from "@moraine/engine";
import { z } from "zod";
import {
  imagePart,
  joinContent,
  joinTexts,
  placeholder,
  text,
  textPart,
  withoutImages,
} from "../content.ts";
import {
  effort,
  generationFields,
  generationOptions,
  outputLimit,
  stopStrings,
  thinkingFields,
  thinkingOptions,
} from "../fields.ts";
import { array, check, jsonObject, listOf, maybe, name, nonEmpty, variants } from "../schema.ts";
import { ToolCatalogue, toolDefinition } from "./tools.ts";

/** The protocol's smallest budget for thinking. */
const ROOM_TO_THINK = 1024;

const contentBlocks = [
  z.object({ type: z.literal("text"), text: z.string() }),
  z.object({
    type: z.literal(["document", "image"]),
    source: z.object({ type: z.string(), data: maybe(z.string()) }),
  }),
  z.object({ type: z.literal("tool_reference"), tool_name: z.string() }),
] as const;

const block = variants(
  [
    ...contentBlocks,
    z.object({ type: z.literal("thinking"), thinking: z.string() }),
    z.object({ type: z.literal("redacted_thinking") }),
    z.object({ type: z.literal("tool_use"), id: z.string(), name, input: jsonObject }),
    z.object({
      type: z.literal("tool_result"),
      tool_use_id: z.string(),
      content: maybe(listOf(variants(contentBlocks, placeholder), textPart)),
    }),
    z.object({
      type: z.literal(["tool_addition", "tool_removal"]),
      tool: z.object({ name: maybe(z.string()), definition: maybe(toolDefinition) }),
    }),
  ],
  placeholder,
);
type Block = z.output<typeof block>;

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
  messages: nonEmpty(message),
  tools: maybe(array(toolDefinition)),
  tool_choice: maybe(toolChoice),
  max_tokens: outputLimit,
  stop_sequences: stopStrings,
  output_config: maybe(z.object({ effort, format })),
  output_format: format,
});

export function readMessagesRequest(json: unknown): { stream: boolean; request: ChatRequest } {
  const body = check(schema, json);
  const catalogue = new ToolCatalogue(body.tools ?? []);
  const messages = body.messages.flatMap((given) => toMessages(given, catalogue));
  if (body.system) messages.unshift({ role: "system", content: body.system });
  const last = messages.at(-1);
  const request = {
    ...generationOptions(body, (body.output_config?.format ?? body.output_format)?.schema),
    ...thinkingOf(body),
    messages,
    tools: catalogue.tools,
    toolChoice: body.tool_choice && toToolChoice(body.tool_choice),
    parallelToolCalls: !body.tool_choice?.disable_parallel_tool_use,
    continueLastMessage: last?.role === "assistant" && !last.toolCalls?.length,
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

function toMessages(given: z.output<typeof message>, catalogue: ToolCatalogue): Message[] {
  const { role, content: blocks } = given;
  const read = (some: readonly Block[] = []) => joinContent(some.map((b) => pieceOf(b, catalogue)));
  const content = read(blocks);
  if (role === "assistant") {
    const reasoning = joinTexts(blocks.map((b) => (b.type === "thinking" ? b.thinking : "")));
    const toolCalls = blocks
      .filter((b) => b.type === "tool_use")
      .map((b) => ({ id: b.id, name: b.name, arguments: stringifyJson(b.input) }));
    return [
      { role, content: withoutImages(content), reasoning: reasoning || undefined, toolCalls },
    ];
  }
  const results = blocks
    .filter((b) => b.type === "tool_result")
    .map((b): Message => ({ role: "tool", content: read(b.content), toolCallId: b.tool_use_id }));
  const own: Message =
    role === "user" ? { role, content } : { role, content: withoutImages(content) };
  return content || results.length === 0 ? [...results, own] : results;
}

function pieceOf(given: Block, catalogue: ToolCatalogue): ImagePart | string | undefined {
  switch (given.type) {
    case "text":
      return given.text;
    case "image":
      return imagePart(given.source.data && `data:;base64,${given.source.data}`);
    case "document":
      return given.source.type === "text" ? given.source.data : placeholder(given.type).text;
    case "tool_reference":
      return catalogue.announce(given.tool_name);
    case "tool_addition":
      if (given.tool.definition) return catalogue.define(given.tool.definition);
      return given.tool.name && catalogue.announce(given.tool.name);
    case "tool_removal":
      return given.tool.name && `The tool ${given.tool.name} is no longer available.`;
    default:
      return undefined;
  }
}

function toToolChoice(choice: z.output<typeof toolChoice>): ChatRequest["toolChoice"] {
  if (choice.type === "tool") return { name: choice.name };
  return choice.type === "any" ? "required" : choice.type;
}
