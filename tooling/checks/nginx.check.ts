// deploy/nginx.conf, with only its ports changed, in front of two replicas of the demo model.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { createServer, type AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { startMoraine, type ChildServer } from "../src/bench/harness/servers.ts";

const HEADERS = ["x-session-affinity", "x-claude-code-session-id", "session-id"];
const cleanups: (() => PromiseLike<unknown>)[] = [];
const replicas: ChildServer[] = [];
let url: string;

async function freePort(): Promise<number> {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return port;
}

beforeAll(async () => {
  let site = await readFile(new URL("../../deploy/nginx.conf", import.meta.url), "utf8");
  for (const address of ["127.0.0.1:8081", "127.0.0.1:8082"]) {
    const replica = await startMoraine(["--device", "cpu", "--threads", "1"]);
    replicas.push(replica);
    cleanups.push(() => replica[Symbol.asyncDispose]());
    site = site.replace(address, new URL(replica.url).host);
  }
  url = `http://127.0.0.1:${await freePort()}`;
  site = site.replace("127.0.0.1:8080", new URL(url).host);

  const folder = await mkdtemp(join(tmpdir(), "moraine-nginx-"));
  cleanups.push(() => rm(folder, { recursive: true }));
  const kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
  const paths = kinds.map((kind) => `${kind}_temp_path ${kind};`).join("\n");
  const main = "daemon off; master_process off; pid nginx.pid; events {}";
  await writeFile(
    join(folder, "nginx.conf"),
    `${main}\nhttp { access_log off;\n${paths}\n${site} }`,
  );
  const nginx = spawn("nginx", ["-p", folder, "-c", "nginx.conf", "-e", "error.log"], {
    stdio: "inherit",
  });
  const ended = once(nginx, "exit");
  cleanups.push(() => (nginx.kill(), ended));
  await Promise.race([vi.waitFor(() => fetch(`${url}/health`), 10_000), ended]);
});

afterAll(async () => {
  for (const cleanup of cleanups.toReversed()) await cleanup();
});

function post(body: object, headers: Record<string, string> = {}): Promise<Response> {
  return fetch(`${url}/v1/chat/completions`, {
    method: "POST",
    headers,
    body: JSON.stringify(body),
  });
}

/** Three turns. Each follow-up must find at least the previous prompt cached. */
async function converse(id: number, header?: string): Promise<void> {
  const messages: object[] = [{ role: "system", content: `Conversation ${id}.` }];
  let known = 0;
  for (const word of ["river", "lake", "hill"]) {
    messages.push({ role: "user", content: `What is a ${word}?` });
    const response = await post(
      { messages, max_tokens: 8 },
      header ? { [header]: `id-${id}` } : {},
    );
    expect(response.status).toBe(200);
    const { choices, usage } = await response.json();
    expect(usage.prompt_tokens_details.cached_tokens).toBeGreaterThanOrEqual(known);
    known = usage.prompt_tokens - 4;
    messages.push(choices[0].message);
  }
}

async function generatedBy({ url }: ChildServer): Promise<number> {
  const metrics = await (await fetch(`${url}/metrics`)).text();
  return Number(/^moraine_generated_tokens_total (.*)$/m.exec(metrics)![1]);
}

test.for(HEADERS)("conversations named by %s spread out, and keep their cache", async (header) => {
  const before = await Promise.all(replicas.map(generatedBy));
  const first = 100 * HEADERS.indexOf(header);
  for (let id = first; id < first + 20; id++) await converse(id, header);
  for (const [at, replica] of replicas.entries()) {
    expect(await generatedBy(replica)).toBeGreaterThan(before[at]);
  }
});

test("a client that names none keeps its cache too", () => converse(500));

test("a stream arrives while it is still being generated", async () => {
  const messages = [{ role: "user", content: "Go" }];
  const response = await post({ messages, stream: true, ignore_eos: true, max_tokens: 1000 });
  const pieces: string[] = [];
  for await (const piece of response.body!.pipeThrough(new TextDecoderStream())) pieces.push(piece);
  expect(pieces[0]).not.toContain("[DONE]");
  expect(pieces.length).toBeGreaterThan(10);
});

test("a large body and the page's own origin pass; another origin does not", async () => {
  const body = { messages: [{ role: "user", content: "Hi" }], max_tokens: 1 };
  expect((await post({ ...body, padding: "x".repeat(10e6) }, { origin: url })).status).toBe(200);
  expect((await post(body, { origin: "https://site.test" })).status).toBe(403);
});

test("after one replica is killed, every conversation is answered", async () => {
  replicas[0].child.kill("SIGKILL");
  await replicas[0].exited;
  for (let id = 0; id < 20; id++) await converse(id, HEADERS[0]);
});
