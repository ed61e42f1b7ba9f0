import { describe, expect, test, vi } from "vitest";
import { deviceFailure, scriptedEngine } from "./support/scripted-engine.ts";

const messages = [{ role: "user", content: "hi" }];
const LONG = "x".repeat(5000);
// Tokenizing text may pause on a busy machine, which would reorder requests made together.
const complete = async (engine, request = {}) =>
  (await engine.complete({ prompt: [97], ...request })).reply();

test("a reply streams its parts, then comes whole with its usage", async () => {
  const { engine } = await scriptedEngine("hm</think>ok");
  const [events, tokens] = [[], []];
  const generation = await engine.chat({ messages, onToken: (token) => tokens.push(token) });
  for await (const event of generation) events.push(event);

  expect(events.map((event) => event.type)).toEqual([
    "reasoning",
    "reasoning",
    "content",
    "content",
    "done",
  ]);
  expect(events.at(-1).reply).toMatchObject({
    reasoning: "hm",
    content: "ok",
    finishReason: "end",
    tokens,
    usage: {
      promptTokens: generation.promptTokens,
      cachedTokens: 0,
      outputTokens: 6,
      reasoningTokens: 3,
    },
    stats: { cache: { slots: 8, hits: 18, misses: 6 } },
  });
  expect(engine.detokenize(tokens)).toBe("hm</think>ok<|im_end|>");
  expect(await generation.reply()).toBe(events.at(-1).reply);
  await expect(generation[Symbol.asyncIterator]().next()).rejects.toThrow(/only once/);
});

test.for([
  [{ maxTokens: 2 }, { content: "ab", finishReason: "length" }],
  [{ maxTokens: 0 }, { content: "", finishReason: "length" }],
  [{ maxTokens: 4 }, { content: "abc", finishReason: "end" }],
  [{ stop: ["", "bc"] }, { content: "a", finishReason: "stop-string", stopString: "bc" }],
  [
    { ignoreEos: true, maxTokens: 32_000 },
    { content: "abcd", finishReason: "length", usage: { outputTokens: 9 } },
  ],
])("%j ends a reply with %j", async ([request, expected]) => {
  const { engine } = await scriptedEngine("abc<|endoftext|>d", { context: 10 });
  expect(await complete(engine, request)).toMatchObject(expected);
});

describe("a mistake is refused before any work", () => {
  test.for([
    [{ prompt: "0123456789" }, { code: "context-exceeded", promptTokens: 10, contextLength: 10 }],
    [{ prompt: "" }, /prompt is empty/],
    [{ prompt: [1, 9999] }, /token 9999 at position 1/],
    [{ temperature: -1 }, /^temperature: /],
    [{ topP: NaN }, /^topP: /],
    [{ max_tokens: 1 }, /max_tokens/],
  ] as [object, object][])("%j", async ([request, expected]) => {
    const { engine } = await scriptedEngine("", { context: 10 });
    const message = expected instanceof RegExp && expect.stringMatching(expected);
    await expect(engine.complete({ prompt: "a", ...request })).rejects.toMatchObject(
      message ? { code: "invalid-input", message } : expected,
    );
  });

  test("in text or tokens", async () => {
    const { engine } = await scriptedEngine("");
    await expect(engine.tokenize([1] as never)).rejects.toThrow("text: expected a string");
    expect(() => engine.detokenize("a" as never)).toThrow("tokens: expected an array");
  });

  test("in a message", async () => {
    const { engine } = await scriptedEngine("");
    await expect(engine.chat({ messages: [{ role: "user" }] })).rejects.toThrow(
      /^messages.0.content/,
    );
  });
});

describe("turns", () => {
  test("requests made together run one after another", async () => {
    const { engine, runtime } = await scriptedEngine((prompt) => prompt.repeat(20));
    const prompts = ["ab", "cd", "ef"];
    const replies = await Promise.all(
      prompts.map((prompt) => complete(engine, { prompt: [...Buffer.from(prompt)] })),
    );
    expect(replies.map((reply) => reply.content)).toEqual(
      prompts.map((prompt) => prompt.repeat(20)),
    );
    expect(runtime.prompts).toEqual(prompts);
  });

  test("leaving the loop stops the work", async () => {
    const { engine, runtime } = await scriptedEngine(LONG);
    for await (const _ of await engine.complete({ prompt: "a" })) break;
    expect(runtime.tokensGenerated).toBeLessThan(5);
    expect((await complete(engine, { maxTokens: 1 })).content).toBe("x");
  });

  test("a waiting request is aborted at once, and does not let the next one in early", async () => {
    const { engine, runtime } = await scriptedEngine("x".repeat(50));
    const controller = new AbortController();
    const first = complete(engine, { onToken: () => controller.abort(new Error("gone")) });
    const second = complete(engine, { signal: controller.signal });
    const third = complete(engine);
    await expect(second).rejects.toThrow("gone");
    expect(runtime.tokensGenerated).toBeLessThan(5);
    expect(await Promise.all([first, third])).toMatchObject([
      { finishReason: "end" },
      { finishReason: "end" },
    ]);
  });

  test("a listener that walks away holds nothing up", async () => {
    const { engine } = await scriptedEngine("abc");
    await (await engine.complete({ prompt: "a" }))[Symbol.asyncIterator]().next();
    expect((await complete(engine)).content).toBe("abc");
    await engine.logits([1, 2, 3])[Symbol.asyncIterator]().next();
    await engine.dispose();
  });

  test("an abort frees the model from a reader of logits that has stalled", async () => {
    const { engine } = await scriptedEngine("abc");
    const controller = new AbortController();
    const rows = engine.logits([1, 2, 3], { signal: controller.signal })[Symbol.asyncIterator]();
    await rows.next();
    controller.abort(new Error("gone"));
    expect((await complete(engine)).content).toBe("abc");
    await expect(rows.next()).rejects.toThrow("gone");
  });

  test("a log that throws is no failed device", async () => {
    const log = vi.fn(() => JSON.parse("{"));
    const { engine } = await scriptedEngine("abc", { log });
    for (const prompt of ["one", "two"]) await complete(engine, { prompt });
    expect(log).toHaveBeenCalled();
    expect(engine.failure).toBeUndefined();
  });

  test("a callback's error ends its own request only", async () => {
    const { engine } = await scriptedEngine("abc");
    const onToken = () => JSON.parse("{");
    await expect(complete(engine, { onToken })).rejects.toThrow(SyntaxError);
    expect((await complete(engine)).content).toBe("abc");
  });

  test("a device's failure ends every request", async () => {
    const failure = deviceFailure("the GPU fell off the bus");
    const { engine } = await scriptedEngine(() => Promise.reject(failure));
    const results = await Promise.allSettled([complete(engine), complete(engine)]);
    expect(results.map((result) => result.reason)).toEqual([failure, failure]);
    expect(engine.failure).toBe(failure);
    await expect(engine.chat({ messages })).rejects.toBe(failure);
  });

  test("disposal stops the running request, rejects the waiting ones, then frees the model", async () => {
    const { engine, runtime } = await scriptedEngine(LONG);
    const results = await Promise.allSettled([
      complete(engine, { onToken: () => void engine.dispose() }),
      complete(engine),
    ]);
    await engine.dispose();
    for (const { reason } of results) expect(reason.code).toBe("disposed");
    expect(() => engine.expertMap()).toThrow(/disposed/);
    expect([runtime.disposed, runtime.tokensGenerated, engine.failure]).toEqual([
      true,
      1,
      undefined,
    ]);
  });
});

test("a row of logits stays valid while its reader is slow", async () => {
  const { engine } = await scriptedEngine("");
  const seen = [];
  for await (const row of engine.logits([5, 6, 7])) {
    await new Promise((resolve) => setTimeout(resolve, 2));
    seen.push(row[0]);
  }
  expect(seen).toEqual([5, 6, 7]);
});

describe("bench", () => {
  test("runs each length, ignores EOS, and counts hits during decoding only", async () => {
    const { engine } = await scriptedEngine("");
    const runs = await engine.bench({ promptTokens: [10, 200], decodeTokens: 7, repeat: 2 });
    expect(runs.map((run) => run.promptTokens)).toEqual([10, 10, 200, 200]);
    expect(runs[3]).toMatchObject({
      decodeTokens: 7,
      hitRate: 0.75,
      decode: { cache: { misses: 7 } },
      window: { experts: 1 },
    });
  });

  test.for([
    [32_768, 4096, 384],
    [256, 96, 128],
  ])(
    "in a context of %i reads %i tokens and writes %i",
    async ([context, promptTokens, decodeTokens]) => {
      const { engine } = await scriptedEngine("", { context });
      expect(await engine.bench()).toMatchObject([{ promptTokens, decodeTokens }]);
    },
  );

  test("refuses lengths that do not fit", async () => {
    const { engine } = await scriptedEngine("", { context: 256 });
    await expect(engine.bench({ promptTokens: [256] })).rejects.toThrow(/raise --context/);
  });
});
