// Turns a request into jobs: the prompt's tokens, and how to sample and read the output. All that
// can be wrong with a request is found here, before the model is touched.

import { EngineError } from "../errors.ts";
import { PICTURE_MARKERS } from "../model/picture.ts";
import { resolveSampling } from "../sampling/options.ts";
import type { Runtime } from "../runtime/contract.ts";
import { unshield } from "../text/shield.ts";
import type { Tokenizer } from "../text/tokenizer.ts";
import * as checks from "./check-request.ts";
import { ContextExceededError } from "./context-error.ts";
import type { Conversation, Tool } from "./conversation.ts";
import { Decoding, type DecodingPlan } from "./decoding.ts";
import type { Dialect } from "./dialects/dialect.ts";
import { dialectOf } from "./dialects/index.ts";
import { prepareFormat, Toolset } from "./guide/constraints.ts";
import { fileEndTokens, infillPrompt } from "./infill.ts";
import type { Job, JobMaker } from "./job.ts";
import type { Language } from "./language.ts";
import * as markup from "./markup.ts";
import { hasImage, HOW_TO_SEE, withPlaceholders } from "./pictures/placeholders.ts";
import { growthBy, PictureReader, withPictures } from "./pictures/reader.ts";
import type {
  ChatRequest,
  CompletionRequest,
  GenerationOptions,
  TokenizeOptions,
} from "./request.ts";
import type { ChatTemplate, RenderedPrompt } from "./template.ts";

/** What a chat adds to a completion. */
type ChatPlan = Partial<DecodingPlan> & { thinkingOff?: boolean; banned?: readonly number[] };

/** A prompt that is too long is counted up to this many tokens, or twice the context if that is more. */
const MOST_COUNTED = 131_072;

export class Prompter {
  readonly tokenizer: Tokenizer;
  readonly template: ChatTemplate | undefined;
  readonly #dialect: Dialect;
  readonly #reader: PictureReader | undefined;
  #hasOmittedPictures = false;

  constructor(
    private readonly language: Language,
    private readonly limits: Pick<Runtime, "contextLength" | "vocabularySize" | "sight">,
    private readonly log?: (message: string) => void,
  ) {
    this.#reader = limits.sight && new PictureReader(limits.sight);
    this.tokenizer = language.tokenizer;
    this.template = language.template;
    this.#dialect = this.template?.dialect ?? dialectOf("");
  }

  async chat(request: ChatRequest): Promise<JobMaker> {
    checks.check(checks.chatRequest, request);
    const { tokenizer } = this;
    const { toolChoice = "auto", signal } = request;
    const mustCall = toolChoice !== "auto" && toolChoice !== "none";
    if (mustCall && request.grammar !== undefined)
      throw new EngineError("invalid-input", "a grammar cannot bind a reply that must be a call");
    const tools = new Toolset(chooseTools(request), this.#dialect.form);
    const { text, images, thinking, written } = await this.#render(request, signal);
    const measured = (await this.#reader?.measure(images, signal)) ?? [];
    const tokens = await this.#withinContext(
      (limit) => tokenizer.encodeShielded(text, { signal, limit }),
      growthBy(measured),
    );
    await this.#reader?.check(measured, signal);
    const [pad] = tokenizer.vocabulary.named([PICTURE_MARKERS[1]]);
    const { prompt, pictures } = withPictures(tokens, pad, measured);
    await tools.prepare(signal);

    const { canThink, turnOpener } = this.template!;
    const boundaries = [];
    for (let i = 1; i < prompt.length; i++) if (prompt[i - 1] === turnOpener) boundaries.push(i);
    return this.#jobs(
      request,
      { prompt, boundaries, pictures },
      {
        thinking,
        written,
        tools,
        mustCall,
        format: mustCall ? undefined : await prepareFormat(request, written, signal),
        parallelToolCalls: typeof toolChoice === "object" ? false : request.parallelToolCalls,
        thinkingBudget: request.thinkingBudget,
        closer: await tokenizer.encodePiece(markup.END_OF_THINKING),
        thinkingOff: canThink && thinking === "none",
        banned: toolChoice === "none" ? tokenizer.vocabulary.named(this.#dialect.openers) : [],
      },
    );
  }

  async complete(request: CompletionRequest): Promise<JobMaker> {
    checks.check(checks.completionRequest, request);
    const { prompt, suffix, files, signal } = request;
    const tokens = await this.#withinContext(async (limit) => {
      if (suffix !== undefined || files) return await infillPrompt(this.tokenizer, request, limit);
      return typeof prompt === "string"
        ? await this.tokenizer.encode(prompt, { signal, limit })
        : [...prompt];
    });
    return this.#jobs(
      request,
      { prompt: tokens, boundaries: [], pictures: [] },
      { format: await prepareFormat(request, "", signal) },
    );
  }

  async countTokens(conversation: Conversation, signal?: AbortSignal): Promise<number> {
    checks.check(checks.conversation, conversation);
    const { text, images } = await this.#render(conversation, signal);
    const pictures = (await this.#reader?.measure(images, signal)) ?? [];
    return (await this.tokenizer.encodeShielded(text, { signal })).length + growthBy(pictures);
  }

  async render(conversation: Conversation, signal?: AbortSignal): Promise<string> {
    checks.check(checks.conversation, conversation);
    return unshield((await this.#render(conversation, signal)).text);
  }

  async tokenize(text: string, options: TokenizeOptions): Promise<number[]> {
    const { special = true, start = true, signal } = options;
    const { tokenizer } = this;
    const tokens = await (special
      ? tokenizer.encodePiece(text, { signal })
      : tokenizer.encodePlain(text, { signal }));
    return start ? tokenizer.withStart(tokens) : tokens;
  }

  #render(conversation: Conversation, signal?: AbortSignal): Promise<RenderedPrompt> {
    if (this.template) return this.template.render(this.#visible(conversation), signal);
    const message = "the model has no chat template; it can only continue raw text (--raw)";
    throw new EngineError("unsupported", message);
  }

  #visible(conversation: Conversation): Conversation {
    if (this.#reader || !conversation.messages.some(hasImage)) return conversation;
    if (!this.#hasOmittedPictures) this.log?.(HOW_TO_SEE);
    this.#hasOmittedPictures = true;
    return { ...conversation, messages: conversation.messages.map(withPlaceholders) };
  }

  /** `encode` may stop once it is past `limit` tokens. `growth` more are to come. */
  async #withinContext(
    encode: (limit: number) => Promise<number[]>,
    growth = 0,
  ): Promise<number[]> {
    const { contextLength, vocabularySize } = this.limits;
    const limit = Math.max(2 * contextLength, MOST_COUNTED);
    const prompt = await encode(limit);
    if (prompt.length === 0) throw new EngineError("invalid-input", "the prompt is empty");
    if (prompt.length + growth >= contextLength)
      throw new ContextExceededError(prompt.length + growth, contextLength, prompt.length > limit);
    checks.checkTokens(prompt, vocabularySize);
    return prompt;
  }

  #jobs(
    options: GenerationOptions,
    reading: Pick<Job, "prompt" | "boundaries" | "pictures">,
    { thinkingOff = false, banned = [], ...chat }: ChatPlan,
  ): JobMaker {
    const { prompt } = reading;
    const { contextLength, vocabularySize } = this.limits;
    const { vocabulary, table } = this.tokenizer;
    const dialect = this.#dialect;
    const sampling = resolveSampling(options, this.language.metadata, thinkingOff);
    checks.checkBiases(sampling.logitBias ?? {}, vocabularySize);
    const bans = Object.fromEntries(banned.map((token) => [token, -Infinity]));
    const logitBias = { ...sampling.logitBias, ...bans };

    const ends = [
      vocabulary.endOfTurn,
      vocabulary.named(dialect.endTokens),
      fileEndTokens(vocabulary),
    ];
    const goesOn = options.ignoreEos && !chat.format && !chat.mustCall;
    const stop = options.stop?.filter(Boolean) ?? [];
    const isSeen = (name: string) =>
      Object.values<string>(markup).includes(name) || stop.some((text) => text.includes(name));
    const seen = vocabulary.named([...vocabulary.special.keys()].filter(isSeen));
    const maxTokens = Math.min(options.maxTokens ?? Infinity, contextLength - prompt.length);
    const plan = {
      vocabulary,
      vocabularySize,
      table,
      dialect,
      markup: new Map(seen.map((token) => [token, vocabulary.bytes(token)])),
      endTokens: new Set(goesOn ? [] : ends.flat()),
      promptTokens: prompt.length,
      maxTokens,
      stop,
      logprobs: options.logprobs,
      thinking: "none" as const,
      tools: new Toolset([], dialect.form),
      ...chat,
    };
    return (choice) => {
      const settings = { ...sampling, logitBias, seed: sampling.seed + choice };
      return {
        ...reading,
        maxTokens,
        sampler: new Decoding({ ...plan, sampling: settings }),
      };
    };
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
