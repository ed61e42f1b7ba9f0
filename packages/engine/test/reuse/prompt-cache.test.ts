import { expect, test } from "vitest";
import { checkpointCost, scriptedEngine } from "../support/scripted-engine.ts";

const CALL =
  "<tool_call>\n<function=f>\n<parameter=n>\n1.0\n</parameter>\n</function>\n</tool_call>";
const SCRIPT = `I wonder.\n</think>\n\nLet me look.\n\n${CALL}`;
const tools = [{ name: "f" }];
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
    const budget = 6 * checkpointCost(6000);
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
    expect(runtime.checkpointBytes).toBe(0);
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
