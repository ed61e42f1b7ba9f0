// What the cache promises. Blocks are opaque bytes, numbered from 0; it knows no model.

import type { Device, HostMemory, Memory, Stream } from "@moraine/cuda-runtime";

/** The blocks' permanent, read-only home, usually a mapped file. */
export interface BlockSource {
  /** Bytes of each block. Blocks of one size share a pool of slots. */
  readonly sizes: ArrayLike<number>;
  /** The runs that make up a block, each with its offset in it. Gaps hold no meaning. */
  pieces(block: number): readonly { offset: number; source: HostMemory }[];
}

export interface CacheOptions {
  device: Device;
  source: BlockSource;
  /** Slots in device memory, spares included, shared among the pools in proportion. */
  slots: number;
  /** What RAM holds: every block, those not in a slot, or `budgetBytes` of those. */
  mode: "mirror" | "resident" | "budget";
  budgetBytes?: number;
  /** The most that will be lent at once. Resident mode reserves RAM for its blocks. Default: 0. */
  maxLoanBytes?: number;
  /** For the slots, if the caller has allocated it: `cacheFootprint` gives its size. */
  slotMemory?: Memory;
  /** For `deviceTable`, if the caller has allocated it: 8 bytes a block. */
  deviceTable?: HostMemory;
  /** Swap the owners of buffers at commit, instead of copying. Default: true. */
  rotate?: boolean;
  /** Evict and refill on separate streams. Default: true. */
  duplex?: boolean;
  signal?: AbortSignal;
  onProgress?: (doneBytes: number, totalBytes: number) => void;
  log?: (message: string) => void;
}

/** What the reader did during a window. */
export interface WindowReport {
  /** Every block that was read, repeats included, oldest token first. */
  readonly used: ArrayLike<number>;
  /** How many tokens those reads served: the policy's clock. */
  readonly tokens: number;
  /** For each pool, the blocks that the reader itself copied into its spares, in their order. */
  readonly fetched: readonly ArrayLike<number>[];
  /** The same for the blocks that it read from the source into its spare buffers. */
  readonly loaded?: readonly ArrayLike<number>[];
}

/** While a window is open, every place in the tables stays valid and the tables do not change. */
export interface CacheWindow {
  /** For each pool, the device addresses of empty slots that the reader may fill until `end`. */
  readonly spares: readonly (readonly number[])[];
  /** For each pool, the host addresses of empty buffers, for blocks that are only in the source. */
  readonly spareBuffers: readonly (readonly number[])[];
  /**
   * Copies blocks from wherever they are to `targets`, on `stream`. Reads of the source start at
   * once, and nothing is queued before `ready` resolves. It resolves when all is queued. Calls
   * take the staging in turn, so one's `ready` must not wait for a later one. The window must last
   * until the call has settled and the stream has run it.
   */
  ship(
    blocks: readonly number[],
    targets: readonly Memory[],
    stream: Stream,
    ready?: Promise<void>,
  ): Promise<void>;
  /** Call once all reads are done. Without a report, nothing is learnt and spares stay empty. */
  end(report?: WindowReport): void;
}

/** A contiguous run of slot memory, lent for other work. Its blocks live elsewhere meanwhile. */
export interface Loan {
  readonly memory: Memory;
  /** Call once all work on the memory is done. The cache then refills it in the background. */
  release(): void;
}

export type Place =
  | { readonly tier: "device"; readonly memory: Memory }
  | { readonly tier: "host"; readonly memory: HostMemory }
  | { readonly tier: "source" };

export interface CacheCounters {
  hits: number;
  misses: number;
  /** Blocks that were given a slot after opening. */
  exchanges: number;
  bytesToDevice: number;
  bytesToHost: number;
  hostCopyBytes: number;
  hostCopyBytesAvoided: number;
  /** Reads of blocks that were in neither a slot nor RAM. */
  sourceReads: number;
}

export interface ExpertCache {
  /** The block size of each pool, in order of first appearance. */
  readonly poolSizes: readonly number[];
  /**
   * One little-endian u64 a block, for kernels: the address of its slot; or the
   * device address of its pinned RAM plus 1; or 0 if the device cannot reach it.
   */
  readonly deviceTable: HostMemory;
  /** One u64 a block, for host code: the host address of its copy in RAM, or 0 if none. */
  readonly hostTable: HostMemory;
  readonly counters: Readonly<CacheCounters>;
  /** Valid until the current window ends. */
  locate(block: number): Place;
  /** A copy of one block, from whichever tier has it. */
  read(block: number): Promise<Uint8Array>;
  /** How much the policy wants the block in a slot; only the order means anything. */
  score(block: number): number;
  /** Publishes the changes that are ready, and opens a window. Quick, and never waits. */
  begin(): CacheWindow;
  /** Between windows, does most of the next `begin`'s work now. Optional. */
  prepare(): void;
  /**
   * The policy's work: learns from ended windows, picks victims for the next spares, starts their
   * write-backs and any refills. Meant to run while the device works on an open window.
   */
  maintain(): void;
  /** Teaches the policy of reads that happened outside windows, without counting them. */
  observe(used: ArrayLike<number>, tokens: number): void;
  /** The same for a long stretch of tokens, as each block's number of reads. Only RAM heeds it. */
  observeTotals(reads: ArrayLike<number>, tokens: number): void;
  /** Says that no window is coming soon. Until one does, slots and RAM take in better blocks. */
  idle(): void;
  /** Promotes each newcomer into its victim's slot, and commits. Waits for open windows. */
  exchange(
    pairs: readonly { newcomer: number; victim: number }[],
    signal?: AbortSignal,
  ): Promise<void>;
  /** Empties `bytes` of the slots from `offset`, between windows. Loans must not overlap. */
  lend(bytes: number, offset?: number): Promise<Loan>;
  /** Resolves when no copy is in flight and all are committed. Call between windows. */
  settle(): Promise<void>;
  /** Throws unless every slot and buffer has one owner and the tables agree. Slow. */
  checkInvariants(): void;
  /** Drains both streams, then frees everything. */
  close(): Promise<void>;
}
