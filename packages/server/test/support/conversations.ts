// One conversation through each official client, which echoes replies back as an agent would.

import type { clientsOf } from "./server.ts";

export interface Turn {
  reasoning: string;
  content: string;
  calls: { id: string; name: string; input: unknown }[];
  promptTokens: number;
  cachedTokens: number;
  outputTokens: number;
}

export interface Setup {
  system?: string;
  tools?: { name: string; description?: string; parameters: any }[];
  stream?: boolean;
  thinking?: boolean;
  maxTokens?: number;
}

export interface Conversation {
  say(text: string): void;
  result(callId: string, text: string): void;
  next(options?: { forceCall?: boolean }): Promise<Turn>;
}

type Clients = ReturnType<typeof clientsOf>;
const common = { model: "any", temperature: 0 };

function chat({ openai }: Clients, setup: Setup): Conversation {
  const messages: any[] = setup.system ? [{ role: "system", content: setup.system }] : [];
  return {
    say: (content) => messages.push({ role: "user", content }),
    result: (tool_call_id, content) => messages.push({ role: "tool", tool_call_id, content }),
    async next({ forceCall } = {}) {
      const body = {
        ...common,
        messages,
        tools: setup.tools?.map((tool) => ({ type: "function" as const, function: tool })),
        tool_choice: forceCall ? ("required" as const) : undefined,
        reasoning_effort: setup.thinking === false ? ("none" as const) : undefined,
        max_tokens: setup.maxTokens,
      };
      // The client's accumulator does not know reasoning_content.
      let streamed = "";
      const { choices, usage } = await (setup.stream
        ? openai.chat.completions
            .stream({ ...body, stream_options: { include_usage: true } })
            .on(
              "chunk",
              (chunk: any) => (streamed += chunk.choices[0]?.delta.reasoning_content ?? ""),
            )
            .finalChatCompletion()
        : openai.chat.completions.create(body));
      const message: any = choices[0].message;
      const reasoning = streamed || (message.reasoning_content ?? "");
      messages.push({ ...message, reasoning_content: reasoning });
      return {
        reasoning,
        content: message.content ?? "",
        calls: (message.tool_calls ?? []).map(({ id, function: call }) => ({
          id,
          name: call.name,
          input: JSON.parse(call.arguments),
        })),
        promptTokens: usage!.prompt_tokens,
        cachedTokens: usage!.prompt_tokens_details!.cached_tokens!,
        outputTokens: usage!.completion_tokens,
      };
    },
  };
}

function messagesApi({ anthropic }: Clients, setup: Setup): Conversation {
  const messages: any[] = [];
  return {
    say: (content) => messages.push({ role: "user", content }),
    result: (tool_use_id, content) =>
      messages.push({ role: "user", content: [{ type: "tool_result", tool_use_id, content }] }),
    async next({ forceCall } = {}) {
      const body = {
        ...common,
        system: setup.system,
        messages,
        tools: setup.tools?.map(({ parameters, ...tool }) => ({
          ...tool,
          input_schema: parameters,
        })),
        tool_choice: forceCall ? { type: "any" as const } : undefined,
        thinking: setup.thinking === false ? undefined : { type: "adaptive" as const },
        max_tokens: setup.maxTokens ?? 32_000,
      };
      const { content, usage } = await (setup.stream
        ? anthropic.messages.stream(body).finalMessage()
        : anthropic.messages.create(body));
      messages.push({ role: "assistant", content });
      return {
        reasoning: content
          .map((block) => (block.type === "thinking" ? block.thinking : ""))
          .join(""),
        content: content.map((block) => (block.type === "text" ? block.text : "")).join(""),
        calls: content
          .filter((block) => block.type === "tool_use")
          .map(({ id, name, input }) => ({ id, name, input })),
        promptTokens: usage.input_tokens + usage.cache_read_input_tokens!,
        cachedTokens: usage.cache_read_input_tokens!,
        outputTokens: usage.output_tokens,
      };
    },
  };
}

function responses({ openai }: Clients, setup: Setup): Conversation {
  const input: any[] = [];
  return {
    say: (content) => input.push({ role: "user", content }),
    result: (call_id, output) => input.push({ type: "function_call_output", call_id, output }),
    async next({ forceCall } = {}) {
      const body = {
        ...common,
        instructions: setup.system,
        input,
        tools: setup.tools?.map((tool) => ({ type: "function" as const, strict: false, ...tool })),
        tool_choice: forceCall ? ("required" as const) : undefined,
        reasoning: setup.thinking === false ? { effort: "none" as const } : null,
        max_output_tokens: setup.maxTokens,
      };
      const { output, usage } = await (setup.stream
        ? openai.responses.stream(body).finalResponse()
        : openai.responses.create(body));
      input.push(...output);
      const textOf = (type: string) =>
        output
          .flatMap((item: any) => (item.type === type ? item.content : []))
          .map((part) => part.text)
          .join("");
      return {
        reasoning: textOf("reasoning"),
        content: textOf("message"),
        calls: output
          .filter((item) => item.type === "function_call")
          .map((call) => ({
            id: call.call_id,
            name: call.name,
            input: JSON.parse(call.arguments),
          })),
        promptTokens: usage!.input_tokens,
        cachedTokens: usage!.input_tokens_details.cached_tokens,
        outputTokens: usage!.output_tokens,
      };
    },
  };
}

export const APIS = [
  { api: "Chat Completions", begin: chat },
  { api: "Messages", begin: messagesApi },
  { api: "Responses", begin: responses },
];

export const WEATHER = {
  name: "get_weather",
  description: "Gives the current weather in a city.",
  parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
};
