// Everything that a model's parts ask for: weights, experts, recurrent state and caches.
// The memory plan adds it up, and the loader then gives each request its address.

import { Arena, type Pointer } from "../ops/memory.ts";
import {
  MAX_WINDOW,
  type ExpertBank,
  type History,
  type Matrix,
  type VectorCache,
} from "../ops/operations.ts";
import type { RuntimeOptions } from "../options.ts";

/** Bytes of a file, and the address at which kernels find them once loaded. */
export class Stored implements Pointer {
  address = 0;

  constructor(
    readonly file: string,
    readonly offset: number,
    readonly bytes: number,
  ) {}
}

export interface StoredMatrix extends Matrix {
  readonly data: Stored;
}

/** F32 values that kernels read: a small tensor of the file, or computed ones. */
export interface Vector extends Pointer {
  readonly length: number;
  readonly source: Float32Array | { stored: Stored; decode(bytes: Uint8Array): Float32Array };
  address: number;
}

/** A matrix that stays in the file. The host gathers the rows that a pass needs. */
export interface Table {
  readonly matrix: StoredMatrix;
  readonly rowsPerToken: number;
  /** The rows for positions `first` to `end`, a token after another. */
  rows(tokenAt: (position: number) => number, first: number, end: number): Float64Array;
}

export interface HyperConnection {
  /** Connections are numbered in the order of a forward pass. */
  readonly index: number;
  readonly norm: Pointer;
  readonly down: StoredMatrix;
  readonly up: StoredMatrix;
  readonly inject: Matrix | null;
  readonly streams: number;
  readonly width: number;
  readonly epsilon: number;
}

export interface StoredBank extends ExpertBank {
  readonly gate: ExpertBank["gate"] & { matrix: StoredMatrix };
  readonly up: StoredBank["gate"];
  readonly down: StoredBank["gate"];
}

/** A cache that grows by `entryBytes` every `ratio` positions. */
export interface GrowingCache extends VectorCache {
  readonly entryBytes: number;
  readonly ratio: number;
}

export type KvFormat = NonNullable<RuntimeOptions["kv"]>;

export const KV_FORMATS: Record<KvFormat, { format: number; bytes: (width: number) => number }> = {
  f32: { format: 0, bytes: (width) => 4 * width },
  f16: { format: 1, bytes: (width) => 2 * width },
  q8: { format: 2, bytes: (width) => width + Math.ceil(width / 128) * 8 },
};

export class Blueprint {
  readonly dense = new Set<StoredMatrix>();
  readonly vectors: Vector[] = [];
  readonly tables: Table[] = [];
  readonly connections: HyperConnection[] = [];
  readonly banks: StoredBank[] = [];
  /** What cannot be cut back to an earlier position. */
  readonly state = new Arena();
  /** What can. */
  readonly cacheMemory = new Arena();
  readonly caches: GrowingCache[] = [];

  constructor(
    readonly contextLength: number,
    readonly kv: KvFormat,
  ) {}

  get expertCount(): number {
    return this.banks.reduce((count, bank) => count + bank.experts, 0);
  }

  vector(length: number, source: Vector["source"]): Pointer {
    const vector = { length, source, address: 0 };
    this.vectors.push(vector);
    return vector;
  }

  /** For an operation that looks `back` positions back. */
  history(back: number, width: number): History {
    const length = back + MAX_WINDOW;
    return { rows: this.state.reserve(4 * length * width), length };
  }

  cache(heads: number, width: number, kv = this.kv, ratio = 1): VectorCache {
    const { format, bytes } = KV_FORMATS[kv];
    const headBytes = bytes(width);
    const entryBytes = heads * headBytes;
    const data = this.cacheMemory.reserve(Math.ceil(this.contextLength / ratio) * entryBytes);
    const cache = { data, format, headBytes, entryBytes, ratio };
    this.caches.push(cache);
    return cache;
  }
}
