// The operations as a backend receives them. The headers in native/common say what each computes;
// the names here are theirs.

import type { TensorType } from "@moraine/gguf";
import type { Arena, HostRegion, Pointer, Region, Tensor } from "./memory.ts";

export interface Matrix {
  /** Its name in the file, less the layer. */
  readonly role: string;
  readonly data: Pointer;
  readonly type: TensorType;
  readonly format: number;
  readonly rows: number;
  readonly columns: number;
  readonly rowBytes: number;
  /** Only Project and ProjectAdd read it, so a backend may keep it in an order of its own. */
  readonly isProjection?: boolean;
}

/** A matrix that stays in the file. The host gathers the rows that a pass needs. */
export interface Table {
  readonly matrix: Matrix;
  readonly rowsPerToken: number;
  /** The rows for positions `first` to `end`, a token after another. */
  rows(tokenAt: (position: number) => number, first: number, end: number): Float64Array;
}

export interface HyperConnection {
  /** Connections are numbered in the order of a forward pass. */
  readonly index: number;
  readonly norm: Pointer;
  readonly down: Matrix;
  readonly up: Matrix;
  readonly inject: Matrix | null;
  readonly streams: number;
  readonly width: number;
  readonly epsilon: number;
}

export interface History {
  readonly rows: Region;
  readonly length: number;
}

export interface Residual {
  readonly data: Tensor;
  readonly gains: Tensor | null;
  readonly streams: number;
  readonly scale: number;
}

export interface VectorCache {
  readonly data: Region;
  readonly format: number;
  readonly headBytes: number;
  readonly pageBytes: number;
}

export interface Rope {
  readonly frequencies: Pointer;
  readonly pairs: number;
  readonly adjacent: boolean;
  readonly magnitude: number;
  readonly rowPairs: number;
  readonly columnPairs: number;
}

export interface ExpertPart {
  readonly matrix: Matrix;
  readonly fileStride: number;
  readonly offset: number;
}

export interface ExpertBank {
  readonly gate: ExpertPart;
  readonly up: ExpertPart;
  readonly down: ExpertPart;
  readonly experts: number;
  readonly used: number;
  readonly firstBlock: number;
  readonly blockBytes: number;
  readonly index: number;
}

export interface CacheView {
  readonly deviceTable: Pointer;
  readonly hostTable: Pointer;
  readonly spares: Pointer | null;
  readonly fetchCounts: Pointer | null;
  readonly fetched: Pointer | null;
}

export interface NgramLayer {
  readonly normKey: Pointer;
  readonly normQuery: Pointer;
  readonly normConv: Pointer;
  readonly conv: Pointer;
  readonly history: History;
  readonly streams: number;
  readonly width: number;
  readonly taps: number;
  readonly dilation: number;
  readonly epsilon: number;
}

export interface DeltaNetLayer {
  readonly conv: Pointer;
  readonly dtBias: Pointer;
  readonly a: Pointer;
  readonly norm: Pointer;
  readonly history: History;
  readonly state: Region;
  readonly kept: Region;
  readonly keyHeads: number;
  readonly heads: number;
  readonly width: number;
  readonly taps: number;
  readonly siluGate: boolean;
  readonly grouped: boolean;
  readonly epsilon: number;
}

export interface IndexerLayer {
  readonly qNorm: Pointer;
  readonly kNorm: Pointer;
  readonly history: History;
  readonly keys: VectorCache;
  readonly heads: number;
  readonly width: number;
  readonly ratio: number;
  readonly budget: number;
  /** The blocks of a full context. */
  readonly maxBlocks: number;
}

export interface AttentionLayer {
  readonly qNorm: Pointer | null;
  readonly kNorm: Pointer | null;
  readonly rope: Rope;
  readonly keys: VectorCache;
  readonly values: VectorCache;
  readonly indexer: IndexerLayer | null;
  readonly heads: number;
  readonly kvHeads: number;
  readonly width: number;
  readonly gated: boolean;
  readonly scale: number;
  readonly epsilon: number;
}

export interface DraftLayer {
  readonly embeddingNorm: Pointer;
  readonly hiddenNorm: Pointer;
  readonly history: History;
  readonly streams: number;
  readonly width: number;
  readonly epsilon: number;
}

export interface SharedExpert {
  readonly gate: Matrix;
  readonly up: Matrix;
  readonly down: Matrix;
  readonly logits: Tensor | null;
}

type Tensors<Name extends string> = Readonly<Record<Name, Tensor>>;
type Numbers<Name extends string> = Readonly<Record<Name, number>>;
type Matrices<Name extends string> = Readonly<Record<Name, Matrix>>;

/** Some tokens of a pass, and where each stands. */
export interface Placed {
  readonly places: Pointer;
  readonly tokens: number;
}

/** A picture's size, in patches or in tokens. */
export type Grid = Numbers<"columns" | "rows">;

export interface Patching extends Numbers<"side" | "tableSide"> {
  readonly means: readonly number[];
  readonly deviations: readonly number[];
}

export interface PictureOperations {
  Patches: Patching &
    Tensors<"table" | "values" | "positions"> & { pixels: Pointer; grid: Grid; width: number };
  LayerNorm: Operations["Norm"] & { bias: Pointer };
  Bias: Tensors<"x"> & Numbers<"tokens" | "width" | "activation"> & { bias: Pointer };
  PatchAttention: Tensors<"qkv" | "out"> & Numbers<"heads" | "width"> & { grid: Grid };
}

export interface Operations extends PictureOperations {
  Embed: Matrices<"table"> & Tensors<"out"> & Numbers<"copies" | "scale">;
  Norm: Tensors<"x" | "out"> & Numbers<"tokens" | "width" | "epsilon"> & { gain: Pointer };
  Project: Tensors<"x"> &
    Numbers<"count" | "tokens"> & { matrices: readonly Matrix[]; outs: readonly Tensor[] };
  ProjectAdd: Tensors<"x"> & Matrices<"matrix"> & Numbers<"tokens"> & { residual: Residual };
  Gate: Tensors<"gate" | "up" | "out"> & Numbers<"count">;
  Pick: Tensors<"x" | "out"> & Numbers<"tokens" | "xWidth" | "width"> & { columns: Pointer };
  HyperMix: Tensors<"residual" | "out" | "gains"> &
    Matrices<"down" | "up"> &
    Numbers<"tokens" | "streams" | "width" | "epsilon"> & { norm: Pointer; inject: Matrix | null };
  NgramMix: NgramLayer & Placed & Tensors<"residual" | "key" | "value">;
  DeltaNet: DeltaNetLayer &
    Placed &
    Tensors<"qkv" | "z" | "beta" | "out"> & { alpha: Tensor | null; deferred: boolean };
  Attention: Omit<AttentionLayer, "indexer"> &
    Placed &
    Tensors<"k" | "v"> & {
      q: Tensor | null;
      out: Tensor | null;
      indexer: (IndexerLayer & { q: Tensor | null; k: Tensor }) | null;
    };
  Experts: Tensors<"x" | "logits"> &
    Numbers<"tokens" | "used"> & {
      bank: ExpertBank;
      shared: SharedExpert | null;
      cache: CacheView | null;
      residual: Residual;
      routes: Region;
      shares: Region;
    };
  Remember: Placed & Tensors<"rows"> & Numbers<"width"> & { history: History };
  DraftInput: DraftLayer & Placed & Tensors<"embedding" | "out"> & { hidden: Tensor | null };
  Candidates: Tensors<"logits"> &
    Numbers<"tokens" | "vocabulary"> &
    Record<"ids" | "best" | "sums", Pointer>;
}

/** Records a pass for a backend. It needs no device: addresses are read only when it runs. */
export interface Recorder {
  readonly scratch: Arena;
  emit<Name extends keyof Operations>(name: Name, args: Operations[Name]): void;
  /** Copies `source` to the device when the program starts, and gives the copy's address. */
  input(source: HostRegion): Region;
  /** Host code that queues work of its own between two operations. Not in a window. */
  call(queue: () => void): void;
}
