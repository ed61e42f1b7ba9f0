// The engine over a loaded runtime: it checks a request, waits for its turn, and runs it.

import { totalmem } from "node:os";
import type { BenchOptions, BenchRun, Engine, EngineCounters, LogitsOptions } from "./api.ts";
import { bench } from "./bench.ts";
import { checkTokens } from "./chat/check-request.ts";
import { ContextExceededError } from "./chat/context-error.ts";
import type { Conversation } from "./chat/conversation.ts";
import { generate } from "./chat/generate.ts";
import { type Job, Prompter } from "./chat/prompter.ts";
import type { Generation, Reply, ReplyEvent } from "./chat/reply.ts";
import type { ChatRequest, CompletionRequest, GenerationOptions } from "./chat/request.ts";
import { EngineError } from "./errors.ts";
import type { MemoryPlan } from "./plan/memory-plan.ts";
import { GIB } from "./plan/sizes.ts";
import { PromptCache } from "./reuse/prompt-cache.ts";
import type { Runtime } from "./sequence/contract.ts";
import type { Tokenizer } from "./text/tokenizer.ts";
import type { Metadata } from "./text/vocabulary.ts";
import { Turns } from "./turns.ts";

interface EngineParts {
  name: string;
  runtime: Runtime;
  metadata: Metadata;
  tokenizer: Tokenizer | undefined;
  promptCacheGib?: number;
  log?: (message: string) => void;
  /** Called last, when the runtime is gone. */
  onDisposed?: () => Promise<void> | void;
}

export class LoadedEngine implements Engine {
  readonly name: string;
  readonly contextLength: number;
  readonly vocabularySize: number;
  readonly plan: MemoryPlan;
  readonly #runtime: Runtime;
  readonly #prompter: Prompter | undefined;
  readonly #cache: PromptCache;
  readonly #turns = new Turns();
  readonly #onDisposed: EngineParts["onDisposed"];
  #disposal: Promise<void> | undefined;

  constructor({
    name,
    runtime,
    metadata,
    tokenizer,
    promptCacheGib,
    log,
    onDisposed,
  }: EngineParts) {
    this.name = name;
    this.contextLength = runtime.contextLength;
    this.vocabularySize = runtime.vocabularySize;
    this.plan = runtime.plan;
    this.#runtime = runtime;
    this.#prompter = tokenizer && new Prompter(tokenizer, metadata, runtime);
    const budget = promptCacheGib === undefined ? defaultCacheBytes() : promptCacheGib * GIB;
    this.#cache = new PromptCache(runtime.sequence, budget, harmless(log));
    this.#onDisposed = onDisposed;
  }

  get failure(): Error | undefined {
    return this.#turns.failure;
  }

  async chat(request: ChatRequest): Promise<Generation> {
    this.#turns.throwIfClosed();
    return this.#generation(await this.#text.chat(request), request);
  }

  async complete(request: CompletionRequest): Promise<Generation> {
    this.#turns.throwIfClosed();
    return this.#generation(await this.#text.complete(request), request);
  }

  async countTokens(conversation: Conversation): Promise<number> {
    return await this.#text.countTokens(conversation);
  }

  async tokenize(text: string): Promise<number[]> {
    if (typeof text !== "string") throw new EngineError("invalid-input", "text: expected a string");
    return await this.#text.tokenizer.encode(text);
  }

  detokenize(tokens: readonly number[]): string {
    checkTokens(tokens, this.vocabularySize);
    return this.#text.tokenizer.vocabulary.decode(tokens);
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
    return this.#turns.stream<Float32Array>(signal, async (turn) => {
      await this.#cache.vacate();
      for await (const row of this.#runtime.sequence.logits(tokens, batch)) {
        turn.emit(row);
        await turn.drained();
      }
    });
  }

  async bench(options: BenchOptions = {}): Promise<BenchRun[]> {
    const stream = this.#turns.stream<BenchRun>(options.signal, async (turn) => {
      await this.#cache.vacate();
      for await (const run of bench(this.#runtime, options, turn.signal)) {
        turn.emit(run);
        await turn.drained();
      }
      this.#runtime.sequence.clear();
    });
    const runs = [];
    for await (const run of stream) {
      runs.push(run);
      options.onRun?.(run);
    }
    return runs;
  }

  counters(): EngineCounters {
    const promptCache = {
      checkpoints: this.#cache.size,
      bytes: this.#runtime.sequence.checkpointBytes,
    };
    return { ...this.#runtime.counters(), promptCache };
  }

  expertMap(): ReturnType<Engine["expertMap"]> {
    if (this.#disposal) this.#turns.throwIfClosed();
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

  #generation(job: Job, options: GenerationOptions): Generation {
    let started = false;
    const events = (): AsyncGenerator<ReplyEvent, void> => {
      if (started) throw new EngineError("invalid-input", "a generation can run only once");
      started = true;
      return this.#turns.stream<ReplyEvent>(options.signal, async (turn) => {
        const reply = await generate(this.#runtime, this.#cache, job, {
          signal: turn.signal,
          onProgress: turn.guard(options.onPromptProgress),
          onToken: turn.guard(options.onToken),
          onPart: (part) => turn.emit(part),
        });
        turn.emit({ type: "done", reply });
      });
    };
    return {
      promptTokens: job.prompt.length,
      [Symbol.asyncIterator]: events,
      async reply() {
        let reply!: Reply;
        for await (const event of events()) if (event.type === "done") reply = event.reply;
        return reply;
      },
    };
  }

  async #release(): Promise<void> {
    await this.#turns.close(new EngineError("disposed", "the engine has been disposed"));
    try {
      this.#cache.dispose();
      await this.#runtime.dispose();
    } finally {
      await this.#onDisposed?.();
    }
  }
}

/** The cache logs in the middle of a turn, where an error would pass for a failed device. */
function harmless(log: EngineParts["log"]): (message: string) => void {
  return (message) => {
    try {
      log?.(message);
    } catch {}
  };
}

function defaultCacheBytes(): number {
  return Math.min(8 * GIB, Math.min(totalmem(), process.constrainedMemory() || Infinity) / 8);
}
