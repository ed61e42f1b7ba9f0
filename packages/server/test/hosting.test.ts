import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { scriptedEngine } from "../../engine/test/support/scripted-engine.ts";
import { withDefaults } from "../src/hosting/defaults.ts";
import { Standby } from "../src/hosting/standby.ts";
import { serve } from "../src/index.ts";

test.for([
  [{ thinking: false }, {}, { thinking: false }],
  [{ thinking: false }, { thinking: true }, { thinking: true }],
  [{ thinking: false }, { reasoningEffort: "low" }, { reasoningEffort: "low" }],
  [{ thinking: false }, { templateVariables: { enable_thinking: true } }, {}],
  [{ reasoningEffort: "low" }, { thinking: true }, { thinking: true, reasoningEffort: "low" }],
  [{ reasoningEffort: "low" }, { thinking: false }, { thinking: false }],
  [{ reasoningEffort: "low" }, { templateVariables: { reasoning_effort: "high" } }, {}],
  [{ reasoningEffort: "none" }, { templateVariables: { enable_thinking: true } }, {}],
])("the default %j and the request %j give %j", async ([thinking, request, expected]) => {
  const echo = async ({ thinking, reasoningEffort }) => ({ thinking, reasoningEffort });
  const engine = withDefaults({ chat: echo, countTokens: echo }, { generation: {}, thinking });
  expect(await engine.chat(request)).toEqual(expected);
  expect(await engine.countTokens(request)).toEqual(expected);
});

describe("a standby", () => {
  afterEach(() => void vi.useRealTimers());
  const REQUEST = { prompt: "Hi" };
  const idle = () => vi.advanceTimersByTimeAsync(10_000);

  async function start() {
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    const runtimes = [];
    const reload = vi.fn(async () => {
      const { engine, runtime } = await scriptedEngine("one two three");
      runtimes.push(runtime);
      return engine;
    });
    const standby = new Standby(await reload(), { idleSeconds: 10, reload, log: () => {} });
    onTestFinished(() => standby.dispose());
    const answer = async (request = REQUEST) =>
      (await (await standby.complete(request)).reply()).content;
    return { standby, runtimes, reload, answer };
  }

  test("frees the model, and loads it once for all that wait", async () => {
    const { standby, runtimes, answer } = await start();
    await idle();
    expect([runtimes[0].disposed, standby.state]).toEqual([true, "unloaded"]);
    expect(standby.expertMap().inSlot).not.toContain(1);
    expect(await Promise.all([answer(), answer()])).toEqual(Array(2).fill("one two three"));
    expect(runtimes.map(({ disposed }) => disposed)).toEqual([true, false]);
    await idle();
    expect(runtimes[1].disposed).toBe(true);
  });

  test("waits for a reply that is being read, but not for one that never started", async () => {
    const { standby, runtimes } = await start();
    const late = await standby.complete(REQUEST);
    for await (const _ of await standby.complete(REQUEST)) await idle();
    expect(runtimes[0].disposed).toBe(false);
    await idle();
    expect(runtimes[0].disposed).toBe(true);
    expect((await late.reply()).content).toBe("one two three");
  });

  test("fails one request while the VRAM is taken, and answers the next", async () => {
    const { standby, reload, answer } = await start();
    await idle();
    reload.mockRejectedValueOnce(new Error("there is no room in VRAM"));
    await expect(answer()).rejects.toMatchObject({
      status: 503,
      message: expect.stringContaining("no room"),
    });
    expect([standby.failure, await answer()]).toEqual([undefined, "one two three"]);
  });

  test("lets a request give up during the load, and frees what that loaded", async () => {
    const { standby, runtimes, answer } = await start();
    await idle();
    const client = new AbortController();
    const waiting = answer({ ...REQUEST, signal: client.signal });
    client.abort(new Error("gone"));
    await expect(waiting).rejects.toThrow("gone");
    await standby.dispose();
    expect(runtimes.map(({ disposed }) => disposed)).toEqual([true, true]);
  });
});

test("during the load, the page is served and its progress needs the key", async () => {
  const probe = await serve((await scriptedEngine("")).engine, { port: 0 });
  await probe.close();
  const get = (path, headers = {}) => fetch(probe.url + path, { headers });
  await using _ = await serve(
    async (report) => {
      const progress = { phase: "loading", done: 1, total: 4 };
      report(progress);
      const statuses = ["/", "/status", "/health"].map(async (path) => (await get(path)).status);
      expect(await Promise.all(statuses)).toEqual([200, 401, 503]);
      expect(await (await get("/status", { "x-api-key": "k" })).json()).toMatchObject({ progress });
      return (await scriptedEngine("")).engine;
    },
    { port: Number(new URL(probe.url).port), apiKey: "k" },
  );
});
