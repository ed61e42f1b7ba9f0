// OpenAI's Completions: a text or tokens, continued without the chat template.

import type { Reply, ReplyPart } from "@moraine/engine";
import { z } from "zod";
import { newId, unixSeconds, type Protocol } from "./contract.ts";
import { generationOptions } from "./fields.ts";
import { array, check, unsupported } from "./schema.ts";
import { choiceFields, ChoiceWriter } from "./openai.ts";

const prompt = z.union([z.string(), array(z.int().min(0))]);

const schema = choiceFields.extend({
  prompt: z.union([prompt, z.tuple([prompt]).transform(([only]) => only)], {
    error: "expected one prompt: a string or an array of token ids",
  }),
  echo: unsupported("not supported"),
  suffix: unsupported("not supported; write the model's fill-in tokens in the prompt"),
  best_of: unsupported("only one choice is generated", (count) => count === 1),
});

export const completions: Protocol = (json, model) => {
  const body = check(schema, json);
  const { prompt, stop, max_tokens: maxTokens } = body;
  const envelope = { id: newId("cmpl-"), object: "text_completion", created: unixSeconds(), model };
  return {
    stream: body.stream ?? false,
    writer: new CompletionWriter(envelope, body.stream_options?.include_usage),
    start: (engine, hooks) =>
      engine.complete({ ...generationOptions(body), prompt, stop, maxTokens, ...hooks }),
  };
};

class CompletionWriter extends ChoiceWriter {
  protected readonly nothing = { text: "" };

  open(): string {
    return this.chunk(this.nothing);
  }

  part(part: ReplyPart): string {
    return part.type === "content" ? this.chunk({ text: part.text }) : "";
  }

  protected wholeChoice(reply: Reply): object {
    return { text: reply.content };
  }
}
