// A real engine over a runtime that says what a test tells it to. README.md shows its use.

import { CudaError } from "@moraine/cuda-runtime";
import type { Engine } from "../../src/api.ts";
import { loadLanguage } from "../../src/chat/language.ts";
import { LoadedEngine } from "../../src/engine.ts";
import type { MemoryPlan } from "../../src/memory-plan.ts";
import { openSaving, type SavingOptions } from "../../src/reuse/options.ts";
import { PIECE } from "../../src/runtime/contract.ts";
import type {
  Counters,
  Reading,
  Row,
  Runtime,
  Sampler,
  StateFormat,
} from "../../src/runtime/contract.ts";
import type { Tokenizer } from "../../src/text/tokenizer.ts";
import { CHUNK, pause, ScriptedSequence } from "./scripted-sequence.ts";
import { END_OF_TURN, testMetadata, TOKEN_NAMES } from "./vocabulary.ts";

/** With null, the model babbles letters that depend on every bit of its state. */
export type Script = string | ((prompt: string) => string | Promise<string>) | null;

export interface ScriptedOptions extends SavingOptions {
  context?: number;
  /** Default: 4. */
  promptCacheGib?: number;
  /** Default: 1. */
  parallel?: number;
  /** Default: true. */
  recurrent?: boolean;
  /** Whether decoding and reading round differently. */
  roundsLikeGpu?: boolean;
  tokenDelay?: number;
  readDelay?: number;
  metadata?: Record<string, unknown>;
  log?: (message: string) => void;
}

/** As on the full-size model. Only their first bytes exist. */
export const CHECKPOINT_BYTES = 120e6;
export const PIECE_BYTES = 25e3 * PIECE;

/** For a script to throw. */
export const deviceFailure = (description: string): Error =>
  new CudaError("cuEventQuery", "CUDA_ERROR_ILLEGAL_ADDRESS", description);

/** What the model falls back on, best first, when a mask refuses the script. */
const FALLBACKS = [END_OF_TURN, ...Buffer.from('"}]<0')];

export class ScriptedRuntime implements Runtime {
  readonly vocabularySize = TOKEN_NAMES.length;
  readonly contextLength: number;
  readonly plan: MemoryPlan;
  readonly sequences: ScriptedSequence[];
  readonly sequence: ScriptedSequence;
  /** The KV cache: a hash for each position. */
  readonly keys: Int32Array;
  readonly stateFormat: StateFormat;
  readonly prompts: string[] = [];
  /** The number of rows of each decode window. */
  readonly windows: number[] = [];
  /** The number of sequences in each pass that was shared. */
  readonly sharedPasses: number[] = [];
  /** What is allocated for saved state, and the most that ever was. */
  readonly ram = { bytes: 0, peak: 0, isRefused: false };
  /** Called before each window or shared pass, and may fail it. */
  onWindow?: (rows: readonly (Row | Reading)[]) => void;
  tokensRead = 0;
  tokensGenerated = 0;
  disposed = false;
  #busy = false;
  /** What is left of each reply's script. */
  readonly #unsaid = new WeakMap<Sampler, { script: number[]; said: number }>();

  constructor(
    public script: Script,
    private readonly tokenizer: Tokenizer,
    readonly options: ScriptedOptions,
  ) {
    this.contextLength = options.context ?? 32_768;
    this.keys = new Int32Array(this.contextLength);
    const length = options.parallel ?? 1;
    this.sequences = Array.from({ length }, () => new ScriptedSequence(this));
    this.sequence = this.sequences[0];
    this.stateFormat = {
      name: `scripted ${options.recurrent} ${options.roundsLikeGpu}`,
      checkpointBytes: options.recurrent === false ? 0 : CHECKPOINT_BYTES,
      pieceBytes: PIECE_BYTES,
      allocate: async (bytes) => (this.ram.isRefused ? undefined : this.#allocate(bytes)),
    };
    this.plan = {
      device: "cpu",
      contextLength: this.contextLength,
      expertMode: "mirror",
      experts: 16,
      slots: 8,
      parallel: length,
      chunkTokens: CHUNK,
      sweepTokens: CHUNK,
      lentBytes: 0,
      promptCacheBytes: (options.promptCacheGib ?? 4) * 2 ** 30,
      imageMaxTokens: 0,
      limits: [],
      vram: [],
      ram: [{ name: "dense weights", bytes: 1024 }],
      file: [],
      notes: [],
    };
  }

  get tokens(): number[] {
    return this.sequence.tokens;
  }

  get decodesAsItReads(): boolean {
    return !this.options.roundsLikeGpu;
  }

  async decode(rows: readonly Row[]): Promise<void> {
    using _ = this.use();
    await pause(this.options.tokenDelay);
    try {
      this.onWindow?.(rows);
    } catch (error) {
      for (const { sequence } of rows) sequence.clear();
      throw error;
    }
    this.windows.push(rows.length);
    this.tokensGenerated += rows.length;
    for (const { sequence, last } of rows) (sequence as ScriptedSequence).last = last;
  }

  sharedTokens(): number {
    return this.decodesAsItReads ? 0 : 4 * CHUNK;
  }

  async readTogether(readings: readonly Reading[]): Promise<void> {
    try {
      this.onWindow?.(readings);
    } catch (error) {
      for (const { sequence } of readings) sequence.clear();
      throw error;
    }
    this.sharedPasses.push(readings.length);
    for (const { sequence, tokens, checkpoints } of readings)
      await sequence.read(tokens, { checkpoints });
  }

  /** What is given back is spoilt, as on a device. */
  trim(positions: number): void {
    this.keys.fill(-1, positions);
  }

  idle(): void {}

  async pick(sequence: ScriptedSequence, sampler: Sampler): Promise<number> {
    if (!this.#unsaid.has(sampler)) {
      const prompt = this.tokenizer.vocabulary.decode(sequence.tokens);
      this.prompts.push(prompt);
      const text = typeof this.script === "function" ? await this.script(prompt) : this.script;
      this.#unsaid.set(sampler, { script: await this.tokenizer.encode(text ?? ""), said: 0 });
    }
    const reply = this.#unsaid.get(sampler)!;
    const next = this.script === null ? 97 + (sequence.digest % 26) : reply.script[reply.said];
    const logits = new Float32Array(this.vocabularySize);
    FALLBACKS.forEach((token, rank) => (logits[token] = 1e4 * (FALLBACKS.length - rank)));
    logits[next ?? END_OF_TURN] = 1e6;
    const token = await sampler.pickFromAll(logits, sequence.tokens.length);
    sampler.accept(token);
    if (token === next) reply.said++;
    return token;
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
    using _ = this.use();
    this.disposed = true;
  }

  #allocate(bytes: number) {
    const { ram } = this;
    ram.peak = Math.max(ram.peak, (ram.bytes += bytes));
    let contents: Uint8Array | undefined = new Uint8Array(4 * PIECE);
    const view = () => {
      if (!contents) throw new Error("saved state was used after it was freed");
      return contents;
    };
    const free = () => {
      view();
      contents = undefined;
      ram.bytes -= bytes;
    };
    return { bytes, view, free };
  }

  /** Holds the engine to the contract: one call at a time, and none after disposal. */
  use(): Disposable {
    if (this.#busy || this.disposed) throw new Error("the sequence is busy or disposed");
    this.#busy = true;
    return { [Symbol.dispose]: () => void (this.#busy = false) };
  }
}

export async function scriptedEngine(
  script: Script,
  options: ScriptedOptions = {},
): Promise<{ engine: Engine; runtime: ScriptedRuntime }> {
  const language = (await loadLanguage(testMetadata(options.metadata)))!;
  const runtime = new ScriptedRuntime(script, language.tokenizer, options);
  const loaded = { runtime, runtimeOptions: {}, files: [], log: options.log };
  const cache = await openSaving(options, loaded);
  const parts = { name: "scripted", runtime, language, cache };
  return { engine: new LoadedEngine(parts), runtime };
}
