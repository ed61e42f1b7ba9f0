import fc from "fast-check";
import { expect, test } from "vitest";
import { FreeTextReader } from "../src/protocols/responses/tools.ts";
import { WEATHER } from "./support/conversations.ts";
import { callText, eventsOf, outline, scriptedServer, thought } from "./support/server.ts";

const PATH = "/v1/responses";
const tools = [{ type: "function", ...WEATHER }];
const CALL = thought(
  "hm",
  `Checking.\n\n${callText("get_weather", { city: "Oslo and its surroundings" })}`,
);
const doneItems = (events: any[]) =>
  events.filter(({ type }) => type === "response.output_item.done").map(({ item }) => item);

test("streams each item between added and done", async () => {
  const { post } = await scriptedServer(CALL);
  const events = await eventsOf(await post(PATH, { input: "Hi", tools, stream: true }));
  const text = (stem: string) =>
    `output_item.added content_part.added ${stem}.delta ${stem}.done content_part.done output_item.done`;
  expect(outline(events).join(" ").replaceAll("response.", "")).toBe(
    `created in_progress ${text("reasoning_text")} ${text("output_text")} output_item.added ` +
      "function_call_arguments.delta function_call_arguments.done output_item.done completed",
  );
  expect(events.map((event) => event.sequence_number)).toEqual([...events.keys()]);
  expect(events.find(({ delta }) => delta)).toMatchObject({ output_index: 0, content_index: 0 });

  const { response } = events.at(-1);
  expect(response.id).toBe(events[0].response.id);
  expect(response.output).toEqual(doneItems(events));
  expect(response.output[0]).toMatchObject({
    summary: [],
    content: [{ type: "reasoning_text", text: "hm" }],
  });
  expect(response.usage.output_tokens_details.reasoning_tokens).toBeGreaterThan(0);
});

test("offers namespaced and free-text tools, and returns them as they were declared", async () => {
  const patch = '*** Begin Patch\n+say("é\\🦊")\n*** End Patch';
  const calls = `${callText("mcp__repl__js", { code: "1" })}\n${callText("apply_patch", { input: patch })}`;
  const { post, runtime } = await scriptedServer(thought("hm", calls));
  const js = {
    type: "function",
    name: "js",
    parameters: { properties: { code: { type: "string" } } },
  };
  const custom = {
    type: "custom",
    name: "apply_patch",
    format: { type: "grammar", definition: "start: PATCH" },
  };
  const input = [
    { type: "additional_tools", role: "developer", tools: [custom] },
    { type: "message", role: "developer", content: [{ type: "input_text", text: "Rules." }] },
    { role: "user", content: "Go" },
  ];
  const body = {
    instructions: "Be brief.",
    tools: [{ type: "web_search" }, { type: "namespace", name: "mcp__repl", tools: [js] }],
    reasoning: null,
    store: false,
    include: ["reasoning.encrypted_content"],
    prompt_cache_key: "k",
    text: { verbosity: "low" },
    stream: true,
  };
  const events = await eventsOf(await post(PATH, { ...body, input }));
  const items = doneItems(events);
  expect(items.slice(1)).toMatchObject([
    { type: "function_call", name: "js", namespace: "mcp__repl" },
    { type: "custom_tool_call", name: "apply_patch", input: patch },
  ]);
  const deltas = events.filter(({ type }) => type === "response.custom_tool_call_input.delta");
  expect(deltas.length).toBeGreaterThan(10);
  expect(deltas.map(({ delta }) => delta).join("")).toBe(patch);
  expect(runtime.prompts[0]).toContain("start: PATCH");
  expect(runtime.prompts[0]).not.toContain("web_search");

  const results = [
    {
      type: "function_call_output",
      call_id: items[1].call_id,
      output: [{ type: "input_text", text: "one" }],
    },
    { type: "custom_tool_call_output", call_id: items[2].call_id, output: "patched" },
    { type: "web_search_call", status: "completed" },
  ];
  await (await post(PATH, { ...body, input: [...input, ...items, ...results] })).text();
  expect(runtime.prompts[1].startsWith(runtime.prompts[0] + thought("hm", calls))).toBe(true);
  expect(runtime.prompts[1]).toMatch(/one[^]*patched/);
});

test("takes a free text out of any split of its arguments", () => {
  const property = fc.property(
    fc.string({ unit: "binary" }),
    fc.integer({ min: 1, max: 9 }),
    (input, size) => {
      const reader = new FreeTextReader();
      const pieces = JSON.stringify({ input, other: "x" }).match(
        new RegExp(`[^]{1,${size}}`, "g"),
      )!;
      expect(pieces.map((piece) => reader.read(piece)).join("")).toBe(input);
    },
  );
  fc.assert(property, { seed: 1 });
});

test("gives a call that was cut off no done event", async () => {
  const { post } = await scriptedServer(CALL);
  const { usage } = await (await post(PATH, { input: "Hi", tools })).json();
  const max_output_tokens = usage.output_tokens - 35;
  const events = await eventsOf(
    await post(PATH, { input: "Hi", tools, max_output_tokens, stream: true }),
  );
  expect(outline(events)).toContain("response.function_call_arguments.delta");
  expect(doneItems(events).map(({ type }) => type)).toEqual(["reasoning", "message"]);
  expect(events.at(-1)).toMatchObject({
    type: "response.incomplete",
    response: { status: "incomplete", incomplete_details: { reason: "max_output_tokens" } },
  });
});

test("does not lose the client's place with a heartbeat inside an item", async () => {
  const { openai } = await scriptedServer(thought("hm", "Hello"), {
    tokenDelay: 8,
    heartbeatSeconds: 0.002,
  });
  const snapshots: string[] = [];
  const stream = openai.responses.stream({ model: "any", input: "Hi" });
  await stream.on("response.output_text.delta", ({ snapshot }) => snapshots.push(snapshot)).done();
  expect(snapshots.at(-1)).toBe("Hello");
});

test("reports an overflow inside a stream, and as a 400 without one", async () => {
  const { post } = await scriptedServer("", { context: 512 });
  const input = "x".repeat(600);
  const events = await eventsOf(await post(PATH, { input, stream: true }));
  expect(events.at(-1)).toMatchObject({
    type: "response.failed",
    response: { error: { code: "context_length_exceeded" } },
  });
  expect((await post(PATH, { input })).status).toBe(400);
});

test.for([
  [{ input: "Hi", previous_response_id: "resp_1" }, "previous_response_id"],
  [{ input: [{ type: "item_reference", id: "msg_1" }] }, "input[0]"],
])("refuses %j, as nothing is stored", async ([body, param]) => {
  const response = await (await scriptedServer("")).post(PATH, body);
  expect(response.status).toBe(400);
  expect((await response.json()).error).toMatchObject({
    param,
    message: expect.stringContaining("stores nothing"),
  });
});
