import { describe, expect, test } from "vitest";
import { WEATHER } from "./support/conversations.ts";
import { callText, eventsOf, scriptedServer, thought } from "./support/server.ts";

const PATH = "/v1/chat/completions";
const model = "any";
const messages = [{ role: "user" as const, content: "Hi" }];
const tools = [{ type: "function" as const, function: WEATHER }];
const CALL = thought("hm", callText("get_weather", { city: "Oslo and its surroundings" }));

describe("Chat Completions", () => {
  test("streams a call's head, its arguments, the reason, the usage and [DONE]", async () => {
    const { post } = await scriptedServer(CALL);
    const stream_options = { include_usage: true };
    const events = await eventsOf(
      await post(PATH, { messages, tools, stream: true, stream_options }),
    );
    const [last, usage, done] = events.splice(-3);
    const [head, ...rest] = events.flatMap(({ choices }) => choices[0].delta.tool_calls ?? []);

    expect(events[0].choices[0].delta.role).toBe("assistant");
    expect(head).toEqual({
      index: 0,
      id: expect.any(String),
      type: "function",
      function: { name: "get_weather", arguments: "" },
    });
    expect(rest.length).toBeGreaterThan(10);
    for (const delta of rest)
      expect(delta).toEqual({ index: 0, function: { arguments: expect.any(String) } });
    expect(last.choices[0].finish_reason).toBe("tool_calls");
    expect(usage).toMatchObject({
      choices: [],
      usage: { prompt_tokens_details: { cached_tokens: 0 } },
    });
    expect(done).toBe("[DONE]");
  });

  test("leaves a call that the limit cuts unfinished, and takes it back", async () => {
    const { openai } = await scriptedServer(CALL);
    const full = await openai.chat.completions.create({ model, messages, tools });
    const max_tokens = full.usage!.completion_tokens - 35;
    const [cut] = (await openai.chat.completions.create({ model, messages, tools, max_tokens }))
      .choices;
    expect(cut.finish_reason).toBe("length");
    expect((cut.message.tool_calls![0] as any).function.arguments).toMatch(
      /^\{"city": ?"Oslo[^"]*$/,
    );

    const again = await openai.chat.completions.create({
      model,
      tools,
      messages: [...messages, cut.message, ...messages],
    });
    expect(again.choices[0].finish_reason).toBe("tool_calls");
  });

  test("reads parts, images, nulls, late system text and unknown fields", async () => {
    const { post, runtime } = await scriptedServer("ok");
    const image = { type: "image_url", image_url: { url: "data:image/png;base64,AAAA" } };
    const response = await post(PATH, {
      model: "gpt-unheard-of",
      temperature: null,
      n: 1,
      logprobs: false,
      top_k: -1,
      seed: -1,
      novelty: { a: 1 },
      messages: [
        { role: "system", content: "One." },
        { role: "developer", content: [{ type: "text", text: "Two." }] },
        { role: "user", content: [{ type: "text", text: "Look:" }, image] },
        { role: "assistant", content: null, reasoning: "mused", reasoning_content: "mused" },
        { role: "system", content: "Late." },
      ],
    });
    expect(response.status).toBe(200);
    const [prompt] = runtime.prompts;
    expect(prompt).toMatch(/One\.\s+Two\.<\|im_end\|>[^]*Look:\n\[image omitted[^]*user\nLate\./);
    expect(prompt.match(/mused/g)).toHaveLength(1);
  });

  test("keeps the key order and number spelling of a tool's schema", async () => {
    const { post, runtime } = await scriptedServer("ok");
    const tool = '{"type":"function","function":{"name":"f","parameters":{"b":1.0,"2":"é<"}}}';
    await post(PATH, `{"messages":${JSON.stringify(messages)},"tools":[${tool}]}`);
    expect(runtime.prompts[0]).toContain('{"b": 1.0, "2": "é<"}');
  });

  test("takes the effort from any of its four places", async () => {
    const { post, runtime } = await scriptedServer("ok");
    for (const fields of [
      {},
      { reasoning_effort: "low" },
      { reasoning: { effort: "minimal" } },
      { output_config: { effort: "low" } },
      { chat_template_kwargs: { reasoning_effort: "low" } },
    ]) {
      await (await post(PATH, { messages, ...fields })).text();
    }
    const [usual, ...low] = runtime.prompts;
    expect(low).toEqual(Array(4).fill(low[0]));
    expect(low[0]).not.toBe(usual);
  });

  test("enforces a JSON schema, a named tool, and no tool", async () => {
    const { openai } = await scriptedServer("prose");
    const base = {
      model,
      messages,
      reasoning_effort: "none" as const,
      max_tokens: 200,
      temperature: 0,
    };
    const json = await openai.chat.completions.create({
      ...base,
      response_format: {
        type: "json_schema",
        json_schema: { name: "a", schema: { enum: ["yes"] } },
      },
    });
    expect(json.choices[0].message.content).toBe('"yes"');

    const ping = { name: "ping", parameters: { type: "object", properties: {} } };
    const forced = await openai.chat.completions.create({
      ...base,
      tools: [...tools, { type: "function", function: ping }],
      tool_choice: { type: "function", function: { name: "ping" } },
    });
    expect(forced.choices[0].message.tool_calls).toMatchObject([{ function: { name: "ping" } }]);

    const eager = await scriptedServer(CALL);
    const none = await eager.openai.chat.completions.create({
      model,
      messages,
      tools,
      tool_choice: "none",
      max_tokens: 200,
    });
    expect(none.choices[0].message.tool_calls).toBeUndefined();
  });

  test.for([
    [{ messages: [] }, "messages"],
    [{ messages: [{ role: "robot", content: "" }] }, "messages[0].role"],
    [{ messages: [{ role: "user", content: [{ type: "text" }] }] }, "messages[0].content[0].text"],
    [{ messages: [{ role: "user", content: null }] }, "messages[0].content"],
    [{ messages, max_tokens: 0 }, "max_tokens"],
    [{ messages, temperature: "hot" }, "temperature"],
    [{ messages, n: 0 }, "n"],
    [{ messages, logit_bias: { a: 1 } }, "logit_bias"],
    [{ messages, guided_regex: "a" }, "guided_regex"],
    [{ messages, response_format: { type: "yaml" } }, "response_format.type"],
    [[], "body"],
  ])("refuses %j by name", async ([body, param]) => {
    const response = await (await scriptedServer("")).post(PATH, body);
    expect(response.status).toBe(400);
    expect((await response.json()).error).toMatchObject({ type: "invalid_request_error", param });
  });

  test.for([true, false])("reports an overflow as a 400 (stream: %s)", async (stream) => {
    const { openai, runtime } = await scriptedServer("", { context: 512 });
    const request = openai.chat.completions.create({
      model,
      stream,
      messages: [{ role: "user", content: "x".repeat(600) }],
    });
    await expect(request).rejects.toMatchObject({
      status: 400,
      code: "context_length_exceeded",
      message: expect.stringContaining("maximum context length is 512 tokens"),
    });
    expect(runtime.tokensRead).toBe(0);
  });

  test.for([32_000, -1])("cuts an output limit of %i to the context", async (max_tokens) => {
    const { openai } = await scriptedServer("x".repeat(900), { context: 512 });
    const { choices, usage } = await openai.chat.completions.create({
      model,
      messages,
      max_tokens,
    });
    expect(choices[0].finish_reason).toBe("length");
    expect(usage!.total_tokens).toBe(512);
  });
});

describe("Completions", () => {
  test("continues a text as it stands, up to a stop string", async () => {
    const { openai, runtime } = await scriptedServer(" <think>one\nUsers\nUser: two");
    const body = { model, prompt: "Count:", stop: "\nUser:" };
    const whole = await openai.completions.create(body);
    let streamed = "";
    for await (const { choices } of await openai.completions.create({ ...body, stream: true })) {
      streamed += choices[0].text;
    }
    expect(whole.choices[0]).toMatchObject({ text: " <think>one\nUsers", finish_reason: "stop" });
    expect(streamed).toBe(whole.choices[0].text);
    expect(runtime.prompts[0]).toBe("Count:");
  });

  test("takes token ids or a list of prompts", async () => {
    const { openai, engine, runtime } = await scriptedServer("ok");
    await openai.completions.create({ model, prompt: await engine.tokenize("abc") });
    await openai.completions.create({ model, prompt: ["abc"] });
    expect(runtime.prompts).toEqual(["abc", "abc"]);
    for (const prompt of [Array(129).fill("a"), [99_999_999]]) {
      await expect(openai.completions.create({ model, prompt })).rejects.toMatchObject({
        status: 400,
      });
    }
  });
});
