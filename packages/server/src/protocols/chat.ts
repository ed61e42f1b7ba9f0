// OpenAI's Chat Completions, as opencode, Cline, aider and chat UIs speak it.

import {
  stringifyJson,
  type ChatRequest,
  type Message,
  type Reply,
  type ReplyPart,
  type ToolCall,
} from "@moraine/engine";
import { z } from "zod";
import { text } from "./content.ts";
import { newId, unixSeconds, type Protocol } from "./contract.ts";
import { generationOptions, outputLimit, thinkingFields, thinkingOptions } from "./fields.ts";
import { array, check, jsonObject, maybe, name, nonEmpty, unsupported } from "./schema.ts";
import { choiceFields, ChoiceWriter } from "./openai.ts";

const toolCall = z.object({
  id: maybe(z.string()),
  function: z.object({
    name,
    arguments: maybe(z.union([z.string(), jsonObject.transform(stringifyJson)])),
  }),
});

const message = z.discriminatedUnion("role", [
  z.object({ role: z.literal(["system", "developer", "user"]), content: text }),
  z.object({ role: z.literal("tool"), content: maybe(text), tool_call_id: maybe(z.string()) }),
  z.object({
    role: z.literal("assistant"),
    content: maybe(text),
    reasoning_content: maybe(z.string()),
    reasoning: maybe(z.string()),
    tool_calls: maybe(array(toolCall)),
  }),
]);

const tool = z.object({
  function: z.object({ name, description: maybe(z.string()), parameters: maybe(jsonObject) }),
});

const format = z.discriminatedUnion("type", [
  z.object({ type: z.literal("text") }),
  z.object({ type: z.literal("json_object"), schema: maybe(jsonObject) }),
  z.object({ type: z.literal("json_schema"), json_schema: z.object({ schema: jsonObject }) }),
]);

const schema = choiceFields.extend({
  ...thinkingFields.shape,
  messages: nonEmpty(message),
  tools: maybe(array(tool)),
  tool_choice: maybe(
    z.union([z.enum(["auto", "none", "required"]), z.object({ function: z.object({ name }) })], {
      error: 'expected "auto", "none", "required" or a function',
    }),
  ),
  parallel_tool_calls: maybe(z.boolean()),
  response_format: maybe(format),
  max_completion_tokens: outputLimit,
  functions: unsupported("send these as tools"),
});

export const chat: Protocol = (json, model) => {
  const body = check(schema, json);
  const request: ChatRequest = {
    ...generationOptions(body),
    ...thinkingOptions(body),
    messages: body.messages.map(toMessage),
    tools: body.tools?.map((entry) => entry.function),
    toolChoice: typeof body.tool_choice === "object" ? body.tool_choice.function : body.tool_choice,
    parallelToolCalls: body.parallel_tool_calls,
    jsonSchema: toJsonSchema(body.response_format),
    maxTokens: body.max_completion_tokens ?? body.max_tokens,
    stop: body.stop,
  };
  const stream = body.stream ?? false;
  const object = stream ? "chat.completion.chunk" : "chat.completion";
  const envelope = { id: newId("chatcmpl-"), object, created: unixSeconds(), model };
  return {
    stream,
    writer: new ChatWriter(envelope, body.stream_options?.include_usage),
    start: (engine, hooks) => engine.chat({ ...request, ...hooks }),
  };
};

function toMessage(given: z.output<typeof message>): Message {
  const content = given.content ?? "";
  if (given.role === "tool") return { role: "tool", content, toolCallId: given.tool_call_id };
  if (given.role !== "assistant") return { role: given.role, content };
  return {
    role: "assistant",
    content,
    reasoning: given.reasoning_content || given.reasoning || undefined,
    toolCalls: given.tool_calls?.map(({ id = "", function: call }) => ({
      id,
      name: call.name,
      arguments: call.arguments || "{}",
    })),
  };
}

function toJsonSchema(given: z.output<typeof format> | undefined): ChatRequest["jsonSchema"] {
  if (given?.type === "json_schema") return given.json_schema.schema;
  return given?.type === "json_object" ? (given.schema ?? { type: "object" }) : undefined;
}

class ChatWriter extends ChoiceWriter {
  protected readonly nothing = { delta: {} };

  open(): string {
    return this.#delta({ role: "assistant", content: "" });
  }

  part(part: ReplyPart): string {
    switch (part.type) {
      case "reasoning":
        return this.#delta({ reasoning_content: part.text });
      case "content":
        return this.#delta({ content: part.text });
      case "tool-call-start":
        return this.#callDelta(part.index, toWireCall({ ...part, arguments: "" }));
      case "tool-call-arguments":
        return this.#callDelta(part.index, { function: { arguments: part.text } });
      case "tool-call-end":
        return "";
    }
  }

  protected wholeChoice({ content, reasoning, toolCalls, partialToolCall }: Reply): object {
    // A call that was cut off appears as in the stream: unfinished, beside "length".
    const calls = partialToolCall ? [...toolCalls, partialToolCall] : toolCalls;
    return {
      message: {
        role: "assistant",
        content: content || (calls.length > 0 ? null : ""),
        reasoning_content: reasoning || undefined,
        tool_calls: calls.length > 0 ? calls.map(toWireCall) : undefined,
        refusal: null,
      },
    };
  }

  #delta(delta: object): string {
    return this.chunk({ delta });
  }

  #callDelta(index: number, fields: object): string {
    return this.#delta({ tool_calls: [{ index, ...fields }] });
  }
}

function toWireCall(call: ToolCall): object {
  return {
    id: call.id,
    type: "function",
    function: { name: call.name, arguments: call.arguments },
  };
}
