// A real engine over a runtime that says what a test tells it to. README.md shows its use.

import { setImmediate, setTimeout } from "node:timers/promises";
import type { Engine } from "../../src/api.ts";
import { LoadedEngine } from "../../src/engine.ts";
import type { MemoryPlan } from "../../src/plan/memory-plan.ts";
import type {
  Checkpoint,
  Counters,
  ReadOptions,
  Runtime,
  Sampler,
  Sequence,
} from "../../src/sequence/contract.ts";
import { Tokenizer } from "../../src/text/tokenizer.ts";
import { END_OF_TURN, testMetadata, TOKEN_NAMES } from "./vocabulary.ts";

export type Script = string | ((prompt: string) => string | Promise<string>);

export interface ScriptedOptions {
  context?: number;
  tokenDelay?: number;
  readDelay?: number;
  promptCacheGib?: number;
  metadata?: Record<string, unknown>;
  log?: (message: string) => void;
}

/** As on the full-size model, though without sharing. */
export const checkpointCost = (tokens: number): number => 120e6 + 25e3 * tokens;

const CHUNK = 64;
/** What the model falls back on, best first, when a mask refuses the script. */
const FALLBACKS = [END_OF_TURN, ...Buffer.from('"}]<0')];

const pause = (milliseconds?: number) => (milliseconds ? setTimeout(milliseconds) : setImmediate());

export class ScriptedRuntime implements Runtime, Sequence {
  readonly vocabularySize = TOKEN_NAMES.length;
  readonly contextLength: number;
  readonly plan: MemoryPlan;
  readonly sequence: Sequence = this;
  readonly prompts: string[] = [];
  tokens: number[] = [];
  checkpointBytes = 0;
  tokensRead = 0;
  tokensGenerated = 0;
  disposed = false;
  #busy = false;

  constructor(
    public script: Script,
    private readonly tokenizer: Tokenizer,
    private readonly options: ScriptedOptions,
  ) {
    this.contextLength = options.context ?? 32_768;
    this.plan = {
      device: "cpu",
      contextLength: this.contextLength,
      expertMode: "mirror",
      experts: 16,
      slots: 8,
      vram: [],
      ram: [{ name: "dense weights", bytes: 1024 }],
      file: [],
      notes: [],
    };
  }

  clear(): void {
    this.tokens = [];
  }

  async read(tokens: readonly number[], options: ReadOptions = {}): Promise<void> {
    using _ = this.#use();
    for (let done = 0; done < tokens.length;) {
      await pause(this.options.readDelay);
      options.signal?.throwIfAborted();
      for (const token of tokens.slice(done, done + CHUNK)) {
        this.tokens.push(token);
        this.tokensRead++;
        done++;
        if (options.checkpointAt?.includes(this.tokens.length))
          options.onCheckpoint?.(this.#save());
      }
      options.onProgress?.(done);
    }
  }

  async *generate(last: number, sampler: Sampler): AsyncGenerator<number, void> {
    using _ = this.#use();
    const prompt = this.tokenizer.vocabulary.decode([...this.tokens, last]);
    this.prompts.push(prompt);
    const text = typeof this.script === "string" ? this.script : await this.script(prompt);
    const script = await this.tokenizer.encode(text);
    for (let said = 0; this.tokens.length < this.contextLength;) {
      await pause(this.options.tokenDelay);
      this.tokens.push(last);
      const logits = new Float32Array(this.vocabularySize);
      FALLBACKS.forEach((token, rank) => (logits[token] = 1e4 * (FALLBACKS.length - rank)));
      logits[script[said] ?? END_OF_TURN] = 1e6;
      last = await sampler.pickFromAll(logits, this.tokens.length);
      sampler.accept(last);
      if (last === script[said]) said++;
      this.tokensGenerated++;
      yield last;
    }
  }

  async *logits(tokens: readonly number[]): AsyncGenerator<Float32Array, void> {
    using _ = this.#use();
    const row = new Float32Array(this.vocabularySize);
    for (const token of tokens) {
      await pause();
      this.tokens.push(token);
      yield row.fill(token);
    }
  }

  async checkpoint(): Promise<Checkpoint> {
    using _ = this.#use();
    return this.#save();
  }

  async restore(checkpoint: Checkpoint): Promise<void> {
    using _ = this.#use();
    this.tokens = [...checkpoint.tokens];
  }

  counters(): Counters {
    const misses = this.tokensGenerated;
    return {
      cache: {
        slots: this.plan.slots,
        hits: 3 * misses,
        misses,
        exchanges: misses,
        bytesToDevice: 100 * misses,
        bytesToHost: 0,
        hostCopyBytes: 0,
        hostCopyBytesAvoided: 0,
        fileReads: 0,
      },
      hc: { stagedBytes: 0, waitedMilliseconds: 0 },
      draft: { offered: 0, accepted: 0 },
    };
  }

  expertMap(): ReturnType<Runtime["expertMap"]> {
    return { layers: 2, experts: 8, inSlot: Uint8Array.from({ length: 16 }, (_, at) => at % 2) };
  }

  async profile() {
    return { window: { experts: 1 }, floor: null };
  }

  async dispose(): Promise<void> {
    using _ = this.#use();
    this.disposed = true;
  }

  #save(): Checkpoint {
    let tokens: number[] | undefined = [...this.tokens];
    const live = () => {
      if (!tokens) throw new Error("a checkpoint was used after its disposal");
      return tokens;
    };
    this.checkpointBytes += checkpointCost(tokens.length);
    return {
      get tokens() {
        return live();
      },
      dispose: () => {
        this.checkpointBytes -= checkpointCost(live().length);
        tokens = undefined;
      },
    };
  }

  /** Holds the engine to the contract: one call at a time, and none after disposal. */
  #use(): Disposable {
    if (this.#busy || this.disposed) throw new Error("the sequence is busy or disposed");
    this.#busy = true;
    return { [Symbol.dispose]: () => void (this.#busy = false) };
  }
}

export async function scriptedEngine(
  script: Script,
  options: ScriptedOptions = {},
): Promise<{ engine: Engine; runtime: ScriptedRuntime }> {
  const metadata = testMetadata(options.metadata);
  const tokenizer = (await Tokenizer.load(metadata))!;
  const runtime = new ScriptedRuntime(script, tokenizer, options);
  const { promptCacheGib = 4, log } = options;
  const parts = { name: "scripted", runtime, metadata, tokenizer, promptCacheGib, log };
  return { engine: new LoadedEngine(parts), runtime };
}
