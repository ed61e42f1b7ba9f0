// The line between text and tensors. Above it: tokenizer, chat, sampling rules and prompt reuse.
// Below it: weights, kernels and caches. Only token ids and logits cross.

import type { MemoryPlan } from "../plan/memory-plan.ts";

type Awaitable<T> = T | Promise<T>;

/** The best logits of one position, in no order. Every token left out scores `floor` or less. */
export interface Candidates {
  readonly ids: Int32Array;
  readonly logits: Float32Array;
  readonly floor: number;
  /** The log of the sum of exp(logit) over all tokens. Without it, logprobs need the whole row. */
  readonly normaliser?: number;
}

/**
 * Picks the tokens of one reply. Its randomness depends only on its seed and the position.
 *
 * What it may pick depends on the text so far, so a token must reach its consumer, and the consumer
 * must ask for the next, before the next pick. A pick may wait for a grammar on another thread;
 * until it settles, its logits must stay as they are.
 */
export interface Sampler {
  /** What `pickFromAll` would pick, or undefined if the tokens left out could change that. */
  pick(candidates: Candidates, position: number): Awaitable<number | undefined>;
  /** May overwrite `logits`. */
  pickFromAll(logits: Float32Array, position: number): Awaitable<number>;
  /** Called once for each generated token, in order, before the next pick. */
  accept(token: number): void;
}

/** A sequence's state after some tokens, held in RAM. */
export interface Checkpoint {
  readonly tokens: readonly number[];
  /** Frees it. Keys and values that it shares with other checkpoints live on with those. */
  dispose(): void;
}

export interface ReadOptions {
  /** Stops within a chunk and rejects with the signal's reason; what was read stays read. */
  signal?: AbortSignal;
  /** How many of the given tokens have been read. */
  onProgress?: (done: number) => void;
  /** Lengths of the sequence at which to save a checkpoint, at no cost of an extra pass. */
  checkpointAt?: readonly number[];
  /** Receives each of those checkpoints, and owns it. */
  onCheckpoint?: (checkpoint: Checkpoint) => void;
}

/** The model's one running sequence. One call at a time. */
export interface Sequence {
  /** The tokens that the state has read. */
  readonly tokens: readonly number[];
  /** RAM held by all live checkpoints. */
  readonly checkpointBytes: number;
  clear(): void;
  /** Appends tokens without computing their logits. */
  read(tokens: readonly number[], options?: ReadOptions): Promise<void>;
  /**
   * Reads `last`, then yields sampled tokens until the consumer stops or the context is full.
   * Afterwards `tokens` ends just before the last token yielded.
   */
  generate(last: number, sampler: Sampler): AsyncGenerator<number, void>;
  /** Appends tokens, `batch` a pass, and yields each position's logits. */
  logits(tokens: readonly number[], batch: number): AsyncGenerator<Float32Array, void>;
  checkpoint(): Promise<Checkpoint>;
  restore(checkpoint: Checkpoint): Promise<void>;
}

/** Totals since loading, except `slots`. */
export interface Counters {
  cache: {
    slots: number;
    hits: number;
    misses: number;
    exchanges: number;
    bytesToDevice: number;
    bytesToHost: number;
    hostCopyBytes: number;
    hostCopyBytesAvoided: number;
    fileReads: number;
  };
  hc: { stagedBytes: number; waitedMilliseconds: number };
  draft: { offered: number; accepted: number };
}

export interface Profile {
  /** Mean milliseconds of each part of a window. */
  window: Record<string, number>;
  /** What the same parts would take at the measured rates of VRAM, link and CPU. Null on the CPU. */
  floor: Record<string, number> | null;
}

/** A model loaded on a device. */
export interface Runtime {
  readonly plan: MemoryPlan;
  readonly contextLength: number;
  readonly vocabularySize: number;
  readonly sequence: Sequence;
  counters(): Counters;
  /** For each layer and expert, 1 if the expert is in a slot. */
  expertMap(): { layers: number; experts: number; inSlot: Uint8Array };
  /** Generates `windows` more tokens, and times them. */
  profile(last: number, sampler: Sampler, windows: number): Promise<Profile>;
  dispose(): Promise<void>;
}
