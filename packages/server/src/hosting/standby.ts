// An engine that frees its model after a quiet spell, and loads it again for the next request.

import type * as engine from "@moraine/engine";
import { type Engine, EngineError, type Generation } from "@moraine/engine";
import { ApiError } from "../http/api-error.ts";

export interface StandbyOptions {
  idleSeconds: number;
  /** Loads the model again. The signal aborts if the standby is disposed meanwhile. */
  reload: (signal: AbortSignal) => Promise<Engine>;
  log: (line: string) => void;
}

/** The longest delay that setTimeout takes. */
const LONGEST_MILLISECONDS = 2 ** 31 - 1;

export class Standby implements Engine {
  /** The latest engine. While the model is unloaded, it still has the name, sizes and vocabulary. */
  #engine: Engine;
  /** The engine's last readings, while the model is unloaded. */
  #asleep: { counters: engine.EngineCounters; map: ReturnType<Engine["expertMap"]> } | undefined;
  #unloading: Promise<void> | undefined;
  #loading: Promise<void> | undefined;
  #unloadFailure: Error | undefined;
  #users = 0;
  #timer: NodeJS.Timeout | undefined;
  readonly #closing = new AbortController();

  constructor(
    loaded: Engine,
    private readonly options: StandbyOptions,
  ) {
    this.#engine = loaded;
    this.#startTimer();
  }

  get state(): "loaded" | "unloaded" | "loading" {
    return this.#loading ? "loading" : this.#asleep ? "unloaded" : "loaded";
  }

  get name(): string {
    return this.#engine.name;
  }

  get contextLength(): number {
    return this.#engine.contextLength;
  }

  get vocabularySize(): number {
    return this.#engine.vocabularySize;
  }

  get parallel(): number {
    return this.#engine.parallel;
  }

  get plan(): engine.MemoryPlan {
    return this.#engine.plan;
  }

  get chatTemplate(): string | undefined {
    return this.#engine.chatTemplate;
  }

  get failure(): Error | undefined {
    return this.#unloadFailure ?? this.#engine.failure;
  }

  chat(request: engine.ChatRequest): Promise<Generation> {
    return this.#generation((loaded) => loaded.chat(request), request.signal);
  }

  complete(request: engine.CompletionRequest): Promise<Generation> {
    return this.#generation((loaded) => loaded.complete(request), request.signal);
  }

  countTokens(conversation: engine.Conversation, signal?: AbortSignal): Promise<number> {
    return this.#use((loaded) => loaded.countTokens(conversation, signal), signal);
  }

  render(conversation: engine.Conversation, signal?: AbortSignal): Promise<string> {
    return this.#use((loaded) => loaded.render(conversation, signal), signal);
  }

  tokenize(text: string, options?: engine.TokenizeOptions): Promise<number[]> {
    return this.#use((loaded) => loaded.tokenize(text, options), options?.signal);
  }

  tokenBytes(token: number): Uint8Array {
    return this.#engine.tokenBytes(token);
  }

  detokenize(tokens: readonly number[]): string {
    return this.#engine.detokenize(tokens);
  }

  async *logits(tokens: readonly number[], options?: engine.LogitsOptions) {
    using _ = this.#hold();
    yield* (await this.#awake(options?.signal)).logits(tokens, options);
  }

  bench(options?: engine.BenchOptions): Promise<engine.BenchRun[]> {
    return this.#use((loaded) => loaded.bench(options), options?.signal);
  }

  counters(): engine.EngineCounters {
    return this.#asleep?.counters ?? this.#engine.counters();
  }

  expertMap(): ReturnType<Engine["expertMap"]> {
    return this.#asleep?.map ?? this.#engine.expertMap();
  }

  async dispose(): Promise<void> {
    clearTimeout(this.#timer);
    this.#closing.abort(new EngineError("disposed", "the engine has been disposed"));
    await Promise.allSettled([this.#loading]);
    await this.#engine.dispose();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }

  async #generation(
    prepare: (loaded: Engine) => Promise<Generation>,
    signal?: AbortSignal,
  ): Promise<Generation> {
    const [owner, prepared] = await this.#use(
      async (loaded) => [loaded, await prepare(loaded)] as const,
      signal,
    );
    return this.#outliving(owner, prepared, prepare, signal);
  }

  /** A generation that nobody starts must not keep the model loaded, so it may outlive its engine. */
  #outliving(
    owner: Engine,
    prepared: Generation,
    prepare: (loaded: Engine) => Promise<Generation>,
    signal?: AbortSignal,
  ): Generation {
    let started: Generation | undefined;
    const start = async (loaded: Engine) =>
      (started ??= loaded === owner ? prepared : await prepare(loaded));
    const hold = () => this.#hold();
    const awake = () => this.#awake(signal);
    return {
      promptTokens: prepared.promptTokens,
      get soFar() {
        return (started ?? prepared).soFar;
      },
      async *[Symbol.asyncIterator]() {
        using _ = hold();
        yield* await start(await awake());
      },
      reply: () =>
        started?.reply() ?? this.#use(async (loaded) => (await start(loaded)).reply(), signal),
      choices: (count) =>
        prepared.choices(count).map((choice, nth) => {
          const again = async (loaded: Engine) => (await prepare(loaded)).choices(count)[nth];
          return this.#outliving(owner, choice, again, signal);
        }),
    };
  }

  async #use<T>(work: (loaded: Engine) => Promise<T>, signal?: AbortSignal): Promise<T> {
    using _ = this.#hold();
    return await work(await this.#awake(signal));
  }

  #hold(): Disposable {
    clearTimeout(this.#timer);
    this.#users++;
    return { [Symbol.dispose]: () => void (--this.#users === 0 && this.#startTimer()) };
  }

  #startTimer(): void {
    if (this.#asleep || this.#closing.signal.aborted) return;
    const delay = Math.min(this.options.idleSeconds * 1000, LONGEST_MILLISECONDS);
    this.#timer = setTimeout(() => this.#unload(), delay).unref();
  }

  #unload(): void {
    if (this.failure) return;
    const { log, idleSeconds } = this.options;
    const [counters, map] = [this.#engine.counters(), this.#engine.expertMap()];
    const promptCache = { ...counters.promptCache, checkpoints: 0, bytes: 0 };
    this.#asleep = {
      counters: { ...counters, cache: { ...counters.cache, slots: 0 }, promptCache },
      map: { ...map, inSlot: new Uint8Array(map.inSlot.length) },
    };
    this.#unloading = this.#engine.dispose().then(
      () => log(`Unloaded the model after ${idleSeconds} s without a request`),
      (error: Error) => void (this.#unloadFailure = error),
    );
  }

  /** A request that gives up stops waiting, but the load goes on: its client will try again. */
  async #awake(signal?: AbortSignal): Promise<Engine> {
    this.#closing.signal.throwIfAborted();
    if (!this.#asleep) return this.#engine;
    signal?.throwIfAborted();
    this.#loading ??= this.#load().finally(() => (this.#loading = undefined));
    const waiting = new AbortController();
    const aborted = new Promise((_, reject) =>
      signal?.addEventListener("abort", () => reject(signal.reason), { signal: waiting.signal }),
    );
    await Promise.race([this.#loading, aborted]).finally(() => waiting.abort());
    return this.#engine;
  }

  async #load(): Promise<void> {
    using _ = this.#hold();
    await this.#unloading;
    if (this.#unloadFailure) throw this.#unloadFailure;
    const { log, reload } = this.options;
    log("Loading the model again");
    try {
      this.#engine = await reload(this.#closing.signal);
      this.#asleep = undefined;
    } catch (cause) {
      // Another program may hold the VRAM. That passes, so the next request tries again.
      const message = `the model could not be loaded again: ${(cause as Error).message}`;
      log(message);
      throw new ApiError("unavailable", message, { cause });
    }
  }
}
