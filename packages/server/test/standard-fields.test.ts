// The fields and routes beyond plain chat: logprobs, choices, formats, budgets and llama.cpp's own.

import { DEMO_MODEL, loadModel } from "@moraine/engine";
import { describe, expect, onTestFinished, test } from "vitest";
import { serve } from "../src/index.ts";
import { clientsOf, eventsOf, ROUTES, scriptedServer, thought } from "./support/server.ts";

const model = "any";
const messages = [{ role: "user" as const, content: "What is a volcano?" }];

describe("on the demo model", () => {
  async function demo() {
    const engine = await loadModel(DEMO_MODEL, { device: "cpu", threads: 1, context: 256 });
    const server = await serve(engine, { port: 0 });
    onTestFinished(() => server.close().then(() => engine.dispose()));
    return { engine, ...clientsOf(server.url) };
  }
  const sampled = { model, seed: 5, temperature: 1.5, max_tokens: 8 };

  test("logprobs are the softmax of the logits, and change no token", async () => {
    const { engine } = await demo();
    const prompt = await engine.tokenize("The word volcano means");
    const request = { prompt, seed: 5, temperature: 1.5, maxTokens: 8, ignoreEos: true };
    const plain = await (await engine.complete(request)).reply();
    const { tokens, logprobs } = await (await engine.complete({ ...request, logprobs: 3 })).reply();
    expect(tokens).toEqual(plain.tokens);
    let position = 0;
    for await (const logits of engine.logits([...prompt, ...tokens.slice(0, -1)])) {
      const entry = logprobs![++position - prompt.length];
      if (!entry) continue;
      const normaliser = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0));
      for (const { token, logprob } of [entry, ...entry.top]) {
        expect(logprob).toBeCloseTo(logits[token] - normaliser, 4);
      }
      expect(logits[entry.top[0].token]).toBe(Math.max(...logits));
    }
    expect(position).toBe(prompt.length + 7);
  });

  test("each API has them in its own shape, streamed and whole", async () => {
    const { openai } = await demo();
    const body = {
      ...sampled,
      messages,
      logprobs: true,
      top_logprobs: 2,
      reasoning_effort: "none" as const,
    };
    const [whole] = (await openai.chat.completions.create(body)).choices;
    const [streamed] = (await openai.chat.completions.stream(body).finalChatCompletion()).choices;
    const entries = whole.logprobs!.content!;
    expect(entries.map(({ token }) => token).join("")).toBe(whole.message.content);
    expect(entries[0].top_logprobs).toHaveLength(2);
    expect(streamed.logprobs!.content).toEqual(entries);

    const input = { ...sampled, input: messages, max_output_tokens: 8, top_logprobs: 2 };
    const { output } = await openai.responses.create({ ...input, reasoning: { effort: "none" } });
    expect(output).toMatchObject([{ content: [{ logprobs: entries }] }]);

    const [{ text, logprobs }] = (
      await openai.completions.create({ ...sampled, prompt: "A", logprobs: 1 })
    ).choices;
    expect(
      logprobs!.tokens!.map((token, i) => text.indexOf(token, logprobs!.text_offset![i])),
    ).toEqual(logprobs!.text_offset);
  });

  test("the nth choice of each prompt is the reply with the seed plus n", async () => {
    const { openai } = await demo();
    const { choices, usage } = await openai.completions.create({
      ...sampled,
      prompt: ["A", "The"],
      n: 2,
    });
    let promptTokens = 0;
    for (const [index, { text }] of choices.entries()) {
      const body = { ...sampled, prompt: index < 2 ? "A" : "The", seed: 5 + (index % 2) };
      const alone = await openai.completions.create(body);
      expect(text).toBe(alone.choices[0].text);
      promptTokens += alone.usage!.prompt_tokens / 2;
    }
    expect([choices.length, usage!.prompt_tokens]).toEqual([4, promptTokens]);
    const stream = openai.chat.completions.stream({ ...sampled, messages, n: 3 });
    expect((await stream.finalChatCompletion()).choices).toHaveLength(3);
  });

  test("a bias forces a token", async () => {
    const { engine, openai } = await demo();
    const [token] = await engine.tokenize("z", { start: false });
    const body = { ...sampled, prompt: "A", logit_bias: { [token]: 100 } };
    expect((await openai.completions.create(body)).choices[0].text).toBe("zzzzzzzz");
  });
});

describe.for(ROUTES)("$path", ({ path, ask }) => {
  const isChat = path !== "/v1/completions";
  const script = (answer: string) => (isChat ? thought("hm", answer) : answer);

  test.for([{ grammar: 'root ::= "\\"yes\\""' }, { json_schema: { const: "yes" } }])(
    "enforces %j, also without the /v1",
    async (format) => {
      const { post } = await scriptedServer(script("no"));
      const response = await post(path.slice(3), { ...ask("Hi"), ...format });
      expect(await response.text()).toContain(JSON.stringify('"yes"'));
    },
  );

  test("refuses a schema that it cannot enforce, with the keyword and its path", async () => {
    const json_schema = { properties: { a: { type: "array", uniqueItems: true } } };
    const response = await (await scriptedServer("")).post(path, { ...ask("Hi"), json_schema });
    expect(response.status).toBe(400);
    expect((await response.json()).error.message).toContain('"uniqueItems" at #/properties/a');
  });

  test
    .runIf(isChat)
    .for([
      { thinking: { type: "enabled", budget_tokens: 3 } },
      { thinking_budget_tokens: 3 },
      { reasoning: { max_tokens: 3 } },
    ])("ends thinking at %j", async (budget) => {
    const { post } = await scriptedServer("abcdefgh");
    const text = await (await post(path, { ...ask("Hi"), ...budget })).text();
    expect(text).toMatch(/"abc".*"defgh"|"defgh".*"abc"/);
  });
});

test("a last message of the assistant goes on, on Chat Completions only if asked", async () => {
  const { post, runtime } = await scriptedServer('Oslo"}');
  const body = { messages: [...messages, { role: "assistant", content: '{"capital": "' }] };
  expect((await (await post("/v1/messages", body)).json()).content).toEqual([
    { type: "text", text: 'Oslo"}' },
  ]);
  await post("/v1/chat/completions", { ...body, continue_final_message: true });
  await post("/v1/chat/completions", body);
  expect(runtime.prompts.map((prompt) => prompt.endsWith('{"capital": "'))).toEqual([
    true,
    true,
    false,
  ]);
});

test("a special token's name stops a reply, and a file's end ends a completion", async () => {
  const { openai, runtime } = await scriptedServer("a<|im_start|>b");
  const stopped = await openai.completions.create({ model, prompt: "x", stop: ["<|im_start|>"] });
  expect(stopped.choices[0].text).toBe("a");
  runtime.script = "a<|file_sep|>b";
  expect((await openai.completions.create({ model, prompt: "x" })).choices[0].text).toBe("a");
});

test("a suffix and /infill fill in the middle", async () => {
  const { openai, post, runtime } = await scriptedServer("b");
  await openai.completions.create({ model, prompt: "a", suffix: "c" });
  const body = {
    input_prefix: "a",
    input_suffix: "c",
    input_extra: [{ filename: "f", text: "g" }],
  };
  expect(await (await post("/infill", body)).json()).toMatchObject({
    content: "b",
    stop_type: "eos",
    timings: { predicted_n: 2 },
  });
  const events = await eventsOf(await post("/infill", { ...body, stream: true }));
  expect(events.map(({ content }) => content).join("")).toBe("b");
  const middle = "<|fim_prefix|>a<|fim_suffix|>c<|fim_middle|>";
  expect(runtime.prompts.slice(0, 2)).toEqual([middle, `<|file_sep|>f\ng\n<|file_sep|>${middle}`]);
});

test("llama.cpp's routes tokenize, apply the template and describe the server", async () => {
  const { post, url, runtime } = await scriptedServer("");
  const ask = async (path: string, body: object) => (await post(path, body)).json();
  const { tokens } = await ask("/tokenize", { content: "é<|im_end|>" });
  expect(await ask("/detokenize", { tokens })).toEqual({ content: "é<|im_end|>" });
  const pieces = (await ask("/tokenize", { content: "aé", with_pieces: true })).tokens;
  expect(pieces.map(({ piece }) => piece)).toEqual(["a", [0xc3], [0xa9]]);
  await ask("/chat/completions", { messages });
  expect(await ask("/apply-template", { messages })).toEqual({ prompt: runtime.prompts[0] });
  expect(await (await fetch(`${url}/props`)).json()).toMatchObject({
    default_generation_settings: { n_ctx: 32_768 },
    chat_template: expect.stringContaining("{%"),
  });
});
