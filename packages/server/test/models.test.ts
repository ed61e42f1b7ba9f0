// End to end on real weights: the demo model through the command, and, if MORAINE_TOOL_MODEL names
// a published GGUF file that can call tools, that one.

import { EventEmitter } from "node:events";
import { PassThrough } from "node:stream";
import { loadModel } from "@moraine/engine";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { deviceFailure, scriptedEngine } from "../../engine/test/support/scripted-engine.ts";
import { runProgram } from "../src/cli/program.ts";
import { serve } from "../src/index.ts";
import { APIS, WEATHER } from "./support/conversations.ts";
import { clientsOf, eventsOf } from "./support/server.ts";

vi.mock("@moraine/engine", { spy: true });

function startCommand(...args: string[]) {
  const [stdin, stdout, stderr] = [new PassThrough(), new PassThrough(), new PassThrough()];
  const host = Object.assign(new EventEmitter(), { stdin, stdout, stderr });
  let log = "";
  stderr.on("data", (piece) => (log += piece));
  const exited = runProgram(["serve", "--port", "0", "--threads", "1", ...args], host);
  onTestFinished(async () => void (host.emit("SIGTERM"), await exited));
  const address = () => / at (http:\S+)/.exec(log)?.[1];
  const clients = async (key?: string) => clientsOf(await vi.waitUntil(address, 60_000), key);
  return { host, exited, clients, log: () => log };
}

describe("moraine serve", () => {
  test("gives the demo model's same two answers through each API, streamed or whole", async () => {
    const clients = await startCommand("--api-key", "k", "--device", "cpu").clients("k");
    const answers = new Set<string>();
    for (const { begin } of APIS) {
      for (const stream of [true, false]) {
        const conversation = begin(clients, { stream, maxTokens: 48, thinking: false });
        conversation.say("What is a volcano?");
        const first = await conversation.next();
        conversation.say("What is a river?");
        const second = await conversation.next();
        expect(second.cachedTokens).toBeGreaterThanOrEqual(first.promptTokens);
        answers.add(`${first.content} | ${second.content}`);
      }
    }
    expect([...answers]).toEqual([expect.stringMatching(/volcano.* \| .*river/i)]);
  });

  test("finishes the running reply after SIGTERM, frees the model and exits with 0", async () => {
    const { engine, runtime } = await scriptedEngine("x".repeat(20), { tokenDelay: 5 });
    vi.mocked(loadModel).mockResolvedValueOnce(engine);
    const command = startCommand();
    const response = await (
      await command.clients()
    ).post("/v1/completions", { prompt: "a", stream: true });
    command.host.emit("SIGTERM");
    expect((await eventsOf(response)).at(-1)).toBe("[DONE]");
    expect(await command.exited).toBe(0);
    expect(runtime.disposed).toBe(true);
  });

  test("exits with 1 after the device fails, and tells the waiting request too", async () => {
    let fail!: (error: Error) => void;
    const { engine } = await scriptedEngine(() => new Promise((_, reject) => (fail = reject)));
    vi.mocked(loadModel).mockResolvedValueOnce(engine);
    const command = startCommand();
    const { post } = await command.clients();
    const body = { prompt: "a", stream: true };
    const responses = [await post("/v1/completions", body), await post("/v1/completions", body)];
    (await vi.waitUntil(() => fail))(deviceFailure("illegal address"));
    for (const response of responses) {
      expect((await eventsOf(response)).at(-1).error.message).toContain("illegal address");
    }
    expect(await command.exited).toBe(1);
    expect(command.log()).toMatch(/error: the device has failed: .*illegal address/);
  });

  test("refuses to listen beyond loopback without a key", async () => {
    const command = startCommand("--host", "0.0.0.0");
    expect(await command.exited).toBe(1);
    expect(command.log()).toMatch(/^error: .*--api-key KEY, or --allow-keyless\n$/);
  });
});

test("the example prints a definition", async () => {
  using print = vi.spyOn(console, "log").mockImplementation(() => {});
  await import("../examples/mount.ts");
  expect(print).toHaveBeenCalledWith(expect.stringMatching(/volcano/i));
});

const published = process.env.MORAINE_TOOL_MODEL;

test.skipIf(!published).for(APIS)(
  "a published model calls a tool, uses its result and remembers it, through $api",
  { timeout: 900_000 },
  async ({ begin }) => {
    await using engine = await loadModel(published!, { context: 4096 });
    await using server = await serve(engine, { port: 0 });
    const setup = { stream: true, thinking: false, tools: [WEATHER], maxTokens: 96 };
    const conversation = begin(clientsOf(server.url), setup);

    conversation.say("What is the weather in Oslo?");
    const asked = await conversation.next();
    expect(asked.calls).toMatchObject([{ name: "get_weather", input: { city: "Oslo" } }]);

    conversation.result(asked.calls[0].id, "Snow, 17 degrees below zero.");
    const answered = await conversation.next();
    expect(answered.content).toContain("17");
    expect(answered.cachedTokens).toBeGreaterThan(0.9 * asked.promptTokens);

    conversation.say("Which city did I ask about? Answer with its name only.");
    const recalled = await conversation.next();
    expect(recalled.content).toContain("Oslo");
    expect(recalled.cachedTokens).toBeGreaterThan(0.9 * asked.promptTokens);
  },
);
