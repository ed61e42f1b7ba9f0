// OpenAI's Completions: texts or tokens, continued without the chat template.

import type { Reply, ReplyPart } from "@moraine/engine";
import { z } from "zod";
import { invalidField } from "../http/api-error.ts";
import { newId, unixSeconds, type Protocol } from "./contract.ts";
import { generationOptions } from "./fields.ts";
import { logprobColumns, topLogprobs } from "./logprobs.ts";
import { choiceFields, ChoiceWriter, MOST_CHOICES } from "./openai.ts";
import { array, check, maybe, nonEmpty, unsupported } from "./schema.ts";

const prompt = z.union([z.string(), array(z.int().min(0))]);

const schema = choiceFields.extend({
  prompt: z.union([prompt.transform((only) => [only]), nonEmpty(prompt)], {
    error: "expected a string or an array of token ids, or a list of those",
  }),
  suffix: maybe(z.string()),
  logprobs: z.preprocess((count) => (count === false ? null : count), topLogprobs),
  echo: unsupported("not supported"),
  best_of: unsupported("not supported; use n", (count) => count === 1),
});

export const completions: Protocol = (json, model) => {
  const body = check(schema, json);
  if (body.prompt.length * body.n > MOST_CHOICES) {
    throw invalidField("prompt", `at most ${MOST_CHOICES} choices are generated in all`);
  }
  const request = {
    ...generationOptions(body, body.response_format),
    suffix: body.suffix || undefined,
    stop: body.stop,
    maxTokens: body.max_tokens,
    logprobs: body.logprobs,
  };
  const envelope = { id: newId("cmpl-"), object: "text_completion", created: unixSeconds(), model };
  return {
    stream: body.stream ?? false,
    writer: new CompletionWriter(envelope, body),
    async start(engine, hooks) {
      const generations = [];
      for (const prompt of body.prompt) {
        generations.push(await engine.complete({ ...request, prompt, ...hooks }));
      }
      return generations.flatMap((generation) => generation.choices(body.n));
    },
  };
};

class CompletionWriter extends ChoiceWriter {
  protected readonly opening = { text: "" };
  protected readonly nothing = { text: "" };
  /** Of each choice, the length of the tokens whose logprobs were sent. */
  readonly #offsets: number[] = [];

  part(part: ReplyPart, choice: number): string {
    if (part.type === "content") return this.chunk(choice, { text: part.text });
    if (part.type !== "logprobs" || !part.logprobs.isAnswer) return "";
    const logprobs = logprobColumns([part.logprobs], this.#offsets[choice] ?? 0);
    this.#offsets[choice] = logprobs.text_offset[0] + logprobs.tokens[0].length;
    return this.chunk(choice, { text: "", logprobs });
  }

  protected wholeChoice({ content, logprobs }: Reply): object {
    return { text: content, logprobs: logprobs ? logprobColumns(logprobs, 0) : null };
  }
}
