import { describe, expect, test } from "vitest";
import { WEATHER } from "./support/conversations.ts";
import { callText, eventsOf, outline, scriptedServer, thought } from "./support/server.ts";

const PATH = "/v1/messages?beta=true";
const base = {
  model: "claude-unheard-of",
  max_tokens: 32_000,
  messages: [{ role: "user" as const, content: "Hi" }],
};
const thinking = { type: "adaptive" as const };
const tools = [{ name: WEATHER.name, input_schema: WEATHER.parameters as any }];
const CALL = thought(
  "hm",
  `Checking.\n\n${callText("get_weather", { city: "Oslo and its surroundings" })}`,
);

test("streams each block between its start and its stop", async () => {
  const { post } = await scriptedServer(CALL);
  const events = await eventsOf(await post(PATH, { ...base, thinking, tools, stream: true }));
  const detailed = events.map((event) => ({ type: event.delta?.type ?? event.type }));
  expect(outline(detailed).join(" ").replaceAll("content_block_", "")).toBe(
    "message_start start thinking_delta signature_delta stop start text_delta stop " +
      "start input_json_delta stop message_delta message_stop",
  );
  expect(events.findLast((event) => event.content_block)).toMatchObject({
    index: 2,
    content_block: { type: "tool_use", name: "get_weather", input: {} },
  });
  expect(events.at(-2).delta.stop_reason).toBe("tool_use");
});

test("reads what Claude Code sends, and counts it without touching the model", async () => {
  const { post, runtime } = await scriptedServer("ok");
  const cache_control = { type: "ephemeral" };
  const image = { type: "image", source: { type: "base64", data: "AAAA" } };
  const body = {
    ...base,
    thinking,
    metadata: { user_id: "u" },
    context_management: { edits: [] },
    output_config: { effort: "high" },
    tools: [...tools, { type: "web_search_20250305", name: "web_search" }],
    system: [
      {
        type: "text",
        text: "x-anthropic-billing-header: cc_version=2.1.0.a1b; cch=9f3; Keep this.",
      },
      { type: "text", text: "And this.", cache_control },
    ],
    messages: [
      { role: "user", content: "Weather?" },
      {
        role: "assistant",
        content: [
          { type: "thinking", thinking: "mused", signature: "anything" },
          { type: "redacted_thinking", data: "opaque" },
          { type: "tool_use", id: "t1", name: "get_weather", input: { city: "Oslo" } },
        ],
      },
      {
        role: "user",
        content: [
          { type: "text", text: "Go on.", cache_control },
          {
            type: "tool_result",
            tool_use_id: "t1",
            is_error: true,
            content: [{ type: "text", text: "offline" }, image],
          },
        ],
      },
      { role: "system", content: "Reminder." },
    ],
  };
  const counted = await (await post("/v1/messages/count_tokens?beta=true", body)).json();
  expect(runtime.tokensRead).toBe(0);

  const { usage } = await (await post(PATH, body)).json();
  expect(counted).toEqual({ input_tokens: usage.input_tokens });
  const [prompt] = runtime.prompts;
  expect(prompt).toMatch(
    /Keep this\.\nAnd this\.[^]*mused[^]*offline\n\[image omitted[^]*Go on\.[^]*Reminder\./,
  );
  expect(prompt).not.toMatch(/billing|cch|web_search|opaque/);
});

test.for([
  [{ max_tokens: 32 }, false],
  [{}, false],
  [{ max_tokens: 32, output_config: { effort: "high" } }, false],
  [{ thinking: { type: "disabled" }, output_config: { effort: "high" } }, false],
  [{ output_config: { effort: "high" } }, true],
  [{ chat_template_kwargs: { enable_thinking: true } }, true],
  [{ thinking: { type: "enabled", budget_tokens: 2000 } }, true],
] as const)("with %j, thinking is %s", async ([fields, thinks]) => {
  const { post } = await scriptedServer("words");
  const { content } = await (await post(PATH, { ...base, ...fields })).json();
  expect(content[0].type).toBe(thinks ? "thinking" : "text");
});

describe("a tool that arrives during a conversation", () => {
  const search = { name: "search", input_schema: { type: "object" } };
  const deferred = { ...tools[0], defer_loading: true };
  const searching = [
    ...base.messages,
    { role: "assistant", content: [{ type: "tool_use", id: "t1", name: "search", input: {} }] },
  ];
  const result = (content) => ({
    role: "user",
    content: [{ type: "tool_result", tool_use_id: "t1", content }],
  });
  const addition = (tool) => ({ role: "system", content: [{ type: "tool_addition", tool }] });

  test.for([
    ["a search", [deferred], [result([{ type: "tool_reference", tool_name: WEATHER.name }])]],
    ["its name", [deferred], [result(""), addition({ name: WEATHER.name })]],
    ["its definition", [], [result(""), addition({ definition: tools[0] })]],
  ] as const)("by %s can be called, and costs no cached token", async ([, added, news]) => {
    const { post, runtime } = await scriptedServer(callText("search"));
    const first = await (await post(PATH, { ...base, tools: [search] })).json();

    runtime.script = callText(WEATHER.name, { city: "007" });
    const body = { ...base, tools: [...added, search], messages: [...searching, ...news] };
    const { content, usage } = await (await post(PATH, body)).json();
    expect(usage.cache_read_input_tokens).toBeGreaterThan(first.usage.input_tokens);
    expect(runtime.prompts[1]).toMatch(/get_weather is now available\.\n.*"required":\["city"\]/);
    expect(content).toMatchObject([{ name: WEATHER.name, input: { city: "007" } }]);
  });

  test.for([
    [[search], false],
    [[search, { type: "tool_search_tool_regex_20251119", name: "hosted" }], true],
    [[], true],
  ] as const)("beside %j is listed from the start: %s", async ([others, listed]) => {
    const { post, runtime } = await scriptedServer("ok");
    await post(PATH, { ...base, tools: [...others, deferred] });
    expect(runtime.prompts[0].includes(WEATHER.name)).toBe(listed);
  });
});

test("names the stop sequence", async () => {
  const { anthropic } = await scriptedServer("one, two");
  const message = await anthropic.messages
    .stream({ ...base, stop_sequences: [","] })
    .finalMessage();
  expect(message).toMatchObject({
    content: [{ text: "one" }],
    stop_reason: "stop_sequence",
    stop_sequence: ",",
  });
});

test("leaves a call that was cut off out of a whole reply", async () => {
  const { anthropic } = await scriptedServer(CALL);
  const full = await anthropic.messages.create({ ...base, thinking, tools });
  const cut = await anthropic.messages.create({
    ...base,
    thinking,
    tools,
    max_tokens: full.usage.output_tokens - 35,
  });
  expect(cut.stop_reason).toBe("max_tokens");
  expect(cut.content.map(({ type }) => type)).toEqual(["thinking", "text"]);
});

test("keeps every digit of a call's integers", async () => {
  const { post } = await scriptedServer(callText("f", { id: "12345678901234567890" }));
  const input_schema = { type: "object", properties: { id: { type: "integer" } } };
  const response = await post(PATH, { ...base, tools: [{ name: "f", input_schema }] });
  expect(await response.text()).toMatch(/"id": ?12345678901234567890/);
});

test("words an overflow as Claude Code expects", async () => {
  const { anthropic } = await scriptedServer("", { context: 512 });
  const body = { ...base, messages: [{ role: "user" as const, content: "x".repeat(600) }] };
  const { input_tokens } = await anthropic.messages.countTokens(body);
  await expect(anthropic.messages.create({ ...body, stream: true })).rejects.toMatchObject({
    status: 400,
    error: {
      type: "error",
      error: {
        type: "invalid_request_error",
        message: `prompt is too long: ${input_tokens} tokens > 512 maximum`,
      },
    },
  });
});

test("adds empty deltas to its pings in a long wait", async () => {
  const { anthropic } = await scriptedServer(thought("hm", "Hi"), {
    readDelay: 10,
    heartbeatSeconds: 0.002,
  });
  const deltas: string[] = [];
  const message = await anthropic.messages
    .stream({ ...base, thinking, system: "x".repeat(2000) })
    .on(
      "streamEvent",
      ({ delta }: any) => delta?.type === "thinking_delta" && deltas.push(delta.thinking),
    )
    .finalMessage();
  expect(deltas[0]).toBe("");
  expect(message.content).toMatchObject([{ thinking: "hm" }, { text: "Hi" }]);
});

test("lists the model under an id that Claude Code accepts", async () => {
  const { anthropic, openai, engine } = await scriptedServer("");
  expect((await anthropic.models.list()).data).toMatchObject([
    { id: expect.stringContaining("anthropic") },
  ]);
  expect((await openai.models.list()).data).toMatchObject([{ id: engine.name }]);
  expect((await openai.models.retrieve("any/name")).id).toBe(engine.name);
});
