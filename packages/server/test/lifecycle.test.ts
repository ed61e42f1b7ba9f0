// Waiting, leaving, shutting down and failing.

import { connect } from "node:net";
import { describe, expect, test, vi } from "vitest";
import { deviceFailure, scriptedEngine } from "../../engine/test/support/scripted-engine.ts";
import { serve } from "../src/index.ts";
import { eventsOf, ROUTES, scriptedServer, thought } from "./support/server.ts";

const ENDLESS = "x".repeat(30_000);
const until = (condition: () => unknown) =>
  vi.waitUntil(condition, { timeout: 30_000, interval: 5 });

describe.for(ROUTES)("$path", ({ path, ask }) => {
  test.for([true, false])("names the model that was asked for (stream: %s)", async (stream) => {
    const { post, engine } = await scriptedServer("ok");
    for (const model of ["asked-for", undefined]) {
      const text = await (await post(path, { ...ask("Hi"), model, stream })).text();
      expect(new Set(text.match(/(?<="model":")[^"]*/g))).toEqual(new Set([model ?? engine.name]));
    }
  });

  test("opens at once in the queue, and beats until its turn", async () => {
    const { post } = await scriptedServer(ENDLESS, { tokenDelay: 2, heartbeatSeconds: 0.005 });
    // Held to the end, because fetch cancels a response that is collected unread.
    const running = await post(path, { ...ask("first"), stream: true });
    const waiting = await post(path, { ...ask("second"), stream: true });
    expect(waiting.headers.get("content-type")).toBe("text/event-stream");
    let text = "";
    for await (const piece of waiting.body!.pipeThrough(new TextDecoderStream())) {
      if ((text += piece).split("data: ").length > 5) break;
    }
    expect(text).toMatch(/"delta":\{\}|"text":""|event: ping|event: response\.in_progress/);
    expect(text).not.toContain('"x"');
    await running.body!.cancel();
  });

  test.for([true, false])("stops decoding when the client leaves (stream: %s)", async (stream) => {
    const { post, runtime, metric, logs } = await scriptedServer(ENDLESS, { tokenDelay: 2 });
    const leave = new AbortController();
    const request = post(path, { ...ask("Hi"), stream }, { signal: leave.signal }).catch(() => {});
    await until(() => runtime.tokensGenerated > 3);
    leave.abort();
    await request;
    await until(async () => (await metric("requests_running")) === 0);
    expect(runtime.tokensGenerated).toBeLessThan(5000);
    expect(logs).toEqual([`${path} 499 client_closed`]);
  });

  test("answers 429 past the queue, and frees the place of a client that left", async () => {
    const { post, metric } = await scriptedServer(ENDLESS, { tokenDelay: 2, maxQueue: 1 });
    const body = { ...ask("Hi"), stream: true };
    const [running, waiting] = [await post(path, body), await post(path, body)];
    const refused = await post(path, body);
    expect([running.status, waiting.status, refused.status]).toEqual([200, 200, 429]);
    expect(refused.headers.get("retry-after")).toMatch(/^\d+$/);
    expect((await refused.json()).error.type).toBe("rate_limit_error");

    await waiting.body!.cancel();
    await until(async () => (await metric("requests_waiting")) === 0);
    expect((await post(path, body)).status).toBe(200);
  });

  test("reports a failed device in the stream, then by status and in /health", async () => {
    const { post, server, url } = await scriptedServer(() => {
      throw deviceFailure("illegal address");
    });
    const last = (await eventsOf(await post(path, { ...ask("Hi"), stream: true }))).at(-1);
    expect((last.response ?? last).error.message).toContain("illegal address");
    expect((await server.failed).message).toContain("illegal address");
    expect((await post(path, ask("Hi"))).status).toBe(500);
    expect((await fetch(`${url}/health`)).status).toBe(503);
  });
});

const [{ path, ask }] = ROUTES;

test("a retry keeps the prefill that was done before a disconnect", async () => {
  const { post, runtime, metric } = await scriptedServer("ok", { readDelay: 3 });
  const body = ask("x".repeat(12_000));
  const first = await post(path, { ...body, stream: true });
  await until(() => runtime.tokensRead > 1000);
  await first.body!.cancel();
  await until(async () => (await metric("requests_running")) === 0);
  expect(runtime.tokensRead).toBeLessThan(12_000);
  const { usage } = await (await post(path, body)).json();
  expect(usage.prompt_tokens_details.cached_tokens).toBeGreaterThanOrEqual(1000);
});

test("health, models and counting answer while the model is busy", async () => {
  const { post, url, metric } = await scriptedServer(ENDLESS, { tokenDelay: 2, maxQueue: 0 });
  await post(path, { ...ask("Hi"), stream: true });
  expect((await fetch(`${url}/health`)).status).toBe(200);
  expect((await fetch(`${url}/v1/models`)).status).toBe(200);
  expect((await post("/v1/messages/count_tokens", ask("Hi"))).status).toBe(200);
  expect(await metric("requests_running")).toBe(1);
});

test("a client that does not read holds up nobody", async () => {
  const script = (prompt: string) => (prompt.includes("stall") ? ENDLESS : "ok");
  const { post, url, runtime } = await scriptedServer(script);
  const body = JSON.stringify({ ...ask("stall"), stream: true });
  const socket = connect(Number(new URL(url).port), "127.0.0.1").pause();
  socket.write(
    `POST ${path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: ${body.length}\r\n\r\n${body}`,
  );
  await until(() => runtime.tokensGenerated > 0);
  expect((await post(path, ask("Hi"))).status).toBe(200);
  socket.destroy();
});

test("a slow whole reply sends white space ahead, and is cut if it then fails", async () => {
  const script = (prompt: string) =>
    prompt.includes("long") ? ENDLESS : thought("hm", "x".repeat(30));
  const { post, server } = await scriptedServer(script, { tokenDelay: 5, heartbeatSeconds: 0.005 });
  const text = await (await post(path, ask("Hi"))).text();
  expect(text).toMatch(/^\n+\{/);
  expect(JSON.parse(text).choices[0].message.content).toHaveLength(30);

  using _quiet = vi.spyOn(console, "error").mockImplementation(() => {});
  const doomed = await post(path, ask("long"));
  await server.close(AbortSignal.abort());
  await expect(doomed.text()).rejects.toThrow("terminated");
});

test("closing lets the running and the waiting finish, and takes no more", async () => {
  const { post, server } = await scriptedServer("x".repeat(20), { tokenDelay: 5 });
  const body = { ...ask("Hi"), stream: true };
  const admitted = [await post(path, body), await post(path, body)];
  const closed = server.close();
  await expect(post(path, body)).rejects.toThrow("fetch failed");
  for (const response of admitted) expect((await eventsOf(response)).at(-1)).toBe("[DONE]");
  await closed;
});

test("past its deadline, closing ends streams with an error", async () => {
  const { post, server } = await scriptedServer(ENDLESS, { tokenDelay: 2 });
  const response = await post(path, { ...ask("Hi"), stream: true });
  await server.close(AbortSignal.timeout(20));
  expect((await eventsOf(response)).at(-1).error.message).toContain("shutting down");
});

test("an engine that is disposed first makes the server unavailable", async () => {
  const { engine, post, url } = await scriptedServer("ok");
  await engine.dispose();
  expect((await post(ROUTES[0].path, ROUTES[0].ask("Hi"))).status).toBe(503);
  expect((await fetch(`${url}/status`)).status).toBe(503);
});

test("a port in use is reported before the model loads", async () => {
  const { url } = await scriptedServer("");
  const load = vi.fn(async () => (await scriptedEngine("")).engine);
  await expect(serve(load, { port: Number(new URL(url).port) })).rejects.toThrow("port is in use");
  expect(load).not.toHaveBeenCalled();
});

test("the metrics count what was answered", async () => {
  const { post, metric } = await scriptedServer("ok");
  await (await post(path, ask("Hi"))).text();
  const { usage } = await (await post(path, ask("Hi"))).json();
  await post(path, {});
  expect(await metric(`requests_total{route="${path}",outcome="ok"}`)).toBe(2);
  expect(await metric(`requests_total{route="${path}",outcome="invalid_request"}`)).toBe(1);
  expect(await metric("generated_tokens_total")).toBe(2 * usage.completion_tokens);
  expect(await metric("cached_tokens_total")).toBe(usage.prompt_tokens_details.cached_tokens);
  expect(await metric("read_tokens_total")).toBeGreaterThanOrEqual(usage.prompt_tokens - 1);
  expect(await metric("resident_memory_bytes")).toBeGreaterThan(0);
});

test("the status has what the page draws", async () => {
  const { post, url, engine } = await scriptedServer("ok");
  await (await post(path, ask("Hi"))).text();
  const { plan, rates, running, expertMap } = await (await fetch(`${url}/status`)).json();
  expect([plan, running]).toEqual([engine.plan, 0]);
  expect(rates.decode).toBeGreaterThan(0);
  expect([...Buffer.from(expertMap.inSlot, "base64")]).toEqual([...engine.expertMap().inSlot]);
});
