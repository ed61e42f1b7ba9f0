// Pictures through the three APIs and the command line, on a synthetic model.

import { once } from "node:events";
import { mkdtemp, readdir, readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { loadModel } from "@moraine/engine";
import { afterAll, expect, onTestFinished, test, vi } from "vitest";
import { folder, image, projector, synthetic } from "../../engine/test/model/support.ts";
import { serve } from "../src/index.ts";
import { moraine } from "./cli/host.ts";
import { REPOSITORY, startHub } from "./pull-hub.ts";
import { clientsOf } from "./support/server.ts";

const [model, mmproj, picture] = [await synthetic(), await projector(), await image(256, 128)];
const engine = await loadModel(model, { device: "cpu", threads: 1, context: 512, mmproj });
const server = await serve(engine, { port: 0, log() {} });
afterAll(() => server.close().finally(() => engine.dispose()));
const { post } = clientsOf(server.url);
const INLINE = `data:image/png;base64,${picture.data.toString("base64")}`;

const chatPart = (url) => ({ type: "image_url", image_url: { url } });
const responsesPart = (url) => ({ type: "input_image", image_url: url });
const messagesPart = (url) => ({
  type: "image",
  source:
    url === INLINE
      ? { type: "base64", media_type: "image/png", data: url.split(",")[1] }
      : { type: "url", url },
});
const user = (...content) => ({ role: "user", content });

const BODIES = [
  ["/v1/chat/completions", "user", (url) => ({ messages: [user(chatPart(url))] })],
  [
    "/v1/chat/completions",
    "tool",
    (url) => ({ messages: [{ role: "tool", content: [chatPart(url)] }] }),
  ],
  ["/v1/messages", "user", (url) => ({ messages: [user(messagesPart(url))] })],
  [
    "/v1/messages",
    "tool",
    (url) => ({
      messages: [user({ type: "tool_result", tool_use_id: "a", content: [messagesPart(url)] })],
    }),
  ],
  ["/v1/responses", "user", (url) => ({ input: [user(responsesPart(url))] })],
  [
    "/v1/responses",
    "tool",
    (url) => ({ input: [{ type: "function_call_output", output: [responsesPart(url)] }] }),
  ],
] as const;

test.for(BODIES)(
  "%s reads a picture from a %s, and opens no link",
  async ([path, role, bodyOf]) => {
    const chat = vi.spyOn(engine, "chat");
    const { usage } = await (
      await post(path, { ...bodyOf(INLINE), max_tokens: 1, max_output_tokens: 1 })
    ).json();
    const messages = [{ role, content: [picture] }];
    const counted =
      usage.prompt_tokens ?? usage.input_tokens + (usage.cache_read_input_tokens ?? 0);
    expect(counted).toBe(await engine.countTokens({ messages }));
    expect(chat.mock.lastCall[0].messages).toMatchObject([{ role, content: [{ type: "image" }] }]);

    const visited = vi.fn((_, response) => response.end(picture.data));
    const host = createServer(visited).listen(0, "127.0.0.1");
    onTestFinished(() => void host.close());
    await once(host, "listening");
    for (const url of [`http://127.0.0.1:${host.address().port}/a.png`, "file:///a.png"]) {
      const response = await post(path, { ...bodyOf(url), stream: true });
      expect([response.status, await response.text()]).toEqual([
        400,
        expect.stringMatching(/never opened/),
      ]);
    }
    expect(visited).not.toHaveBeenCalled();
  },
);

test("clients are told that the model sees", async () => {
  expect((await (await fetch(`${server.url}/props`)).json()).modalities.vision).toBe(true);
  const { stdout } = await moraine(["connect", "opencode", "--url", server.url]);
  expect(JSON.parse(stdout).provider.moraine.models.local.modalities.input).toContain("image");
});

test("run --image uses the projector that pull fetched, and rm takes both away", async () => {
  const hub = await startHub({
    "Q4/Model-Q4.gguf": await readFile(model),
    "mmproj-BF16.gguf": await readFile(mmproj),
    "mmproj-F32.gguf": Buffer.from("unused"),
  });
  vi.stubEnv("HF_ENDPOINT", hub.endpoint);
  onTestFinished(() => (hub.close(), void vi.unstubAllEnvs()));
  const [dir, file] = [await mkdtemp(join(folder, "pulled-")), join(folder, "a.png")];
  await writeFile(file, picture.data);
  const run = (...flags) =>
    moraine([
      "run",
      REPOSITORY,
      "--dir",
      dir,
      "--device=cpu",
      "-t",
      "1",
      "-n",
      "1",
      "-p",
      "a",
      "--json",
      ...flags,
    ]);

  const { usage } = JSON.parse((await run("--image", file, "--image", file)).stdout);
  expect(usage.promptTokens).toBeGreaterThan(2 * 34);
  expect((await run("--image", file, "--no-mmproj")).stderr).toMatch(
    /--image needs the model's projector/,
  );
  expect((await run("--image", `${file}x`)).stderr).toMatch(/cannot read .*a.pngx/);
  expect((await moraine(["list", "--dir", dir])).stdout).toMatch(/Q4[^]*mmproj-BF16 [^\n]*\n$/);
  await moraine(["rm", REPOSITORY, "--dir", dir]);
  expect(await readdir(dir)).toEqual([]);
});
