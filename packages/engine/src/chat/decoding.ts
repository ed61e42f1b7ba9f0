// All the state of one reply while it is written: the sampler, the guide that masks it, and the
// parser that steers the guide. It also closes reasoning that runs too long or ends the turn.

import { type Odds, oddsFromAll, oddsFromCandidates } from "../sampling/logprobs.ts";
import type { SamplingSettings } from "../sampling/options.ts";
import { TokenSampler } from "../sampling/sampler.ts";
import type { Candidates, Sampler } from "../runtime/contract.ts";
import { bytesOf } from "../text/token-table.ts";
import type { Vocabulary } from "../text/vocabulary.ts";
import { Guide, type GuideParts } from "./guide/guide.ts";
import { ReplyParser, type ReplyShape } from "./parser/reply-parser.ts";
import { ReplyWriter, type WriterOptions } from "./parser/reply-writer.ts";
import type { FinishReason, Reply, ReplyPart, TokenLogprobs } from "./reply.ts";

export interface DecodingPlan extends ReplyShape, WriterOptions, GuideParts {
  readonly vocabulary: Vocabulary;
  readonly vocabularySize: number;
  readonly sampling: SamplingSettings;
  readonly promptTokens: number;
  readonly maxTokens: number;
  readonly logprobs?: number;
  readonly thinkingBudget?: number;
  /** The tokens that close reasoning. */
  readonly closer?: readonly number[];
}

export class Decoding implements Sampler, Disposable {
  readonly #guide: Guide;
  readonly #sampler: TokenSampler;
  readonly #writer: ReplyWriter;
  readonly #parser: ReplyParser;
  readonly #tokens: number[] = [];
  readonly #logprobs: TokenLogprobs[] = [];
  /** The last token's events. They wait here, since its logprobs must be emitted first. */
  readonly #parts: ReplyPart[] = [];
  #emit: (part: ReplyPart) => void = () => {};
  /** Tokens that come next, whatever the model says. */
  #forced: number[] = [];
  /** Those of the last token picked. */
  #odds: TokenLogprobs | undefined;
  #cachedTokens = 0;
  #reasoningTokens = 0;
  #isAnswering = false;
  #endedTurn = false;

  constructor(private readonly plan: DecodingPlan) {
    this.#guide = new Guide(plan);
    this.#sampler = new TokenSampler(plan.sampling, plan.vocabularySize, this.#guide);
    this.#writer = new ReplyWriter((part) => this.#parts.push(part), plan);
    this.#parser = new ReplyParser(plan, this.#writer, this.#guide);
  }

  get isOver(): boolean {
    return this.#endedTurn || this.#writer.closed || this.#tokens.length >= this.plan.maxTokens;
  }

  /** The reply as far as it has come. */
  get soFar(): Omit<Reply, "stats"> {
    const { contentText, reasoningText, toolCalls, openCall, stopString, problem } = this.#writer;
    return {
      role: "assistant",
      content: contentText,
      reasoning: reasoningText,
      toolCalls: [...toolCalls],
      ...(openCall && { partialToolCall: { ...openCall } }),
      finishReason: "aborted",
      ...(stopString !== undefined && { stopString }),
      ...(problem !== undefined && { problem: `the model's output cannot be used: ${problem}` }),
      tokens: [...this.#tokens],
      ...(this.plan.logprobs !== undefined && { logprobs: [...this.#logprobs] }),
      usage: {
        promptTokens: this.plan.promptTokens,
        cachedTokens: this.#cachedTokens,
        outputTokens: this.#tokens.length,
        reasoningTokens: this.#reasoningTokens,
      },
    };
  }

  async start(
    listener: { signal: AbortSignal; onPart: (part: ReplyPart) => void },
    cachedTokens: number,
  ): Promise<void> {
    this.#guide.signal = listener.signal;
    this.#emit = listener.onPart;
    this.#cachedTokens = cachedTokens;
    await this.#parser.push(new Uint8Array());
    this.#heedBudget();
  }

  async pick(candidates: Candidates, position: number): Promise<number | undefined> {
    const { logprobs } = this.plan;
    const odds = logprobs === undefined ? undefined : oddsFromCandidates(candidates, logprobs);
    if (logprobs !== undefined && !odds) return undefined;
    const drawn = this.#forced[0] ?? (await this.#sampler.pick(candidates, position));
    if (drawn === undefined) return undefined;
    const token = await this.#keepFromEndingInReasoning(drawn);
    return !odds || this.#note(token, odds) ? token : undefined;
  }

  async pickFromAll(logits: Float32Array, position: number): Promise<number> {
    const { logprobs } = this.plan;
    const odds = logprobs === undefined ? undefined : oddsFromAll(logits, logprobs);
    const drawn = this.#forced[0] ?? (await this.#sampler.pickFromAll(logits, position));
    const token = await this.#keepFromEndingInReasoning(drawn);
    if (odds) this.#note(token, odds);
    return token;
  }

  accept(token: number): void {
    this.#forced.shift();
    this.#sampler.accept(token);
  }

  /** Reads a token that was picked. The next pick must wait for this. */
  async take(token: number): Promise<void> {
    const { endTokens, markup, table, thinking } = this.plan;
    const parser = this.#parser;
    const wasReasoning = parser.isReasoning;
    const bytes = markup.get(token) ?? bytesOf(table, token);
    this.#tokens.push(token);
    this.#endedTurn = endTokens.has(token);
    if (!this.#endedTurn) {
      if (wasReasoning) this.#reasoningTokens++;
      await parser.push(bytes);
      this.#heedBudget();
    }
    if (this.#odds) {
      const isMarkup = thinking !== "none" && bytes.every((byte) => byte === 0x0a);
      this.#isAnswering ||= !wasReasoning && !parser.isReasoning && !isMarkup;
      const logprobs = { ...this.#odds, isAnswer: this.#isAnswering && !this.#endedTurn };
      this.#logprobs.push(logprobs);
      this.#parts.unshift({ type: "logprobs", logprobs });
    }
    this.#flush();
  }

  async finish(): Promise<Omit<Reply, "stats">> {
    await this.#parser.finish(this.#endedTurn ? "turn" : "cut");
    this.#flush();
    return { ...this.soFar, finishReason: this.#finishReason() };
  }

  [Symbol.dispose](): void {
    this.#guide[Symbol.dispose]();
  }

  #flush(): void {
    for (const part of this.#parts.splice(0)) this.#emit(part);
  }

  #finishReason(): FinishReason {
    const { problem, stopString, closed, toolCalls } = this.#writer;
    if (problem !== undefined) return "invalid";
    if (stopString !== undefined) return "stop-string";
    if (!this.#endedTurn && !closed) return "length";
    return toolCalls.length > 0 ? "tool-calls" : "end";
  }

  #heedBudget(): void {
    const { thinkingBudget = Infinity } = this.plan;
    if (this.#parser.isReasoning && this.#reasoningTokens >= thinkingBudget) this.#closeReasoning();
  }

  /** The turn may end inside reasoning only after a call, which is then a real one. */
  async #keepFromEndingInReasoning(token: number): Promise<number> {
    if (!this.#parser.isReasoning || !this.plan.endTokens.has(token)) return token;
    if (await this.#parser.holdsCall()) return token;
    this.#closeReasoning();
    return this.#forced[0];
  }

  #closeReasoning(): void {
    if (this.#parser.owesAnswer) return;
    this.#parser.owesAnswer = true;
    this.#forced = [...this.plan.closer!];
  }

  /** False if the token's own logit is not known. */
  #note(token: number, odds: Odds): boolean {
    const entry = (id: number) => ({
      token: id,
      bytes: [...this.plan.vocabulary.bytes(id)],
      logprob: odds.of(id)!,
    });
    if (odds.of(token) === undefined) return false;
    this.#odds = { ...entry(token), top: odds.top.map(entry), isAnswer: false };
    return true;
  }
}
