import { describe, expect, test } from "vitest";
import { CHECKPOINT_BYTES, PIECE_BYTES, scriptedEngine } from "../support/scripted-engine.ts";

const CALL =
  "<tool_call>\n<function=f>\n<parameter=n>\n1.0\n</parameter>\n</function>\n</tool_call>";
const SCRIPT = `I wonder.\n</think>\n\nLet me look.\n\n${CALL}`;
const tools = [{ name: "f", parameters: { properties: { n: { type: "number" } } } }];
const system = { role: "system", content: "Be brief. ".repeat(200) };
const user = (content) => ({ role: "user", content });

async function setUp(options = {}) {
  const lines = [];
  const { engine, runtime } = await scriptedEngine(SCRIPT, {
    log: (line) => lines.push(line),
    ...options,
  });
  const ask = async (messages, request = {}) => {
    const before = runtime.tokensRead;
    const reply = await (await engine.chat({ messages, tools, ...request })).reply();
    const { promptTokens, cachedTokens } = reply.usage;
    expect(runtime.tokensRead - before).toBe(promptTokens - cachedTokens - 1);
    expect(runtime.prompts.at(-1)).toContain(messages.at(-1).content);
    return reply;
  };
  return { engine, runtime, ask, lines };
}

test.for([
  ["echoes replies", (reply) => reply, 1],
  ["drops their reasoning", (reply) => ({ ...reply, reasoning: "" }), Infinity],
])(
  "over 20 turns with side requests, a client that %s has only the tail read",
  async ([, echo, again]) => {
    const budget = 6 * CHECKPOINT_BYTES + 24 * PIECE_BYTES;
    const { engine, runtime, ask } = await setUp({ promptCacheGib: budget / 2 ** 30 });
    const messages = [system, user("Start.")];
    let previous = await ask(messages);
    for (let turn = 0; turn < 20; turn++) {
      await ask([user(`Give conversation ${turn} a title.`)], { tools: [] });
      messages.push(echo(previous), { role: "tool", content: `result ${turn}` });
      const reply = await ask(messages);

      const { promptTokens, outputTokens } = previous.usage;
      const replyLength = outputTokens + "assistant\n".length + 2;
      const readAgain = promptTokens + outputTokens - reply.usage.cachedTokens;
      expect(readAgain).toBeLessThanOrEqual(Math.min(again, replyLength));
      expect(engine.counters().promptCache.bytes).toBeLessThanOrEqual(budget);
      previous = reply;
    }
    await engine.dispose();
    expect(runtime.ram.bytes).toBe(0);
    expect(runtime.ram.peak).toBeLessThanOrEqual(budget);
  },
);

test("a long conversation outlasts a subagent's many turns", async () => {
  const { ask } = await setUp({ promptCacheGib: 1 });
  const main = [system, user("x".repeat(20_000))];
  const first = await ask(main);
  const side = [user("Search.")];
  for (let turn = 0; turn < 12; turn++) side.push(await ask(side), user("More."));
  const { usage } = await ask([...main, first, user("Go on.")]);
  expect(usage.cachedTokens).toBeGreaterThan(first.usage.promptTokens);
});

test("a regenerated reply, an edited message and a new conversation resume at a boundary", async () => {
  const { engine, ask, lines } = await setUp();
  const start = [system, user("First question.")];
  const history = [...start, await ask(start)];
  const read = async (messages) => {
    const { usage } = await ask(messages);
    return usage.promptTokens - usage.cachedTokens;
  };
  await ask([...history, user("Second question.")]);
  expect(lines).toEqual([]);

  const lastTurn = (text) =>
    engine.tokenize(`user\n${text}<|im_end|>\n<|im_start|>assistant\n<think>\n`);
  expect(await read([...history, user("Second question.")])).toBe("assistant\n".length + 2);
  expect(await read([...history, user("Second thoughts.")])).toBe(
    (await lastTurn("Second thoughts.")).length,
  );
  expect(lines.at(-1)).toMatch(/diverges at token \d+, in message 4; resuming from token \d+/);
  expect(await read([system, user("New.")])).toBe((await lastTurn("New.")).length);
  expect(lines.join()).not.toContain("Second");
});

test("a retry keeps what an aborted request had read, even after another request", async () => {
  const { ask } = await setUp();
  const controller = new AbortController();
  const onPromptProgress = (done) => done >= 1000 && controller.abort(new Error("gone"));
  const messages = [system, user("hi")];
  await expect(ask(messages, { signal: controller.signal, onPromptProgress })).rejects.toThrow(
    "gone",
  );
  await ask([user("Title?")], { tools: [] });
  expect((await ask(messages)).usage.cachedTokens).toBe(1024);
});

test.for([0, 0.01])(
  "with %d GiB nothing is saved, but the running conversation goes on",
  async (promptCacheGib) => {
    const { engine, ask } = await setUp({ promptCacheGib });
    const messages = [system, user("hi")];
    const first = await ask(messages);
    const second = await ask([...messages, first, user("more")]);
    expect(second.usage.cachedTokens).toBeGreaterThan(first.usage.promptTokens);
    expect((await ask(messages)).usage.cachedTokens).toBe(0);
    expect(engine.counters().promptCache).toEqual({ checkpoints: 0, bytes: 0 });
  },
);

test("a raw prompt sent twice is read once", async () => {
  const { engine } = await setUp();
  await (await engine.complete({ prompt: "abcdef" })).reply();
  expect((await (await engine.complete({ prompt: "abcdef" })).reply()).usage.cachedTokens).toBe(5);
});

const words = (count, seed = 0) =>
  Array.from({ length: count }, (_, i) => ((i + seed) * 7919) % 1000).join(" ");

describe.for([{ recurrent: true }, { recurrent: false }])("with %j", (model) => {
  /** How many tokens of the common start are read again. */
  const lost = (usage, differing) => usage.promptTokens - differing - usage.cachedTokens;
  const most = model.recurrent ? 32 : 0;
  const tail = "<|im_end|>\n<|im_start|>assistant\n<think>\n";

  test("another question after the same document reads nearly none of it again", async () => {
    const { engine, ask } = await setUp(model);
    const document = words(200);
    await ask([user(`${document}\nWho wrote it?`)]);
    const { usage } = await ask([user(`${document}\nIs it true?`)]);
    const differing = (await engine.tokenize(`Is it true?${tail}`)).length;
    expect(lost(usage, differing)).toBeLessThanOrEqual(most);
  });

  test("so does a system text that ends in the time of day", async () => {
    const { engine, ask } = await setUp(model);
    const at = (time) => [{ role: "system", content: `${words(500)} It is ${time}` }, user("Hi")];
    await ask(at("19:59"), { tools: [] });
    const { usage } = await ask(at("20:00"), { tools: [] });
    const rest = await engine.tokenize(`20:00<|im_end|>\n<|im_start|>user\nHi${tail}`);
    expect(lost(usage, rest.length)).toBeLessThanOrEqual(most);
  });

  test("and typing in the middle of a file, from the second keystroke on", async () => {
    const { engine } = await setUp(model);
    const [before, after] = [words(900), words(300, 5)];
    const type = async (text) =>
      (await (await engine.complete({ prompt: before + text + after, maxTokens: 1 })).reply())
        .usage;
    await type("x");
    await type("xy");
    expect(before.length - (await type("xyz")).cachedTokens).toBeLessThanOrEqual(most);
  });

  test("conversations share the memory of a common start", async () => {
    const { engine, ask } = await setUp(model);
    const long = { role: "system", content: "x".repeat(40 * 256) };
    for (const name of "abcdef") await ask([long, user(name)]);
    await ask([user("Something else.")], { tools: [] });
    const { bytes, checkpoints } = engine.counters().promptCache;
    const spare = model.recurrent ? 3 : 0;
    expect(bytes).toBeGreaterThan(40 * PIECE_BYTES);
    expect(bytes).toBeLessThan(60 * PIECE_BYTES + (checkpoints + spare) * CHECKPOINT_BYTES);
  });
});

describe.for([false, true])("far too long for the RAM (like a GPU: %s)", (roundsLikeGpu) => {
  const options = { context: 131_072, promptCacheGib: 1, parallel: 3, roundsLikeGpu };
  const unread = ({ usage }) => usage.promptTokens - usage.cachedTokens;

  test("a conversation goes on, is regenerated and is edited beside other requests", async () => {
    const { ask, runtime } = await setUp(options);
    const messages = [system, user("x".repeat(117_000))];
    messages.push(await ask(messages), user("Go on."));
    for (const title of "abcd") await ask([user(`Title ${title}?`)], { tools: [] });
    expect(unread(await ask(messages))).toBeLessThan(200);
    // It does not fit beside the conversation, whose end makes way for it.
    await ask([user("y".repeat(20_000))], { tools: [] });
    expect(unread(await ask(messages))).toBeLessThan(200);
    expect(unread(await ask(messages.with(-1, user("Stop."))))).toBeLessThan(200);
    expect(runtime.ram.peak).toBeLessThanOrEqual(2 ** 30);
  });

  test("when it has to go, the log says what is lost", async () => {
    const { ask, lines } = await setUp(options);
    await ask([system, user("x".repeat(60_000))]);
    await ask([user("y".repeat(131_000))], { tools: [] });
    expect(lines.join()).toMatch(/\d+ of a conversation's \d+ tokens do not fit/);
  });
});

test("RAM that the system refuses fails no request", async () => {
  const { engine, runtime, ask } = await setUp();
  runtime.ram.isRefused = true;
  const messages = [system, user("hi")];
  await ask(messages);
  await ask([user("Title?")], { tools: [] });
  expect((await ask(messages)).usage.cachedTokens).toBe(0);
  await engine.dispose();
  expect(engine.counters().promptCache).toEqual({ checkpoints: 0, bytes: 0 });
});
