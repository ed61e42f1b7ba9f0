// The line between text and tensors. Above it: tokenizer, chat, sampling rules and prompt reuse.
// Below it: weights, kernels and caches. Only token ids, pixels and logits cross.

import type { MemoryPlan } from "../memory-plan.ts";
import type { PlacedPicture } from "../model/picture.ts";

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

/** Saved state is kept in pieces of this many positions. */
export const PIECE = 256;

/** RAM that holds a checkpoint, or a piece's keys and values, in a layout of the runtime's own. */
export interface SavedBytes {
  readonly bytes: number;
  view(): Uint8Array;
  free(): void;
}

/** What saved state looks like for this model on this device. */
export interface StateFormat {
  /** Differs between runtimes that cannot use each other's saved state. */
  readonly name: string;
  /** Of the recurrent state. It is 0 for a model whose only state is its KV cache. */
  readonly checkpointBytes: number;
  /** Of a piece's keys and values. */
  readonly pieceBytes: number;
  /** Undefined if the system refuses. */
  allocate(bytes: number): Promise<SavedBytes | undefined>;
}

/** A request to save the recurrent state when the sequence has `length` tokens. */
export interface Checkpoint {
  readonly length: number;
  readonly target: SavedBytes;
  /** Called once, when nothing writes to `target` any more. */
  finish(saved: boolean): void;
}

export interface ReadOptions {
  /** Stops within a pass and rejects with the signal's reason; what was read stays read. */
  signal?: AbortSignal;
  /**
   * Reads in decode windows, so that the state has the bits that decoding gave it. That may be far
   * slower.
   */
  asDecoded?: boolean;
  /** How many of the given tokens have been read. */
  onProgress?: (done: number) => void;
  /** Asked before each pass for its checkpoints: those after `start`, up to and with `end`. */
  checkpoints?: (start: number, end: number) => Promise<readonly Checkpoint[]>;
  /** Asked between passes. If it is true, the call returns with the rest unread. */
  shouldYield?: () => boolean;
}

/**
 * Tokens, their recurrent state, and their range of the KV cache, which all sequences share. The
 * caller keeps the ranges apart, and makes one call at a time on a runtime and all its sequences.
 */
export interface Sequence {
  /** The tokens that the state has read. */
  readonly tokens: readonly number[];
  /** Those of its prompt, read or not. Their tokens are negative, and only `read` takes them. */
  pictures: readonly PlacedPicture[];
  /** Where its first position lies in the KV cache: a multiple of `PAGE_POSITIONS`. */
  readonly start: number;
  clear(): void;
  /** Frees its recurrent state. It keeps its tokens and keys, but goes on only after `restore`. */
  dropState(): void;
  /** Appends tokens without computing their logits. */
  read(tokens: readonly number[], options?: ReadOptions): Promise<void>;
  /**
   * Yields the tokens that the runtime's last `decode` gives this sequence: one, and one more for
   * each right guess. Afterwards `tokens` ends just before the last token yielded.
   */
  sample(sampler: Sampler): AsyncGenerator<number, void>;
  /** Decodes from `last` on and samples, alone, until the consumer stops or the context is full. */
  generate(last: number, sampler: Sampler): AsyncGenerator<number, void>;
  /** Appends tokens, `batch` a pass, and yields each position's logits. */
  logits(tokens: readonly number[], batch: number): AsyncGenerator<Float32Array, void>;

  /** Takes the keys and values of its first `positions` along. */
  moveTo(start: number, positions: number): Promise<void>;
  copyKeys(source: Sequence, from: number, to: number): Promise<void>;
  /** Of the positions up to `end` in the piece that `end` closes or lies in. */
  saveKeys(end: number, target: SavedBytes): Promise<void>;
  loadKeys(end: number, source: SavedBytes): Promise<void>;
  saveState(target: SavedBytes): Promise<void>;
  /**
   * Moves the sequence to the end of `tokens`, whose keys and values must be in place. A recurrent
   * model needs `state`.
   */
  restore(tokens: readonly number[], state?: SavedBytes): Promise<void>;
}

/** A sequence's part in a decode window: the token that it reads next. */
export interface Row {
  readonly sequence: Sequence;
  readonly last: number;
}

/** A sequence's part in a shared prefill pass. None of its tokens is a picture's. */
export interface Reading extends Pick<ReadOptions, "checkpoints"> {
  readonly sequence: Sequence;
  readonly tokens: readonly number[];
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

/** How a runtime takes pictures. */
export interface Sight {
  /** Differs between encoders that give different rows. */
  readonly name: string;
  /** In pixels. */
  readonly tokenSide: number;
  readonly mostTokens: number;
}

/** A model loaded on a device. */
export interface Runtime {
  readonly plan: MemoryPlan;
  readonly contextLength: number;
  readonly vocabularySize: number;
  /** Absent without a projector. */
  readonly sight?: Sight;
  /** As many as may be live at once. Their ranges of the KV cache add up to `contextLength`. */
  readonly sequences: readonly Sequence[];
  /** The first of them, for work that has the model to itself. */
  readonly sequence: Sequence;
  readonly stateFormat: StateFormat;
  /**
   * Whether a decoded token leaves the same bits as one that was read. Reading always leaves the
   * same, however the tokens are cut into calls. So does decoding, in any windows.
   */
  readonly decodesAsItReads: boolean;
  /**
   * Runs one window for up to `MAX_WINDOW` sequences. One that is alone adds its guesses, so it needs
   * room for that many positions, or up to the context's end. After a failure they are all empty.
   */
  decode(rows: readonly Row[]): Promise<void>;
  /** How many tokens `readTogether` takes now. It is 0 where that would save nothing. */
  sharedTokens(): number;
  /** Reads for several sequences in one sweep of the experts. After a failure they are all empty. */
  readTogether(readings: readonly Reading[]): Promise<void>;
  /** Says that no sequence has anything past this position of the KV cache. */
  trim(positions: number): void;
  /** Says that no request is running. */
  idle(): void;
  counters(): Counters;
  /** For each layer and expert, 1 if the expert is in a slot. */
  expertMap(): { layers: number; experts: number; inSlot: Uint8Array };
  /** Generates `windows` more tokens, and times them. */
  profile(last: number, sampler: Sampler, windows: number): Promise<Profile>;
  dispose(): Promise<void>;
}
