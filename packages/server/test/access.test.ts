// Keys, origins, hosts and limits.

import { get } from "node:http";
import { Readable } from "node:stream";
import { Hono } from "hono";
import { describe, expect, test, vi } from "vitest";
import { scriptedEngine } from "../../engine/test/support/scripted-engine.ts";
import { createApp, serve } from "../src/index.ts";
import { clientsOf, ROUTES, scriptedServer } from "./support/server.ts";

const [{ path, ask }] = ROUTES;

/** The status of a request to our own server with these headers, which `fetch` would not send. */
function statusWith(url: string, headers: Record<string, string>): Promise<number | undefined> {
  return new Promise((resolve, reject) => {
    get(`${url}/v1/models`, { headers }, (reply) => resolve(reply.resume().statusCode)).on(
      "error",
      reject,
    );
  });
}

describe("with a key", () => {
  test("either header carries it, and each vendor gets its own refusal", async () => {
    const { url, openai, anthropic } = await scriptedServer("", { apiKey: "right" });
    await openai.models.list();
    await anthropic.models.list();
    expect(await statusWith(url, { authorization: "Bearer stale", "x-api-key": "right" })).toBe(
      200,
    );

    const wrong = clientsOf(url, "wrong");
    await expect(wrong.openai.models.list()).rejects.toMatchObject({
      status: 401,
      code: "invalid_api_key",
    });
    await expect(wrong.anthropic.models.list()).rejects.toMatchObject({
      status: 401,
      error: { type: "error", error: { type: "authentication_error" } },
    });
  });

  test("only the health check and the page's files are open", async () => {
    const { url, post } = await scriptedServer("", { apiKey: "right" });
    const paths = ["/health", "/", "/page/chat.js", "/metrics", "/status", "/v1/models"];
    const statuses = await Promise.all(
      paths.map(async (route) => (await fetch(url + route)).status),
    );
    expect(statuses).toEqual([200, 200, 200, 401, 401, 401]);
    for (const route of ROUTES) expect((await post(route.path, route.ask("Hi"))).status).toBe(401);
  });

  test("the log holds neither keys nor prompts", async () => {
    const { post, logs } = await scriptedServer("secret reply", { apiKey: "secret-key" });
    const init = { headers: { "x-api-key": "secret-key" } };
    await (await post(`${path}?key=secret`, ask("secret"), init)).text();
    await post(path, '{"secret" prompt', init);
    await post(path, { ...ask("Hi"), tool_choice: { function: { name: "secret" } } }, init);
    await post("/secret", "", init);
    await post(path, "", { headers: { "x-api-key": "secret-guess" } });
    expect(logs).toHaveLength(5);
    expect(logs.join()).not.toContain("secret");
  });
});

describe("without a key", () => {
  test("foreign origins and host names are refused unless allowed", async () => {
    const options = { allowOrigins: ["http://localhost:3000/"], allowHosts: ["gpu.test"] };
    const { url } = await scriptedServer("", options);
    for (const [headers, status] of [
      [{ origin: url }, 200],
      [{ origin: "http://localhost:3000" }, 200],
      [{ origin: "http://localhost:3001" }, 403],
      [{ origin: "https://site.test" }, 403],
      [{ origin: "null" }, 403],
      [{ host: "localhost:9" }, 200],
      [{ host: "[::1]:9" }, 200],
      [{ host: "gpu.test:9", origin: "http://gpu.test:9" }, 200],
      [{ host: "site.test", origin: "http://site.test" }, 403],
      [{ host: "localhost.site.test" }, 403],
    ] as const) {
      expect([headers, await statusWith(url, headers)]).toEqual([headers, status]);
    }
  });

  test("an allowed origin passes the preflight and may read the stream", async () => {
    const origin = "http://localhost:3000";
    const { url, post } = await scriptedServer("ok", { allowOrigins: [origin] });
    const headers = { origin, "access-control-request-headers": "authorization" };
    const preflight = await fetch(url + path, { method: "OPTIONS", headers });
    expect(preflight.headers.get("access-control-allow-headers")).toBe("authorization");
    const stream = await post(path, { ...ask("Hi"), stream: true }, { headers: { origin } });
    expect(stream.headers.get("access-control-allow-origin")).toBe(origin);
  });

  test.for([
    [{ host: "0.0.0.0" }, "--api-key"],
    [{ host: "::" }, "--api-key"],
    [{ host: "" }, "host"],
    [{ apiKey: "" }, "not empty"],
    [{ port: 70_000 }, "port"],
  ] as const)("%j is refused before anything is bound or loaded", async ([options, cause]) => {
    const load = vi.fn();
    await expect(serve(load, { port: 0, ...options })).rejects.toThrow(cause);
    expect(load).not.toHaveBeenCalled();
  });
});

describe("bodies", () => {
  test("10 MB are accepted", async () => {
    const { post } = await scriptedServer("ok");
    const image = { type: "image_url", image_url: { url: "A".repeat(10e6) } };
    expect((await post(path, { messages: [{ role: "user", content: [image] }] })).status).toBe(200);
  });

  test("one over the limit gets a 413, with or without a stated length", async () => {
    const { post } = await scriptedServer("ok", { maxBodyMib: 0.1 });
    const body = JSON.stringify(ask("x".repeat(200_000)));
    const chunked = { body: new Blob([body]).stream(), duplex: "half" };
    for (const response of [await post(path, body), await post(path, "", chunked)]) {
      expect(response.status).toBe(413);
      expect((await response.json()).error.message).toContain("--max-body-mib");
    }
  });

  test.for([
    ["nesting", "[".repeat(1e6), 400, "deeper than 128"],
    ["too many values", `[${"0,".repeat(6e5)}0]`, 413, "JSON values"],
    ["a broken string", '{"messages":"[[[', 400, "not JSON"],
    ["nothing", "", 400, "not JSON"],
  ] as const)("%s is refused by name", async ([, body, status, cause]) => {
    const response = await (await scriptedServer("")).post("/v1/messages", body);
    expect(response.status).toBe(status);
    expect(await response.json()).toMatchObject({
      type: "error",
      error: { message: expect.stringContaining(cause) },
    });
  });

  test("a character may be split between two pieces", async () => {
    const { engine, runtime } = await scriptedServer("ok");
    const bytes = Array.from(Buffer.from(JSON.stringify(ask("é😀"))), (byte) =>
      Uint8Array.of(byte),
    );
    const init = { method: "POST", body: Readable.toWeb(Readable.from(bytes)), duplex: "half" };
    await createApp(engine).fetch(new Request(`http://localhost${path}`, init as RequestInit));
    expect(runtime.prompts[0]).toContain("é😀");
  });

  test("brackets inside strings are not nesting", async () => {
    const { post } = await scriptedServer("ok");
    expect((await post(path, ask('\\"['.repeat(300)))).status).toBe(200);
  });
});

test("a wrong path or method says so", async () => {
  const { url } = await scriptedServer("");
  expect((await fetch(`${url}/api/hello`, { method: "HEAD" })).status).toBe(404);
  const response = await fetch(url + path);
  expect(response.status).toBe(405);
  expect((await response.json()).error.message).toContain("takes POST");
});

test("the app can be mounted in another", async () => {
  await using engine = (await scriptedEngine("ok")).engine;
  const outer = new Hono().mount("/llm", createApp(engine).fetch);
  const response = await outer.request("/llm/v1/completions", {
    method: "POST",
    body: '{"prompt":"a"}',
  });
  expect((await response.json()).choices[0].text).toBe("ok");
});
