// A listening loopback server with the official clients pointed at it, for the length of a test.

import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { onTestFinished } from "vitest";
import { scriptedEngine } from "../../../engine/test/support/scripted-engine.ts";
import { serve, type ServeOptions } from "../../src/index.ts";

export function clientsOf(url: string, apiKey = "none") {
  return {
    openai: new OpenAI({ baseURL: `${url}/v1`, apiKey, maxRetries: 0 }),
    anthropic: new Anthropic({
      baseURL: url,
      apiKey,
      authToken: null,
      maxRetries: 0,
      timeout: 6e5,
    }),
    post: (path: string, body: unknown, init?: RequestInit) =>
      fetch(url + path, {
        method: "POST",
        body: typeof body === "string" ? body : JSON.stringify(body),
        ...init,
      }),
    metric: async (name: string) => {
      const text = await (await fetch(`${url}/metrics`)).text();
      const line = text.split("\n").find((entry) => entry.startsWith(`moraine_${name} `));
      return Number(line?.split(" ").at(-1));
    },
  };
}

type Scripted = Parameters<typeof scriptedEngine>;

export async function scriptedServer(
  script: Scripted[0],
  options: Scripted[1] & ServeOptions = {},
) {
  const { context, tokenDelay, readDelay, ...serveOptions } = options;
  const { engine, runtime } = await scriptedEngine(script, { context, tokenDelay, readDelay });
  const logs: string[] = [];
  const server = await serve(engine, { port: 0, log: (line) => logs.push(line), ...serveOptions });
  onTestFinished(async () => {
    await server.close(AbortSignal.abort());
    await engine.dispose();
  });
  const { url } = server;
  return { server, url, engine, runtime, logs, ...clientsOf(url, options.apiKey) };
}

/** The data of every event of a stream. An event's name, if it has one, must be its type. */
export async function eventsOf(response: Response): Promise<any[]> {
  const events = (await response.text()).split("\n\n").filter(Boolean);
  return events.map((event) => {
    const [, name, text] = /^(?:event: (.*)\n)?data: (.*)$/.exec(event)!;
    const data = text === "[DONE]" ? text : JSON.parse(text);
    if (name !== data.type) throw new Error(`event ${name} has the type ${data.type}`);
    return data;
  });
}

/** The events' types, with each run of one type counted once. */
export function outline(events: { type: string }[]): string[] {
  return events.map(({ type }) => type).filter((type, at, all) => type !== all[at - 1]);
}

export const thought = (reasoning: string, answer: string) => `${reasoning}\n</think>\n\n${answer}`;

/** A call as the model writes it. */
export function callText(name: string, parameters: Record<string, string> = {}): string {
  const lines = Object.entries(parameters).map(
    ([k, v]) => `<parameter=${k}>\n${v}\n</parameter>\n`,
  );
  return `<tool_call>\n<function=${name}>\n${lines.join("")}</function>\n</tool_call>`;
}

/** The smallest body of each route. */
export const ROUTES = [
  {
    path: "/v1/chat/completions",
    ask: (content: string) => ({ messages: [{ role: "user", content }] }),
  },
  { path: "/v1/completions", ask: (prompt: string) => ({ prompt }) },
  {
    path: "/v1/messages",
    ask: (content: string) => ({
      messages: [{ role: "user", content }],
      thinking: { type: "adaptive" },
    }),
  },
  { path: "/v1/responses", ask: (input: string) => ({ input }) },
];
