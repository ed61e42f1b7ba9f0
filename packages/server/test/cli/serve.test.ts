import { execFileSync } from "node:child_process";
import { parse } from "smol-toml";
import { describe, expect, test } from "vitest";
import { clientsOf } from "../support/server.ts";
import { moraine, served } from "./host.ts";

const SMALL = ["--device", "cpu", "--threads", "1", "--context", "256"];

test("serve has its flags as defaults, and gives the same tokens after --idle-seconds", async () => {
  const defaults = ["--seed", "7", "--temp", "3", "-n", "12", "--alias", "mine"];
  const { url, logged } = await served([...SMALL, ...defaults, "--idle-seconds", "0.05"]);
  const { openai } = clientsOf(url);
  const ask = async (fields = {}) => {
    const request = { model: "any", prompt: "The", ignore_eos: true, ...fields };
    const { choices, usage } = await openai.completions.create(request);
    return { text: choices[0].text, tokens: usage.completion_tokens };
  };
  const first = await ask();
  expect(first.tokens).toBe(12);

  await logged(/generated at[^]*Unloaded the model/);
  expect((await openai.models.list()).data[0].id).toBe("mine");
  for (const path of ["health", "metrics"])
    expect((await fetch(`${url}/${path}`)).status).toBe(200);
  expect(await (await fetch(`${url}/status`)).json()).toMatchObject({ state: "unloaded" });

  expect(await ask()).toEqual(first);
  expect((await ask({ seed: 8 })).text).not.toBe(first.text);
  expect((await ask({ max_tokens: 20 })).tokens).toBe(20);
});

describe("connect", () => {
  test("prints each client's settings with the server's context, and never its key", async () => {
    const { url } = await served([...SMALL, "--api-key", "secret"]);
    const settings = async (client) => {
      const { code, stdout, stderr } = await moraine([
        "connect",
        client,
        "--url",
        `${url}/v1/`,
        "--api-key",
        "secret",
      ]);
      expect(code, stderr).toBe(0);
      expect(stdout + stderr).not.toContain("secret");
      return stdout;
    };
    expect(JSON.parse(await settings("opencode")).provider.moraine).toMatchObject({
      options: { baseURL: `${url}/v1`, apiKey: "{env:MORAINE_API_KEY}" },
      models: { local: { limit: { context: 256, output: 64 } } },
    });
    expect(parse(await settings("codex"))).toMatchObject({
      model_context_window: 256,
      model_providers: { moraine: { base_url: `${url}/v1`, env_key: "MORAINE_API_KEY" } },
    });
    const show = "echo $ANTHROPIC_BASE_URL $ANTHROPIC_AUTH_TOKEN $CLAUDE_CODE_MAX_CONTEXT_TOKENS";
    const env = { MORAINE_API_KEY: "secret" };
    const shown = execFileSync("/bin/sh", ["-c", (await settings("claude")) + show], { env });
    expect(shown.toString()).toBe(`${url} secret 256\n`);
  });

  test("says when the server wants a key, or is not running", async () => {
    const { url, stop } = await served([...SMALL, "--api-key", "secret"]);
    const connect = () => moraine(["connect", "codex", "--port", new URL(url).port]);
    expect(await connect()).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("needs its key"),
    });
    await stop();
    expect((await connect()).stderr).toContain('does not answer; start "moraine serve"');
  });
});
