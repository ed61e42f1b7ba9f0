// Everything that a model's parts ask for: weights, experts, recurrent state and caches.
// The memory plan adds it up, and the loader then gives each request its address.

import { Arena, type Pointer } from "../ops/memory.ts";
import { KV8, KV_F16, KV_F32, MAX_WINDOW, PAGE_POSITIONS } from "../ops/native.gen.ts";
import type {
  ExpertBank,
  History,
  HyperConnection,
  Matrix,
  Table,
  VectorCache,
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

export interface StoredTable extends Table {
  readonly matrix: StoredMatrix;
}

export interface StoredConnection extends HyperConnection {
  readonly down: StoredMatrix;
  readonly up: StoredMatrix;
}

export interface StoredBank extends ExpertBank {
  readonly gate: ExpertBank["gate"] & { matrix: StoredMatrix };
  readonly up: StoredBank["gate"];
  readonly down: StoredBank["gate"];
}

export type KvFormat = NonNullable<RuntimeOptions["kv"]>;

const KV_FORMATS: Record<KvFormat, { format: number; bytes: (width: number) => number }> = {
  f32: { format: KV_F32, bytes: (width) => 4 * width },
  f16: { format: KV_F16, bytes: (width) => 2 * width },
  q8: { format: KV8, bytes: (width) => width + Math.ceil(width / 128) * 8 },
};

export class Blueprint {
  readonly dense = new Set<StoredMatrix>();
  readonly vectors: Vector[] = [];
  readonly tables: StoredTable[] = [];
  readonly connections: StoredConnection[] = [];
  readonly banks: StoredBank[] = [];
  /** The recurrent state. Unlike the KV cache, it cannot be cut back to an earlier position. */
  readonly state = new Arena();
  /** One page of the KV cache. */
  readonly page = new Arena();
  /** The positions to a block, in each of the indexers. */
  readonly blockSizes = new Set<number>();

  constructor(
    readonly contextLength: number,
    readonly kv: KvFormat,
    /**
     * The token id that the embedding tables look up at a picture's positions. Undefined without a
     * projector.
     */
    readonly pictureToken?: number,
  ) {}

  get seesPictures(): boolean {
    return this.pictureToken !== undefined;
  }

  get expertCount(): number {
    return this.banks.reduce((count, bank) => count + bank.experts, 0);
  }

  get stateBytes(): number {
    return this.state.isEmpty ? 0 : this.state.bytes;
  }

  /** Of the KV cache, for so many positions. */
  keyBytes(positions = this.contextLength): number {
    return Math.ceil(positions / PAGE_POSITIONS) * this.page.bytes;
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

  /** With a vector for each head and every `ratio` positions. */
  cache(heads: number, width: number, kv = this.kv, ratio = 1): VectorCache {
    const { format, bytes } = KV_FORMATS[kv];
    const headBytes = bytes(width);
    const { page } = this;
    return {
      data: page.reserve(heads * Math.ceil(PAGE_POSITIONS / ratio) * headBytes),
      format,
      headBytes,
      get pageBytes() {
        return page.bytes;
      },
    };
  }
}
