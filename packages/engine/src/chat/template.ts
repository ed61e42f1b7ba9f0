// Renders a conversation with the model's chat template, and learns the model's habits from it.

import { EngineError } from "../errors.ts";
import { paced } from "../pace.ts";
import type { Tokenizer } from "../text/tokenizer.ts";
import type {
  AssistantMessage,
  Conversation,
  ImagePart,
  Message,
  ReasoningEffort,
} from "./conversation.ts";
import type { Dialect } from "./dialects/dialect.ts";
import { dialectOf } from "./dialects/index.ts";
import { normaliseHistory, takeUnfinished } from "./history.ts";
import { Jinja, TemplateTimeout } from "./jinja.ts";
import * as markup from "./markup.ts";
import { ImageMarks } from "./pictures/marks.ts";
import { TemplateValues, unquoteVerbatim } from "./template-values.ts";

export const EFFORTS = ["minimal", "low", "medium", "high", "xhigh", "max"] as const;

export interface RenderedPrompt {
  /** For `Tokenizer.encodeShielded`. */
  text: string;
  thinking: markup.ThinkingState;
  /** The start of the reply's content, with which the prompt ends. */
  written: string;
  /** In the order of their markers in the text. */
  images: readonly ImagePart[];
}

type Variables = Record<string, unknown>;

const PROBE_TOOL = {
  name: "f",
  description: "?",
  parameters: { type: "object", properties: {}, required: [] },
};

export class ChatTemplate {
  readonly canThink: boolean;
  readonly dialect: Dialect;
  /** The special token that starts every message, if there is one. */
  readonly turnOpener: number | undefined;
  readonly #jinja: Jinja;
  readonly #values: TemplateValues;
  readonly #tokenNames: Variables;
  readonly #printsCalls: boolean;
  readonly #printsTools: boolean;
  /** The effort levels that the template names and accepts. */
  readonly #efforts: readonly string[];

  /** It throws if the source cannot be parsed, or runs too long for a single message. */
  constructor(
    readonly source: string,
    private readonly tokenizer: Tokenizer,
  ) {
    this.#jinja = new Jinja(source);
    const { names, bos = -1, eos = -1 } = tokenizer.vocabulary;
    this.#tokenNames = { bos_token: names[bos] ?? "", eos_token: names[eos] ?? "" };
    this.#values = new TemplateValues(tokenizer);
    this.dialect = dialectOf(source);
    this.canThink = source.includes(markup.THINK_CLOSE) || source.includes(markup.THINK_OPEN);
    this.#efforts = EFFORTS.filter(
      (level) =>
        new RegExp(`["']${level}["']`).test(source) && this.#probe({ reasoning_effort: level }),
    );
    const plain = this.#probe({});
    const historyLength = this.#probe({ add_generation_prompt: false }).length;
    this.turnOpener = tokenizer.firstSpecialToken(plain.slice(historyLength));
    this.#printsCalls = source.includes("tool_calls");
    this.#printsTools = !plain || plain !== this.#probe({ tools: [this.#values.tool(PROBE_TOOL)] });
  }

  /** The template itself runs in one go. All before it leaves the event loop its turns. */
  async render(conversation: Conversation, signal?: AbortSignal): Promise<RenderedPrompt> {
    const { tools = [], templateVariables = {} } = conversation;
    if (tools.length > 0 && !this.#printsTools) {
      const remedy = "send none, or give --chat-template-file a template that has";
      throw new EngineError("unsupported", `the chat template has no place for tools; ${remedy}`);
    }
    const listed = tools.every((t) => t.deferred) ? tools : tools.filter((t) => !t.deferred);
    const history = normaliseHistory(conversation.messages);
    const unfinished = conversation.continueLastMessage ? takeUnfinished(history) : undefined;
    const marks = new ImageMarks();
    const variables = {
      ...this.#values.variables(templateVariables),
      ...this.#thinkingVariables(conversation),
      ...(unfinished?.reasoning !== undefined && { enable_thinking: true }),
      tools:
        listed.length > 0 ? await mapPaced(listed, (t) => this.#values.tool(t), signal) : undefined,
      messages: await mapPaced(history, (message) => this.#message(message, marks), signal),
      add_generation_prompt: true,
    };
    let text: string;
    try {
      text = unquoteVerbatim(this.#jinja.render({ ...variables, ...this.#tokenNames }));
    } catch (error) {
      const message = `the chat template refused the conversation: ${(error as Error).message}`;
      throw new EngineError("invalid-input", message);
    }
    const prompt = {
      ...marks.resolve(text),
      thinking: this.#thinkingAfter(text.trimEnd()),
      written: "",
    };
    return unfinished ? { ...prompt, ...this.#continuing(prompt, unfinished) } : prompt;
  }

  #message(message: Message, marks: ImageMarks): object {
    const { printCalls } = this.dialect;
    return printCalls && !this.#printsCalls && message.role === "assistant"
      ? this.#values.messageWithCallsInContent(message, printCalls)
      : this.#values.message(message, marks.mark);
  }

  /** Adds a message as the model would have written it. A template would trim it and end its turn. */
  #continuing(
    prompt: RenderedPrompt,
    { reasoning, content }: AssistantMessage,
  ): Omit<RenderedPrompt, "images"> {
    let { text, thinking } = prompt;
    if (reasoning !== undefined && thinking !== "none") {
      if (thinking === "optional") text += `${markup.THINK_OPEN}\n`;
      text += this.tokenizer.shield(reasoning);
      thinking = "open";
    }
    if (!content) return { text, thinking, written: "" };
    if (thinking === "open") text += markup.END_OF_THINKING;
    return { text: text + this.tokenizer.shield(content), thinking: "none", written: content };
  }

  #thinkingAfter(prompt: string): markup.ThinkingState {
    if (!this.canThink || prompt.endsWith(markup.THINK_CLOSE)) return "none";
    return prompt.endsWith(markup.THINK_OPEN) ? "open" : "optional";
  }

  #thinkingVariables({ thinking, reasoningEffort, templateVariables }: Conversation): Variables {
    const effort = reasoningEffort ?? (templateVariables?.reasoning_effort as ReasoningEffort);
    if (effort === "none")
      return { enable_thinking: thinking ?? false, reasoning_effort: undefined };
    return {
      enable_thinking:
        thinking ?? templateVariables?.enable_thinking ?? (effort ? true : undefined),
      reasoning_effort: effort ? this.#nearestEffort(effort) : undefined,
    };
  }

  /** Between two levels, the higher one. */
  #nearestEffort(wanted: string): string {
    const levels: readonly string[] = EFFORTS;
    const distance = (level: string) => Math.abs(levels.indexOf(level) - levels.indexOf(wanted));
    return this.#efforts.toReversed().sort((a, b) => distance(a) - distance(b))[0] ?? wanted;
  }

  /** A one-message prompt; empty if the template refuses the variables. */
  #probe(variables: Variables): string {
    const messages = [{ role: "user", content: "?" }];
    const defaults = { ...this.#tokenNames, messages, add_generation_prompt: true };
    try {
      return this.#jinja.render({ ...defaults, ...variables });
    } catch (error) {
      if (error instanceof TemplateTimeout) throw error;
      return "";
    }
  }
}

async function mapPaced<Item>(
  items: readonly Item[],
  convert: (item: Item) => object,
  signal: AbortSignal | undefined,
): Promise<object[]> {
  const converted: object[] = [];
  function* work(): Generator<void, void> {
    for (const item of items) yield void converted.push(convert(item));
  }
  await paced(work(), signal);
  return converted;
}
