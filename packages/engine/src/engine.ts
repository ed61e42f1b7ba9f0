// The engine over a loaded runtime: it checks a request, and hands it to the scheduler.

import type { BenchOptions, BenchRun, Engine, EngineCounters, LogitsOptions } from "./api.ts";
import { bench } from "./inspect/bench.ts";
import { checkTokens } from "./chat/check-request.ts";
import { ContextExceededError } from "./chat/context-error.ts";
import type { Conversation } from "./chat/conversation.ts";
import { generate } from "./chat/generate.ts";
import { generationOf } from "./chat/generation.ts";
import type { Job, JobMaker } from "./chat/job.ts";
import type { Language } from "./chat/language.ts";
import { Prompter } from "./chat/prompter.ts";
import type { Generation, ReplyEvent } from "./chat/reply.ts";
import type {
  ChatRequest,
  CompletionRequest,
  GenerationOptions,
  TokenizeOptions,
} from "./chat/request.ts";
import { EngineError } from "./errors.ts";
import type { MemoryPlan } from "./memory-plan.ts";
import type { CacheOptions } from "./reuse/prompt-cache.ts";
import { Requests } from "./scheduler/requests.ts";
import { Scheduler } from "./scheduler/scheduler.ts";
import type { Runtime, Sequence } from "./runtime/contract.ts";

interface EngineParts {
  name: string;
  runtime: Runtime;
  language: Language | undefined;
  cache: CacheOptions;
  /** Called last, when the runtime is gone. */
  onDisposed?: () => Promise<void> | void;
}

export class LoadedEngine implements Engine {
  readonly name: string;
  readonly contextLength: number;
  readonly vocabularySize: number;
  readonly parallel: number;
  readonly plan: MemoryPlan;
  readonly #runtime: Runtime;
  readonly #prompter: Prompter | undefined;
  readonly #requests = new Requests();
  readonly #scheduler: Scheduler;
  readonly #onDisposed: EngineParts["onDisposed"];
  #disposal: Promise<void> | undefined;

  constructor({ name, runtime, language, cache, onDisposed }: EngineParts) {
    this.name = name;
    this.contextLength = runtime.contextLength;
    this.vocabularySize = runtime.vocabularySize;
    this.parallel = runtime.sequences.length;
    this.plan = runtime.plan;
    this.#runtime = runtime;
    this.#prompter = language && new Prompter(language, runtime, cache.log);
    this.#scheduler = new Scheduler(runtime, cache, (error) => this.#requests.report(error));
    this.#onDisposed = onDisposed;
  }

  get failure(): Error | undefined {
    return this.#requests.failure;
  }

  async chat(request: ChatRequest): Promise<Generation> {
    this.#requests.throwIfClosed();
    return this.#generation(await this.#text.chat(request), request);
  }

  async complete(request: CompletionRequest): Promise<Generation> {
    this.#requests.throwIfClosed();
    return this.#generation(await this.#text.complete(request), request);
  }

  async countTokens(conversation: Conversation, signal?: AbortSignal): Promise<number> {
    return await this.#text.countTokens(conversation, signal);
  }

  async render(conversation: Conversation, signal?: AbortSignal): Promise<string> {
    return await this.#text.render(conversation, signal);
  }

  get chatTemplate(): string | undefined {
    return this.#prompter?.template?.source;
  }

  async tokenize(text: string, options: TokenizeOptions = {}): Promise<number[]> {
    if (typeof text !== "string") throw new EngineError("invalid-input", "text: expected a string");
    return await this.#text.tokenize(text, options);
  }

  detokenize(tokens: readonly number[]): string {
    checkTokens(tokens, this.vocabularySize);
    return this.#text.tokenizer.vocabulary.decode(tokens);
  }

  tokenBytes(token: number): Uint8Array {
    checkTokens([token], this.vocabularySize);
    return this.#text.tokenizer.vocabulary.bytes(token);
  }

  logits(tokens: readonly number[], options: LogitsOptions = {}): AsyncIterable<Float32Array> {
    const { batch = 512, signal } = options;
    checkTokens(tokens, this.vocabularySize);
    if (tokens.length === 0) throw new EngineError("invalid-input", "there are no tokens");
    if (tokens.length > this.contextLength) {
      throw new ContextExceededError(tokens.length, this.contextLength);
    }
    if (!Number.isInteger(batch) || batch < 1) {
      throw new EngineError("invalid-input", `batch must be a positive integer, not ${batch}`);
    }
    return this.#alone(signal, (sequence) => sequence.logits(tokens, batch));
  }

  async bench(options: BenchOptions = {}): Promise<BenchRun[]> {
    const stream = this.#alone(options.signal, (_, signal) =>
      bench(this.#runtime, options, signal),
    );
    const runs = [];
    for await (const run of stream) {
      runs.push(run);
      options.onRun?.(run);
    }
    return runs;
  }

  counters(): EngineCounters {
    return { ...this.#runtime.counters(), promptCache: this.#scheduler.cache.counters };
  }

  expertMap(): ReturnType<Engine["expertMap"]> {
    if (this.#disposal) this.#requests.throwIfClosed();
    return this.#runtime.expertMap();
  }

  dispose(): Promise<void> {
    return (this.#disposal ??= this.#release());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }

  get #text(): Prompter {
    if (this.#prompter) return this.#prompter;
    throw new EngineError(
      "unsupported",
      "the model has no tokenizer, so it cannot read or write text",
    );
  }

  #generation(jobs: JobMaker, options: GenerationOptions): Generation {
    const events = (job: Job): AsyncGenerator<ReplyEvent, void> => {
      return this.#requests.stream<ReplyEvent>(options.signal, async (outlet) => {
        const reply = await this.#scheduler.run(outlet.signal, (session) =>
          generate(session, job, {
            signal: outlet.signal,
            onProgress: outlet.guard(options.onPromptProgress),
            onToken: outlet.guard(options.onToken),
            onPart: (part) => outlet.emit(part),
          }),
        );
        outlet.emit({ type: "done", reply });
      });
    };
    return generationOf(jobs, events);
  }

  /** Work that has the model to itself, and goes on only when its listener asks for more. */
  #alone<Item>(
    signal: AbortSignal | undefined,
    work: (sequence: Sequence, signal: AbortSignal) => AsyncIterable<Item>,
  ): AsyncGenerator<Item, void> {
    return this.#requests.stream<Item>(signal, (outlet) =>
      this.#scheduler.runAlone(outlet.signal, async (sequence) => {
        for await (const item of work(sequence, outlet.signal)) {
          outlet.emit(item);
          await outlet.drained();
        }
      }),
    );
  }

  async #release(): Promise<void> {
    await this.#requests.close(new EngineError("disposed", "the engine has been disposed"));
    try {
      await this.#scheduler
        .dispose({ saving: !this.failure })
        .finally(() => this.#runtime.dispose());
    } finally {
      await this.#onDisposed?.();
    }
  }
}
