// The requests of a soak. Each knows the only text that its reply may hold.

import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { filler } from "./filler.ts";

export interface Probe {
  expected: string;
  /** Reports the reply's text as it arrives. */
  send(signal: AbortSignal, onText: (text: string) => void): Promise<void>;
}

interface Question {
  system: string;
  prompt: string;
  schema: Record<string, unknown>;
  stream: boolean;
}

type Ask = (question: Question, ...rest: Parameters<Probe["send"]>) => Promise<void>;

const COMMON = { model: "any", temperature: 0 };
const LIMIT = 64;
const CONTINUATIONS = 32;

export class SoakRequests {
  readonly #openai: OpenAI;
  readonly #anthropic: Anthropic;
  readonly #continuations: string[] = [];

  constructor(url: string) {
    const settings = { apiKey: "none", maxRetries: 0 };
    this.#openai = new OpenAI({ ...settings, baseURL: `${url}/v1` });
    this.#anthropic = new Anthropic({ ...settings, authToken: null, baseURL: url });
  }

  /** Records, on the idle server, what the model makes of each short prompt. */
  async calibrate(): Promise<void> {
    for (let index = 0; index < CONTINUATIONS; index++) {
      const { choices } = await this.#openai.completions.create(continuation(index));
      this.#continuations.push(choices[0].text);
    }
  }

  /** A free continuation, which shows whether another request's state reached the model. */
  free(random: () => number): Probe {
    const index = Math.floor(random() * CONTINUATIONS);
    return {
      expected: this.#continuations[index],
      send: async (signal, onText) => {
        const body = { ...continuation(index), stream: true as const };
        const chunks = await this.#openai.completions.create(body, { signal });
        for await (const { choices } of chunks) onText(choices[0].text);
      },
    };
  }

  /** A reply that a schema forces to be this request's own number, through any of the APIs. */
  marked(id: number, words: number, random: () => number): Probe {
    const ask = [this.#chat, this.#messages, this.#responses][Math.floor(random() * 3)];
    const question = {
      system: filler(`system ${Math.floor(random() * 4)}`, 12),
      prompt: filler(`prompt ${id}`, words),
      schema: { const: `request ${id}` },
      stream: random() < 0.7,
    };
    return { expected: `"request ${id}"`, send: (...rest) => ask(question, ...rest) };
  }

  readonly #chat: Ask = async ({ system, prompt, schema, stream }, signal, onText) => {
    const { completions } = this.#openai.chat;
    const body = {
      ...COMMON,
      max_tokens: LIMIT,
      reasoning_effort: "none" as const,
      messages: [
        { role: "system" as const, content: system },
        { role: "user" as const, content: prompt },
      ],
      response_format: { type: "json_schema" as const, json_schema: { name: "mark", schema } },
    };
    if (!stream)
      return onText((await completions.create(body, { signal })).choices[0].message.content ?? "");
    for await (const { choices } of await completions.create({ ...body, stream }, { signal })) {
      onText(choices[0].delta.content ?? "");
    }
  };

  readonly #messages: Ask = async ({ system, prompt, schema, stream }, signal, onText) => {
    const { messages } = this.#anthropic;
    const body = {
      ...COMMON,
      max_tokens: LIMIT,
      system,
      messages: [{ role: "user" as const, content: prompt }],
      output_config: { format: { type: "json_schema" as const, schema } },
    };
    if (stream)
      return messages
        .stream(body, { signal })
        .on("text", (text) => onText(text))
        .done();
    for (const block of (await messages.create(body, { signal })).content) {
      if (block.type === "text") onText(block.text);
    }
  };

  readonly #responses: Ask = async ({ system, prompt, schema, stream }, signal, onText) => {
    const { responses } = this.#openai;
    const body = {
      ...COMMON,
      max_output_tokens: LIMIT,
      reasoning: { effort: "none" as const },
      instructions: system,
      input: prompt,
      text: { format: { type: "json_schema" as const, name: "mark", schema } },
    };
    if (!stream) return onText((await responses.create(body, { signal })).output_text);
    for await (const event of await responses.create({ ...body, stream }, { signal })) {
      if (event.type === "response.output_text.delta") onText(event.delta);
    }
  };
}

function continuation(index: number) {
  return { ...COMMON, prompt: filler(`start ${index}`, 2), max_tokens: 16, ignore_eos: true };
}
