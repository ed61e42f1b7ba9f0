// Turns messages and tools into the values that a template reads. Callers' text is shielded, and
// JSON is prepared so that `tojson` prints it as Python would.

import { isRecord, jsonTokens, stringifyJson, tryParseJson } from "../text/json.ts";
import { shield } from "../text/shield.ts";
import type { Tokenizer } from "../text/tokenizer.ts";
import type {
  AssistantMessage,
  Content,
  ImagePart,
  Message,
  Tool,
  ToolCall,
} from "./conversation.ts";
import type { Dialect } from "./dialects/dialect.ts";

/** A value that JavaScript would misprint travels as a marked string, and loses its quotes later. */
const verbatim = (text: string): string => `\uFDD2${text}\uFDD2`;

export function unquoteVerbatim(rendered: string): string {
  return rendered.replace(/(["']?)\uFDD2([^\uFDD2]*)\uFDD2\1/g, "$2");
}

export class TemplateValues {
  constructor(private readonly tokenizer: Tokenizer) {}

  /** A null counts as not set. */
  variables(given: Readonly<Record<string, unknown>>): object {
    const prepared = Object.entries(this.#json(stringifyJson(given)));
    return Object.fromEntries(prepared.filter(([, value]) => value !== null));
  }

  tool({ name, description, parameters }: Tool): object {
    return {
      type: "function",
      function: {
        name: this.tokenizer.shield(name),
        ...(description !== undefined && { description: this.tokenizer.shield(description) }),
        ...(parameters && { parameters: this.#json(stringifyJson(parameters)) }),
      },
    };
  }

  /** `mark` gives the text that keeps an image's place. */
  message(message: Message, mark: (image: ImagePart) => string = () => ""): object {
    const common = { role: message.role, content: this.#content(message.content, mark) };
    if (message.role === "tool" && message.toolCallId !== undefined)
      return { ...common, tool_call_id: this.tokenizer.shield(message.toolCallId) };
    if (message.role !== "assistant") return common;
    const { reasoning, toolCalls } = message;
    return {
      ...common,
      ...(reasoning && { reasoning_content: this.tokenizer.shield(reasoning) }),
      ...(toolCalls?.length && { tool_calls: toolCalls.map((call) => this.#call(call)) }),
    };
  }

  /** For a template that prints no calls: they follow the content, as the model wrote them. */
  messageWithCallsInContent(
    message: AssistantMessage,
    print: NonNullable<Dialect["printCalls"]>,
  ): object {
    if (!message.toolCalls?.length) return this.message(message);
    const [marker, calls] = print(message.toolCalls);
    const content = [message.content, calls]
      .map((part) => this.tokenizer.shield(part))
      .join(marker);
    return { role: "assistant", content };
  }

  #content(content: Content, mark: (image: ImagePart) => string): string {
    if (typeof content === "string") return this.tokenizer.shield(content);
    const pieces = content.map((part, i) => {
      if (part.type === "image") return mark(part);
      return (content[i - 1]?.type === "text" ? "\n" : "") + this.tokenizer.shield(part.text);
    });
    return pieces.join("");
  }

  /** Parses a valid JSON object, keeping its key order and the spelling of its numbers. */
  #json(text: string): object {
    let prepared = "";
    let copied = 0;
    for (const [start, end] of jsonTokens(text)) {
      const token = text.slice(start, end);
      prepared += text.slice(copied, start) + this.#prepare(token);
      copied = end;
    }
    return JSON.parse(prepared) as object;
  }

  #prepare(token: string): string {
    if (token.startsWith('"')) {
      const text = JSON.parse(token) as string;
      // As a key, an integer would move to the front of its object.
      return JSON.stringify(/^\d+$/.test(text) ? shield(text) : this.tokenizer.shield(text));
    }
    const misprints = /^[-\d]/.test(token) && String(Number(token)) !== token;
    return misprints ? `"${verbatim(token)}"` : token;
  }

  #call({ id, name, arguments: text }: ToolCall): object {
    // A model may have written broken arguments. Refusing them would end the conversation for good.
    const fallback = text.trim() ? { arguments: text } : {};
    const object = isRecord(tryParseJson(text)) ? text : JSON.stringify(fallback);
    return {
      id: this.tokenizer.shield(id),
      type: "function",
      function: { name: this.tokenizer.shield(name), arguments: this.#json(object) },
    };
  }
}
