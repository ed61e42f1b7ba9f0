// Several requests at once: who waits, who passes, and that none of them touches another.

import { expect, test, vi } from "vitest";
import { Sharing } from "../../src/scheduler/sharing.ts";
import { deviceFailure, scriptedEngine } from "../support/scripted-engine.ts";

const promptOf = (letter: string, length: number) => [...Buffer.from(letter.repeat(length))];
const complete = async (engine, prompt, request = {}) =>
  (await engine.complete({ prompt, maxTokens: 40, ...request })).reply();

async function alone(prompt, request = {}, options = {}) {
  const { engine } = await scriptedEngine(null, options);
  return (await complete(engine, prompt, request)).tokens;
}

test("each request gets its first token before any gets its last, and its own counters", async () => {
  const { engine } = await scriptedEngine(null, { parallel: 3 });
  const order = [];
  const replies = await Promise.all(
    ["a", "b", "c"].map((letter, i) =>
      complete(engine, promptOf(letter, 100), {
        maxTokens: 100 * (i + 1),
        onToken: () => order.push(letter),
      }),
    ),
  );
  expect(order.indexOf("c")).toBeLessThan(order.lastIndexOf("a"));
  expect(replies.map(({ stats }) => stats.cache.misses)).toEqual([100, 200, 300]);
  expect(engine.counters().cache.misses).toBe(600);
});

test("no more than `parallel` run, and the others start in their order", async () => {
  const { engine, runtime } = await scriptedEngine(null, { parallel: 2 });
  await Promise.all(
    ["a", "b", "c", "d", "e"].map((letter) => complete(engine, promptOf(letter, 1))),
  );
  expect(runtime.prompts).toEqual(["a", "b", "c", "d", "e"]);
  expect(Math.max(...runtime.windows)).toBe(2);
});

test("a short request starts after one chunk of a long prompt, and ends before it", async () => {
  const { engine, runtime } = await scriptedEngine(null, { parallel: 2, readDelay: 1 });
  const controller = new AbortController();
  const long = complete(engine, promptOf("a", 30_000), { signal: controller.signal });
  await vi.waitUntil(() => runtime.tokensRead > 0, { interval: 1, timeout: 30_000 });
  const generation = await engine.complete({ prompt: [98], maxTokens: 5 });
  const readBefore = runtime.tokensRead;
  for await (const _ of generation) break;
  expect(runtime.tokensRead - readBefore).toBeLessThanOrEqual(2 * 64);
  controller.abort(new Error("enough"));
  await expect(long).rejects.toThrow("enough");
});

test("a stream goes on while a long prompt is read", async () => {
  const { engine } = await scriptedEngine(null, { parallel: 2, readDelay: 1 });
  const controller = new AbortController();
  const seen = new Set();
  let tokens = 0;
  let long: Promise<unknown> | undefined;
  const onPromptProgress = () => seen.add(tokens).size > 2 && controller.abort(new Error("seen"));
  const { signal } = controller;
  const onToken = () => {
    tokens++;
    long ??= complete(engine, promptOf("b", 15_000), { signal, onPromptProgress }).catch(String);
  };
  await expect(complete(engine, [97], { maxTokens: 15_000, signal, onToken })).rejects.toThrow();
  expect(await long).toMatch("seen");
});

test("a request that fits passes one that waits for room, but not for ever", async () => {
  const { engine, runtime } = await scriptedEngine(null, { parallel: 2, context: 4096 });
  const first = complete(engine, promptOf("a", 2000), { maxTokens: 1500 });
  const big = complete(engine, promptOf("b", 3000));
  const small = Array.from({ length: 20 }, () => complete(engine, [99], { maxTokens: 1 }));
  await first;
  expect(runtime.prompts.filter((prompt) => prompt === "c")).toHaveLength(16);
  await Promise.all([big, ...small]);
});

test.for([
  { roundsLikeGpu: true, promptCacheGib: 4 },
  { roundsLikeGpu: true, promptCacheGib: 0 },
  { roundsLikeGpu: false, promptCacheGib: 4 },
  { recurrent: false, promptCacheGib: 0.01 },
])("replies that outgrow the context together all end as they do alone: %j", async (model) => {
  const options = { ...model, context: 512 };
  const { engine, runtime } = await scriptedEngine(null, { ...options, parallel: 3 });
  const prompts = ["a", "b", "c"].map((letter) => promptOf(letter, 60));
  const request = { maxTokens: 400 };
  const replies = await Promise.all(prompts.map((prompt) => complete(engine, prompt, request)));
  expect(runtime.windows).toContain(3);
  for (const [i, { tokens }] of replies.entries()) {
    expect(tokens).toEqual(await alone(prompts[i], request, options));
  }
});

test("requests with one long start read it once", async () => {
  const { engine, runtime } = await scriptedEngine(null, { parallel: 4 });
  const system = { role: "system", content: "Be brief. ".repeat(400) };
  const generations = [];
  for (const content of "abcd") {
    generations.push(
      await engine.chat({ messages: [system, { role: "user", content }], maxTokens: 9 }),
    );
  }
  await Promise.all(generations.map((generation) => generation.reply()));
  expect(runtime.tokensRead).toBeLessThan(1.1 * generations[0].promptTokens);
});

test("a cancellation, a callback's error and a sampler's error each cost one request", async () => {
  const script = (prompt) => (prompt === "c" ? JSON.parse("{") : "x".repeat(40));
  const { engine } = await scriptedEngine(script, { parallel: 4 });
  const controller = new AbortController();
  const results = await Promise.allSettled([
    complete(engine, [97], { signal: controller.signal, onToken: () => controller.abort("gone") }),
    complete(engine, [98], { onToken: () => BigInt(0.5) }),
    complete(engine, [99]),
    complete(engine, [100]),
  ]);
  expect(results).toMatchObject([
    { reason: "gone" },
    { reason: expect.any(RangeError) },
    { reason: expect.any(SyntaxError) },
    { value: { content: "x".repeat(40) } },
  ]);
  expect(engine.failure).toBeUndefined();
});

test("a row that fails its window costs only its own request", async () => {
  const { engine, runtime } = await scriptedEngine(null, { parallel: 2, roundsLikeGpu: true });
  const [bad, good] = [promptOf("a", 30), promptOf("b", 30)];
  runtime.onWindow = (rows) => {
    const isBad = ({ sequence: { tokens } }) => tokens[0] === bad[0] && tokens.length === 32;
    if (rows.some(isBad)) throw new Error(`a window of ${rows.length} timed out`);
  };
  const results = await Promise.allSettled([complete(engine, bad), complete(engine, good)]);
  expect(results[0].reason.message).toBe("a window of 1 timed out");
  expect(results[1].value.tokens).toEqual(await alone(good, {}, { roundsLikeGpu: true }));
});

test("the device's error ends all that run or wait", async () => {
  const { engine, runtime } = await scriptedEngine(null, { parallel: 2 });
  const failure = deviceFailure("illegal address");
  runtime.onWindow = () => {
    if (runtime.tokensGenerated > 9) throw failure;
  };
  const results = await Promise.allSettled([97, 98, 99].map((token) => complete(engine, [token])));
  expect(results.map(({ reason }) => reason)).toEqual([failure, failure, failure]);
  expect(engine.failure).toBe(failure);
});

test("logits wait for the running requests, whose conversations are saved", async () => {
  const { engine } = await scriptedEngine(null, { parallel: 2 });
  const prompts = [promptOf("a", 300), promptOf("b", 300)];
  const running = Promise.all(prompts.map((prompt) => complete(engine, prompt)));
  for await (const row of engine.logits([7])) expect(row[0]).toBe(7);
  for (const [i, { tokens }] of (await running).entries()) {
    expect(await complete(engine, prompts[i])).toMatchObject({
      tokens,
      usage: { cachedTokens: 299 },
    });
  }
});

test.for([
  [6, 4],
  [30, 1],
])("when four rows take %i ms and one takes 4, windows mostly have %i", ([shared, rows]) => {
  const sharing = new Sharing();
  const chosen = Array.from({ length: 200 }, () => {
    const count = sharing.rowsFor(4);
    sharing.time(count, count, count === 1 ? 4 : shared);
    return count;
  });
  expect(chosen.filter((count) => count === rows).length).toBeGreaterThan(190);
  expect(new Set(chosen.slice(100))).toEqual(new Set([1, 4]));
});

test("equal prompts that are read together are saved once", async () => {
  const options = { parallel: 2, roundsLikeGpu: true, readDelay: 1 };
  const savedAfter = async (letters: string[]) => {
    const { engine, runtime } = await scriptedEngine(null, options);
    await Promise.all(letters.map((letter) => complete(engine, promptOf(letter, 50))));
    return [runtime.sharedPasses, engine.counters().promptCache.checkpoints];
  };
  const [, one] = await savedAfter(["a"]);
  expect(await savedAfter(["a", "a"])).toEqual([[2], one]);
  expect(await savedAfter(["a", "b"])).toEqual([[2], 2 * one]);
});

test("short prompts that come together are read in one pass, and a failure of it costs none", async () => {
  const options = { parallel: 4, roundsLikeGpu: true, readDelay: 1 };
  const prompts = ["a", "b", "c", "d"].map((letter) => promptOf(letter, 50));
  const expected = await Promise.all(prompts.map((prompt) => alone(prompt, {}, options)));
  for (const fails of [false, true]) {
    const { engine, runtime } = await scriptedEngine(null, options);
    runtime.onWindow = ([first]) => {
      if (fails && "tokens" in first) throw new Error("the pass failed");
    };
    const replies = await Promise.all(prompts.map((prompt) => complete(engine, prompt)));
    expect(replies.map(({ tokens }) => tokens)).toEqual(expected);
    expect(runtime.sharedPasses).toEqual(fails ? [] : [4]);
  }
});
