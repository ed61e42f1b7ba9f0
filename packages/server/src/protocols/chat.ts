// OpenAI's Chat Completions, as opencode, Cline, aider and chat UIs speak it.

import {
  stringifyJson,
  type ChatRequest,
  type Message,
  type Reply,
  type ReplyPart,
  type TokenLogprobs,
  type ToolCall,
} from "@moraine/engine";
import { z } from "zod";
import { content, text } from "./content.ts";
import { newId, unixSeconds, type Protocol } from "./contract.ts";
import { generationOptions, outputLimit, thinkingFields, thinkingOptions } from "./fields.ts";
import { logprobEntries, topLogprobs } from "./logprobs.ts";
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
  z.object({ role: z.literal(["system", "developer"]), content: text }),
  z.object({ role: z.literal("user"), content }),
  z.object({ role: z.literal("tool"), content: maybe(content), tool_call_id: maybe(z.string()) }),
  z.object({
    role: z.literal("assistant"),
    content: maybe(text),
    reasoning_content: maybe(z.string()),
    reasoning: maybe(z.string()),
    tool_calls: maybe(array(toolCall)),
  }),
]);

const tool = z.object({
  function: z.object({
    name,
    description: maybe(z.string()),
    parameters: maybe(jsonObject),
    strict: maybe(z.boolean()),
  }),
});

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
  continue_final_message: maybe(z.boolean()),
  logprobs: maybe(z.boolean()),
  top_logprobs: topLogprobs,
  max_completion_tokens: outputLimit,
  functions: unsupported("send these as tools"),
});

export function readChatRequest(json: unknown) {
  const body = check(schema, json);
  const request: ChatRequest = {
    ...generationOptions(body, body.response_format),
    ...thinkingOptions(body),
    messages: body.messages.map(toMessage),
    continueLastMessage: body.continue_final_message,
    tools: body.tools?.map((entry) => entry.function),
    toolChoice: typeof body.tool_choice === "object" ? body.tool_choice.function : body.tool_choice,
    parallelToolCalls: body.parallel_tool_calls,
    logprobs: body.logprobs ? (body.top_logprobs ?? 0) : body.top_logprobs || undefined,
    maxTokens: body.max_completion_tokens ?? body.max_tokens,
    stop: body.stop,
  };
  return { body, request };
}

export const chat: Protocol = (json, model) => {
  const { body, request } = readChatRequest(json);
  const stream = body.stream ?? false;
  const object = stream ? "chat.completion.chunk" : "chat.completion";
  const envelope = { id: newId("chatcmpl-"), object, created: unixSeconds(), model };
  return {
    stream,
    writer: new ChatWriter(envelope, body),
    start: async (engine, hooks) => (await engine.chat({ ...request, ...hooks })).choices(body.n),
  };
};

function toMessage(given: z.output<typeof message>): Message {
  if (given.role === "tool") {
    return { role: "tool", content: given.content ?? "", toolCallId: given.tool_call_id };
  }
  if (given.role !== "assistant") return given;
  return {
    role: "assistant",
    content: given.content ?? "",
    reasoning: given.reasoning_content || given.reasoning || undefined,
    toolCalls: given.tool_calls?.map(({ id = "", function: call }) => ({
      id,
      name: call.name,
      arguments: call.arguments || "{}",
    })),
  };
}

class ChatWriter extends ChoiceWriter {
  protected readonly opening = { delta: { role: "assistant", content: "" } };
  protected readonly nothing = { delta: {} };

  part(part: ReplyPart, choice: number): string {
    const delta = (fields: object) => this.chunk(choice, { delta: fields });
    switch (part.type) {
      case "reasoning":
        return delta({ reasoning_content: part.text });
      case "content":
        return delta({ content: part.text });
      case "tool-call-start":
        return delta({
          tool_calls: [{ index: part.index, ...toWireCall({ ...part, arguments: "" }) }],
        });
      case "tool-call-arguments":
        return delta({ tool_calls: [{ index: part.index, function: { arguments: part.text } }] });
      case "tool-call-end":
        return "";
      case "logprobs":
        if (!part.logprobs.isAnswer) return "";
        return this.chunk(choice, { delta: {}, logprobs: toWireLogprobs([part.logprobs]) });
    }
  }

  protected wholeChoice({
    content,
    reasoning,
    toolCalls,
    partialToolCall,
    logprobs,
  }: Reply): object {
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
      logprobs: logprobs ? toWireLogprobs(logprobs) : null,
    };
  }
}

function toWireLogprobs(tokens: readonly TokenLogprobs[]): object {
  return { content: logprobEntries(tokens), refusal: null };
}

function toWireCall(call: ToolCall): object {
  return {
    id: call.id,
    type: "function",
    function: { name: call.name, arguments: call.arguments },
  };
}
