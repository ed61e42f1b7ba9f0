// Renders a conversation with the model file's own template, and learns the model's habits from it.

import { Template } from "@huggingface/jinja";
import { EngineError } from "../errors.ts";
import { paced } from "../text/pace.ts";
import type { Tokenizer } from "../text/tokenizer.ts";
import type { Conversation, Message, ReasoningEffort } from "./conversation.ts";
import { normaliseHistory } from "./history.ts";
import * as markup from "./markup.ts";
import { TemplateValues, unquoteVerbatim } from "./template-values.ts";

export const EFFORTS = ["minimal", "low", "medium", "high", "xhigh", "max"] as const;

interface RenderedPrompt {
  /** For `Tokenizer.encodeShielded`. */
  text: string;
  thinking: markup.ThinkingState;
}

type Variables = Record<string, unknown>;

export class ChatTemplate {
  readonly canThink: boolean;
  readonly callForm: markup.CallForm;
  /** The special token that starts every message, if there is one. */
  readonly turnOpener: number | undefined;
  readonly #template: Template;
  readonly #values: TemplateValues;
  readonly #tokenNames: Variables;
  readonly #printsCalls: boolean;
  /** The effort levels that the template names and accepts. */
  readonly #efforts: readonly string[];

  constructor(source: string, tokenizer: Tokenizer) {
    try {
      this.#template = new Template(source);
    } catch (error) {
      const message = `the model's chat template cannot be read: ${(error as Error).message}`;
      throw new EngineError("unsupported", message);
    }
    const { names, bos = -1, eos = -1 } = tokenizer.vocabulary;
    this.#tokenNames = { bos_token: names[bos] ?? "", eos_token: names[eos] ?? "" };
    this.#values = new TemplateValues(tokenizer);
    this.#printsCalls = source.includes("tool_calls");
    this.canThink = source.includes(markup.THINK_CLOSE) || source.includes(markup.THINK_OPEN);
    this.callForm = source.includes(markup.CALL_LIST_OPEN)
      ? "list"
      : source.includes(markup.FUNCTION_OPEN)
        ? "xml"
        : "json";
    this.#efforts = EFFORTS.filter(
      (level) =>
        new RegExp(`["']${level}["']`).test(source) && this.#probe({ reasoning_effort: level }),
    );
    const historyLength = this.#probe({ add_generation_prompt: false }).length;
    this.turnOpener = tokenizer.firstSpecialToken(this.#probe({}).slice(historyLength));
  }

  /** The template itself runs in one go. All before it leaves the event loop its turns. */
  async render(conversation: Conversation, signal?: AbortSignal): Promise<RenderedPrompt> {
    const { tools = [], templateVariables = {} } = conversation;
    const listed = tools.every((t) => t.deferred) ? tools : tools.filter((t) => !t.deferred);
    const history = normaliseHistory(conversation.messages);
    const variables = {
      ...this.#values.variables(templateVariables),
      ...this.#thinkingVariables(conversation),
      tools:
        listed.length > 0 ? await mapPaced(listed, (t) => this.#values.tool(t), signal) : undefined,
      messages: await mapPaced(history, (message) => this.#message(message), signal),
      add_generation_prompt: true,
    };
    let text: string;
    try {
      text = unquoteVerbatim(this.#template.render({ ...variables, ...this.#tokenNames }));
    } catch (error) {
      const message = `the chat template refused the conversation: ${(error as Error).message}`;
      throw new EngineError("invalid-input", message);
    }
    return { text, thinking: this.#thinkingAfter(text.trimEnd()) };
  }

  #message(message: Message): object {
    return this.callForm === "list" && !this.#printsCalls
      ? this.#values.messageWithCallList(message, markup.CALL_LIST_OPEN)
      : this.#values.message(message);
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
      return this.#template.render({ ...defaults, ...variables });
    } catch {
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
