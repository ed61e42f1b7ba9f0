// `moraine connect`: a coding agent's settings for a running server, with its real context size.

import { isIPv6 } from "node:net";
import { EngineError } from "@moraine/engine";
import { Argument, Command, Option } from "commander";
import { stringify } from "smol-toml";
import { z } from "zod";
import { checkOptions, DEFAULTS } from "../../options.ts";
import { integer } from "../flags.ts";
import type { Terminal } from "../terminal.ts";

interface ConnectFlags {
  host: string;
  port: number;
  url?: string;
  apiKey?: string;
}

interface Served {
  url: string;
  model: string;
  context: number;
  seesPictures: boolean;
  hasKey: boolean;
}

/** The settings name this variable, so that the key itself is never printed or saved. */
const KEY_VARIABLE = "MORAINE_API_KEY";
const PATIENCE_MILLISECONDS = 10_000;

/** PowerShell, or a POSIX shell. */
const SHELL =
  process.platform === "win32"
    ? {
        set: "$env:",
        variable: (name: string) => `$env:${name}`,
        evaluate: "moraine connect claude | iex",
      }
    : {
        set: "export ",
        variable: (name: string) => `"$${name}"`,
        evaluate: 'eval "$(moraine connect claude)"',
      };

const CLIENTS = {
  opencode: {
    where: "Put this in opencode.json, in the project or in ~/.config/opencode/.",
    settings({ url, model, context, seesPictures, hasKey }: Served): string {
      // opencode keeps the output's room free, and compacts when the rest is full.
      const limit = { context, output: Math.min(32_000, Math.floor(context / 4)) };
      const modalities = seesPictures ? { input: ["text", "image"], output: ["text"] } : undefined;
      const moraine = {
        npm: "@ai-sdk/openai-compatible",
        options: { baseURL: `${url}/v1`, ...(hasKey && { apiKey: `{env:${KEY_VARIABLE}}` }) },
        models: { local: { name: model, reasoning: true, limit, modalities } },
      };
      return JSON.stringify({ model: "moraine/local", provider: { moraine } }, undefined, 2);
    },
  },
  claude: {
    where: `Run these lines, or ${SHELL.evaluate}, and then claude.`,
    settings: ({ url, context, hasKey }: Served): string =>
      Object.entries({
        ANTHROPIC_BASE_URL: `'${url.replaceAll("'", "%27")}'`,
        ANTHROPIC_AUTH_TOKEN: hasKey ? SHELL.variable(KEY_VARIABLE) : "'none'",
        ANTHROPIC_MODEL: "'moraine'",
        CLAUDE_CODE_MAX_CONTEXT_TOKENS: context,
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: 1,
      })
        .map(([name, value]) => `${SHELL.set}${name}=${value}`)
        .join("\n"),
  },
  codex: {
    where: "Put this at the top of ~/.codex/config.toml.",
    settings({ url, context, hasKey }: Served): string {
      const provider = { name: "Moraine", base_url: `${url}/v1`, wire_api: "responses" };
      return stringify({
        model: "moraine",
        model_provider: "moraine",
        model_context_window: context,
        model_providers: { moraine: { ...provider, ...(hasKey && { env_key: KEY_VARIABLE }) } },
      }).trimEnd();
    },
  },
};

const Models = z.object({
  data: z
    .array(
      z.object({
        id: z.string(),
        context_length: z.int().positive(),
        input_modalities: z.array(z.string()).default([]),
      }),
    )
    .min(1),
});
const Refusal = z.object({ error: z.object({ message: z.string() }) });

export function connectCommand(terminal: Terminal): Command {
  return new Command("connect")
    .description("print a coding agent's settings for a running server")
    .addArgument(new Argument("<client>", "the agent").choices(Object.keys(CLIENTS)))
    .option("--host <address>", "the server's", DEFAULTS.host)
    .option("--port <n>", "the server's", integer(0, 65_535), DEFAULTS.port)
    .option("--url <url>", "its whole address instead, as behind a proxy")
    .addOption(new Option("--api-key <key>", "the server's").env(KEY_VARIABLE))
    .action(async (name: keyof typeof CLIENTS, flags: ConnectFlags) => {
      checkOptions(flags);
      const served = await askServer(addressOf(flags), flags.apiKey);
      const keyNote = served.hasKey ? ` Set ${KEY_VARIABLE} to the server's key.` : "";
      terminal.aside(`${CLIENTS[name].where}${keyNote}\n`);
      terminal.print(CLIENTS[name].settings(served));
    });
}

function addressOf({ host, port, url }: ConnectFlags): string {
  // A server that listens everywhere is reached on loopback.
  const reachable = host === "0.0.0.0" ? "127.0.0.1" : host === "::" ? "::1" : host;
  const address = url ?? `http://${isIPv6(reachable) ? `[${reachable}]` : reachable}:${port}`;
  if (!/^https?:\/\//.test(address) || !URL.canParse(address)) {
    throw new EngineError("invalid-option", `--url must be of the form http://HOST:PORT`);
  }
  const { origin, pathname } = new URL(address);
  return origin + pathname.replace(/(\/v1)?\/*$/, "");
}

async function askServer(url: string, apiKey: string | undefined): Promise<Served> {
  const fail = (problem: string): never => {
    throw new EngineError("invalid-input", `${url} ${problem}`);
  };
  const response = await fetch(`${url}/v1/models`, {
    headers: apiKey ? { authorization: `Bearer ${apiKey}` } : {},
    signal: AbortSignal.timeout(PATIENCE_MILLISECONDS),
  }).catch(() => fail('does not answer; start "moraine serve", or give its --port or --url'));
  const body: unknown = await response.json().catch(() => undefined);
  if (response.status === 401) fail(`needs its key, in --api-key or ${KEY_VARIABLE}`);
  const refusal = Refusal.safeParse(body).data;
  if (refusal) fail(`answers: ${JSON.stringify(refusal.error.message)}`);
  const [model] = Models.safeParse(body).data?.data ?? fail("is not a Moraine server");
  const seesPictures = model.input_modalities.includes("image");
  return {
    url,
    model: model.id,
    context: model.context_length,
    seesPictures,
    hasKey: Boolean(apiKey),
  };
}
