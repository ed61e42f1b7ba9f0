// Turns a request into a job: the prompt's tokens, a sampler, and how to read the output. All that
// can be wrong with a request is found here, before the model is touched.

import { EngineError } from "../errors.ts";
import { resolveSampling } from "../sampling/options.ts";
import { type TokenMask, TokenSampler } from "../sampling/sampler.ts";
import type { Runtime, Sampler } from "../sequence/contract.ts";
import type { Tokenizer } from "../text/tokenizer.ts";
import type { Metadata, Spelling } from "../text/vocabulary.ts";
import * as checks from "./check-request.ts";
import { ContextExceededError } from "./context-error.ts";
import type { Conversation, Tool } from "./conversation.ts";
import { GrammarMask } from "./grammar/grammar-mask.ts";
import { type ForcedReply, replyGrammar } from "./grammar/reply-grammar.ts";
import * as markup from "./markup.ts";
import type { ReplyShape } from "./parser/reply-parser.ts";
import type { WriterOptions } from "./parser/reply-writer.ts";
import type { ChatRequest, CompletionRequest, GenerationOptions } from "./request.ts";
import { ChatTemplate } from "./template.ts";

export interface Job extends ReplyShape, WriterOptions {
  prompt: readonly number[];
  /** The positions at which the prompt's messages start; the last is the reply's. */
  boundaries: readonly number[];
  maxTokens: number;
  endTokens: ReadonlySet<number>;
  sampler: Sampler;
  spelling: Spelling;
}

/** The control tokens that the parser must see. */
const MARKUP = new Set<string>(Object.values(markup));

export class Prompter {
  readonly #spelling: Spelling;
  #template: ChatTemplate | undefined;

  constructor(
    readonly tokenizer: Tokenizer,
    private readonly metadata: Metadata,
    private readonly limits: Pick<Runtime, "contextLength" | "vocabularySize">,
  ) {
    this.#spelling = tokenizer.vocabulary.spelling(MARKUP);
  }

  async chat(request: ChatRequest): Promise<Job> {
    checks.check(checks.chatRequest, request);
    const { toolChoice = "auto", parallelToolCalls, jsonSchema } = request;
    const tools = chooseTools(request);
    const { canThink, callForm, turnOpener } = this.template;
    const { text, thinking } = await this.template.render(request, request.signal);
    const prompt = await this.tokenizer.encodeShielded(text, request.signal);

    const mustCall = toolChoice !== "auto" && toolChoice !== "none";
    const mostCalls = typeof toolChoice === "object" || parallelToolCalls === false ? 1 : Infinity;
    let mask: TokenMask | undefined;
    if (mustCall || jsonSchema) {
      const schema = mustCall ? undefined : jsonSchema;
      mask = this.#force({ thinking, jsonSchema: schema, tools, callForm, mostCalls });
    } else if (toolChoice === "none") {
      mask = this.#forbid([markup.CALL_OPEN, markup.CALL_LIST_OPEN]);
    }

    const job = this.#job(request, prompt, mask, canThink && thinking === "none");
    const boundaries = [];
    for (let i = 1; i < prompt.length; i++) if (prompt[i - 1] === turnOpener) boundaries.push(i);
    return { ...job, boundaries, thinking, tools, parallelToolCalls };
  }

  async complete(request: CompletionRequest): Promise<Job> {
    checks.check(checks.completionRequest, request);
    const { prompt, jsonSchema, signal } = request;
    const tokens =
      typeof prompt === "string" ? await this.tokenizer.encode(prompt, signal) : [...prompt];
    const mask =
      jsonSchema &&
      this.#force({ thinking: "none", jsonSchema, tools: [], callForm: "json", mostCalls: 0 });
    return this.#job(request, tokens, mask, false);
  }

  async countTokens(conversation: Conversation): Promise<number> {
    checks.check(checks.conversation, conversation);
    const { text } = await this.template.render(conversation);
    return (await this.tokenizer.encodeShielded(text)).length;
  }

  // Read at first use, so that a model with a missing or unreadable template can still complete.
  private get template(): ChatTemplate {
    const source = this.metadata.get("tokenizer.chat_template");
    if (typeof source === "string")
      return (this.#template ??= new ChatTemplate(source, this.tokenizer));
    const message = "the model has no chat template; it can only continue raw text (--raw)";
    throw new EngineError("unsupported", message);
  }

  #job(
    options: GenerationOptions,
    prompt: readonly number[],
    mask: TokenMask | undefined,
    thinkingOff: boolean,
  ): Job {
    const { contextLength, vocabularySize } = this.limits;
    if (prompt.length === 0) throw new EngineError("invalid-input", "the prompt is empty");
    if (prompt.length >= contextLength)
      throw new ContextExceededError(prompt.length, contextLength);
    checks.checkTokens(prompt, vocabularySize);
    const settings = resolveSampling(options, this.metadata, thinkingOff);
    const goesOn = options.ignoreEos && !(mask instanceof GrammarMask);
    return {
      prompt,
      boundaries: [],
      maxTokens: Math.min(options.maxTokens ?? Infinity, contextLength - prompt.length),
      endTokens: goesOn ? new Set() : this.tokenizer.vocabulary.endOfTurn,
      sampler: new TokenSampler(settings, vocabularySize, mask),
      spelling: this.#spelling,
      thinking: "none",
      tools: [],
      stop: options.stop?.filter(Boolean),
    };
  }

  #force(reply: ForcedReply): TokenMask {
    return new GrammarMask(
      replyGrammar(reply),
      this.#spelling,
      this.tokenizer.vocabulary.endOfTurn,
    );
  }

  #forbid(names: readonly string[]): TokenMask {
    const tokens = names.map((name) => this.tokenizer.vocabulary.special.get(name));
    return { allows: (token) => !tokens.includes(token), accept: () => {} };
  }
}

/** The tools that the reply may call. The prompt lists them all, so that it stays cached. */
function chooseTools({ tools = [], toolChoice = "auto" }: ChatRequest): readonly Tool[] {
  if (toolChoice === "none") return [];
  if (toolChoice === "auto") return tools;
  const chosen =
    toolChoice === "required" ? tools : tools.filter((t) => t.name === toolChoice.name);
  if (chosen.length > 0) return chosen;
  const problem =
    toolChoice === "required" ? "there are no tools" : `no tool is named "${toolChoice.name}"`;
  throw new EngineError("invalid-input", `the tool choice asks for a call, but ${problem}`);
}
