import { expect, test } from "vitest";
import questions from "../../../tooling/demo/questions.json" with { type: "json" };
import { DEMO_MODEL, loadModel } from "../src/index.ts";

const OPTIONS = { threads: 1, context: 512 };
const user = (content) => ({ role: "user", content });

test("the demo model gives the trained answer to at least 80 of 100 training questions", async () => {
  await using engine = await loadModel(DEMO_MODEL, OPTIONS);
  expect(questions).toHaveLength(100);
  let right = 0;
  for (const { question, answer } of questions) {
    const request = { messages: [user(question)], seed: 1, maxTokens: 100 };
    if ((await (await engine.chat(request)).reply()).content === answer) right++;
  }
  expect(right).toBeGreaterThanOrEqual(80);
});

test("a conversation restored after a side request goes on as if there had been none", async () => {
  const converse = async (withSideRequest) => {
    await using engine = await loadModel(DEMO_MODEL, OPTIONS);
    const ask = async (messages) =>
      (await engine.chat({ messages, temperature: 2, seed: 1, maxTokens: 24 })).reply();
    const first = [user("What is a volcano?")];
    const reply = await (await engine.chat({ messages: first, temperature: 0 })).reply();
    if (withSideRequest) await ask([user("Define moraine.")]);
    const { tokens, usage } = await ask([...first, reply, user("And a zorp?")]);
    expect(usage.cachedTokens).toBe(reply.usage.promptTokens + reply.usage.outputTokens - 1);
    return tokens;
  };
  expect(await converse(true)).toEqual(await converse(false));
});

test("a load can be aborted", async () => {
  const controller = new AbortController();
  const loading = loadModel(DEMO_MODEL, { ...OPTIONS, signal: controller.signal });
  controller.abort(new Error("never mind"));
  await expect(loading).rejects.toThrow("never mind");
});

test("the trained draft block is mostly right, and changes no token", async ({ annotate }) => {
  const ask = async (draft: string) => {
    await using engine = await loadModel(DEMO_MODEL, { threads: 1, draft });
    const tokens: number[] = [];
    // The hot replies stray from what was trained, so that drafts are rejected too.
    for (const [seed, { question }] of questions.slice(0, 16).entries()) {
      const messages = [{ role: "user", content: question }] as const;
      const sampling = { seed, temperature: seed % 2 ? 4 : 0, topP: 1, maxTokens: 48 };
      const onToken = (token: number) => void tokens.push(token);
      await (await engine.chat({ messages, ...sampling, onToken })).reply();
    }
    return { tokens, ...engine.counters().draft };
  };
  const [plain, drafted, adaptive] = [await ask("off"), await ask("on"), await ask("auto")];
  expect([drafted.tokens, adaptive.tokens]).toEqual([plain.tokens, plain.tokens]);
  expect(drafted.accepted).toBeGreaterThan(plain.tokens.length / 4);
  expect(drafted.accepted).toBeLessThan(drafted.offered);
  await annotate(`${drafted.accepted} of ${drafted.offered} drafts, ${plain.tokens.length} tokens`);
});
