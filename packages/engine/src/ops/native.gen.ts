// Written by `pnpm contracts` from native/, where each name is explained. Do not edit.

import type { Pointer } from "./memory.ts";

export const MAX_WINDOW = 8;
export const MAX_STREAMS = 8;
export const MAX_PROJECTIONS = 5;
export const PAGE_POSITIONS = 16;
export const KV_F32 = 0;
export const KV_F16 = 1;
export const KV8 = 2;
export const BUCKETS = 128;
export const BUCKET_DEPTH = 8;
export const GROUP = 32;
export const MAX_EXPERTS = 1024;
export const MAX_USED = 16;
export const MAX_ROUTES = 128;
export const MAX_SPARES = 512;
export const MAX_SPARE_BUFFERS = 256;
export const WINDOW_SPLITS = 64;
export const TILE_SIDE = 128;
export const GEMM_BYTES = 98304;
export const TILE_BYTES = 50176;
export const FLASH_ROWS = 128;
export const FLASH_KEYS = 32;
export const PREPARED_TOKENS = 64;
export const STRIP_ROWS = 16;
export const STRIP_COLUMNS = 256;
export const MAX_TEAM_WARPS = 8;
export const TILE_ZEROS = 384;
export const TEAM_SUM_FLOATS = 260;
export const HYPER_WARPS = 10;
export const CHOOSE_THREADS = 1024;
export const PATCH_HEAD_WIDTH = 80;
export const IDENTITY = 0;
export const TANH_GELU = 1;
export const EXACT_GELU = 2;

/** Null leaves a field, or a whole struct, zero. */
export interface Structs {
  Activations: {
    readonly values: Pointer | null;
    readonly rounded: Pointer | null;
    readonly width: number | boolean;
  };
  AddArgs: {
    readonly y: Pointer | null;
    readonly residual: Structs["Residual"] | null;
    readonly width: number | boolean;
  };
  AnswersArgs: {
    readonly misses: Pointer | null;
    readonly answers: Pointer | null;
    readonly outputs: Pointer | null;
    readonly width: number | boolean;
  };
  AttentionArgs: {
    readonly places: Pointer | null;
    readonly q: Pointer | null;
    readonly k: Pointer | null;
    readonly v: Pointer | null;
    readonly qNorm: Pointer | null;
    readonly kNorm: Pointer | null;
    readonly rope: Structs["Rope"] | null;
    readonly keys: Structs["VectorCache"] | null;
    readonly values: Structs["VectorCache"] | null;
    readonly indexer: Structs["Indexer"] | null;
    readonly out: Pointer | null;
    readonly tokens: number | boolean;
    readonly heads: number | boolean;
    readonly kvHeads: number | boolean;
    readonly width: number | boolean;
    readonly gated: number | boolean;
    readonly scale: number;
    readonly epsilon: number;
  };
  AttentionLaunch: {
    readonly op: Structs["AttentionArgs"] | null;
    readonly queries: Pointer | null;
    readonly indexQueries: Pointer | null;
    readonly scores: Pointer | null;
    readonly chosen: Pointer | null;
    readonly partials: Pointer | null;
    readonly totals: Pointer | null;
    readonly out: Structs["Activations"] | null;
    readonly first: number | boolean;
    readonly count: number | boolean;
    readonly maxBlocks: number | boolean;
    readonly splits: number | boolean;
  };
  BiasArgs: {
    readonly x: Pointer | null;
    readonly bias: Pointer | null;
    readonly tokens: number | boolean;
    readonly width: number | boolean;
    readonly activation: number | boolean;
  };
  CacheView: {
    readonly deviceTable: Pointer | null;
    readonly hostTable: Pointer | null;
    readonly spares: Pointer | null;
    readonly fetchCounts: Pointer | null;
    readonly fetched: Pointer | null;
  };
  CandidatesArgs: {
    readonly logits: Pointer | null;
    readonly ids: Pointer | null;
    readonly best: Pointer | null;
    readonly sums: Pointer | null;
    readonly tokens: number | boolean;
    readonly vocabulary: number | boolean;
  };
  ConvertArgs: {
    readonly matrix: Structs["Matrix"] | null;
    readonly out: Pointer | null;
  };
  Coordinates: {
    readonly time: number | boolean;
    readonly row: number | boolean;
    readonly column: number | boolean;
  };
  CopyArgs: {
    readonly source: Pointer | null;
    readonly target: Pointer | null;
    readonly bytes: number | boolean;
  };
  DeltaNetArgs: {
    readonly places: Pointer | null;
    readonly qkv: Pointer | null;
    readonly z: Pointer | null;
    readonly beta: Pointer | null;
    readonly alpha: Pointer | null;
    readonly conv: Pointer | null;
    readonly dtBias: Pointer | null;
    readonly a: Pointer | null;
    readonly norm: Pointer | null;
    readonly history: Structs["History"] | null;
    readonly state: Pointer | null;
    readonly kept: Pointer | null;
    readonly out: Pointer | null;
    readonly tokens: number | boolean;
    readonly deferred: number | boolean;
    readonly keyHeads: number | boolean;
    readonly heads: number | boolean;
    readonly width: number | boolean;
    readonly taps: number | boolean;
    readonly siluGate: number | boolean;
    readonly grouped: number | boolean;
    readonly epsilon: number;
  };
  DeltaPrefillLaunch: {
    readonly op: Structs["DeltaNetArgs"] | null;
    readonly mixed: Pointer | null;
    readonly rates: Pointer | null;
  };
  DeltaWindowLaunch: {
    readonly op: Structs["DeltaNetArgs"] | null;
    readonly out: Structs["Activations"] | null;
  };
  DraftInputArgs: {
    readonly places: Pointer | null;
    readonly embedding: Pointer | null;
    readonly hidden: Pointer | null;
    readonly embeddingNorm: Pointer | null;
    readonly hiddenNorm: Pointer | null;
    readonly history: Structs["History"] | null;
    readonly out: Pointer | null;
    readonly tokens: number | boolean;
    readonly streams: number | boolean;
    readonly width: number | boolean;
    readonly epsilon: number;
  };
  EmbedArgs: {
    readonly table: Structs["Matrix"] | null;
    readonly out: Pointer | null;
    readonly copies: number | boolean;
    readonly scale: number;
  };
  ExpertBank: {
    readonly gate: Structs["ExpertPart"] | null;
    readonly up: Structs["ExpertPart"] | null;
    readonly down: Structs["ExpertPart"] | null;
    readonly experts: number | boolean;
    readonly firstBlock: number | boolean;
    readonly blockBytes: number | boolean;
    readonly index: number | boolean;
  };
  ExpertPart: {
    readonly matrix: Structs["Matrix"] | null;
    readonly fileStride: number;
    readonly offset: number;
  };
  ExpertTile: {
    readonly block: Pointer | null;
    readonly first: number | boolean;
    readonly count: number | boolean;
  };
  ExpertsArgs: {
    readonly x: Pointer | null;
    readonly logits: Pointer | null;
    readonly bank: Structs["ExpertBank"] | null;
    readonly shared: Structs["SharedExpert"] | null;
    readonly cache: Structs["CacheView"] | null;
    readonly residual: Structs["Residual"] | null;
    readonly routes: Pointer | null;
    readonly shares: Pointer | null;
    readonly tokens: number | boolean;
    readonly used: number | boolean;
  };
  ExpertsPrefillLaunch: {
    readonly op: Structs["ExpertsArgs"] | null;
    readonly x: Structs["Activations"] | null;
    readonly order: Pointer | null;
    readonly tiles: Pointer | null;
    readonly hidden: Structs["Activations"] | null;
    readonly outputs: Pointer | null;
    readonly shared: Pointer | null;
    readonly down: number | boolean;
  };
  ExpertsWindowLaunch: {
    readonly op: Structs["ExpertsArgs"] | null;
    readonly handOff: Structs["HandOff"] | null;
    readonly plan: Pointer | null;
    readonly x: Structs["Activations"] | null;
    readonly outputs: Pointer | null;
    readonly routed: Structs["TiledExpert"] | null;
    readonly shared: Structs["TiledExpert"] | null;
  };
  FlashLaunch: {
    readonly places: Pointer | null;
    readonly queries: Pointer | null;
    readonly keys: Structs["VectorCache"] | null;
    readonly values: Structs["VectorCache"] | null;
    readonly gates: Pointer | null;
    readonly out: Pointer | null;
    readonly tokens: number | boolean;
    readonly heads: number | boolean;
    readonly kvHeads: number | boolean;
    readonly width: number | boolean;
    readonly scale: number;
  };
  GateArgs: {
    readonly gate: Pointer | null;
    readonly up: Pointer | null;
    readonly out: Pointer | null;
    readonly count: number | boolean;
  };
  GemmArgs: {
    readonly x: Pointer | null;
    readonly matrices: readonly (Structs["Matrix"] | null)[];
    readonly outs: readonly (Pointer | null)[];
    readonly tokens: number | boolean;
  };
  HandOff: {
    readonly mailbox: Pointer | null;
    readonly inputs: Pointer | null;
    readonly outputs: Pointer | null;
    readonly waitMilliseconds: number | boolean;
  };
  History: {
    readonly rows: Pointer | null;
    readonly length: number | boolean;
  };
  HostTiers: {
    readonly hostTable: Pointer | null;
    readonly copyFunction: Pointer | null;
    readonly spares: Pointer | null;
    readonly overflow: Pointer | null;
    readonly pools: number | boolean;
  };
  HyperMixArgs: {
    readonly residual: Pointer | null;
    readonly norm: Pointer | null;
    readonly down: Structs["Matrix"] | null;
    readonly up: Structs["Matrix"] | null;
    readonly inject: Structs["Matrix"] | null;
    readonly out: Pointer | null;
    readonly gains: Pointer | null;
    readonly tokens: number | boolean;
    readonly streams: number | boolean;
    readonly width: number | boolean;
    readonly epsilon: number;
  };
  HyperPrefillLaunch: {
    readonly op: Structs["HyperMixArgs"] | null;
    readonly normed: Pointer | null;
    readonly low: Pointer | null;
    readonly injected: Pointer | null;
    readonly activated: Pointer | null;
    readonly out: Structs["Activations"] | null;
  };
  HyperWindowLaunch: {
    readonly op: Structs["HyperMixArgs"] | null;
    readonly partials: Pointer | null;
    readonly inverses: Pointer | null;
    readonly out: Structs["Activations"] | null;
    readonly downRows: number | boolean;
    readonly upLanes: number | boolean;
  };
  Indexer: {
    readonly q: Pointer | null;
    readonly k: Pointer | null;
    readonly qNorm: Pointer | null;
    readonly kNorm: Pointer | null;
    readonly history: Structs["History"] | null;
    readonly keys: Structs["VectorCache"] | null;
    readonly heads: number | boolean;
    readonly width: number | boolean;
    readonly ratio: number | boolean;
    readonly budget: number | boolean;
  };
  LayerNormArgs: {
    readonly x: Pointer | null;
    readonly gain: Pointer | null;
    readonly bias: Pointer | null;
    readonly out: Pointer | null;
    readonly tokens: number | boolean;
    readonly width: number | boolean;
    readonly epsilon: number;
  };
  Mailbox: {
    readonly posted: number | boolean;
    readonly bank: number | boolean;
    readonly used: number | boolean;
    readonly count: number | boolean;
    readonly misses: readonly (Structs["Miss"] | null)[];
    readonly served: number | boolean;
    readonly timedOut: number | boolean;
  };
  Matrix: {
    readonly data: Pointer | null;
    readonly format: number | boolean;
    readonly rows: number | boolean;
    readonly columns: number | boolean;
    readonly rowBytes: number | boolean;
  };
  Miss: {
    readonly expert: number | boolean;
    readonly route: number | boolean;
  };
  MissedExpertsArgs: {
    readonly x: Pointer | null;
    readonly bank: Structs["ExpertBank"] | null;
    readonly hostTable: Pointer | null;
    readonly misses: Pointer | null;
    readonly outputs: Pointer | null;
    readonly count: number | boolean;
    readonly tokens: number | boolean;
    readonly used: number | boolean;
  };
  NgramLaunch: {
    readonly op: Structs["NgramMixArgs"] | null;
    readonly matches: Pointer | null;
    readonly normed: Pointer | null;
  };
  NgramMixArgs: {
    readonly places: Pointer | null;
    readonly residual: Pointer | null;
    readonly key: Pointer | null;
    readonly value: Pointer | null;
    readonly normKey: Pointer | null;
    readonly normQuery: Pointer | null;
    readonly normConv: Pointer | null;
    readonly conv: Pointer | null;
    readonly history: Structs["History"] | null;
    readonly tokens: number | boolean;
    readonly streams: number | boolean;
    readonly width: number | boolean;
    readonly taps: number | boolean;
    readonly dilation: number | boolean;
    readonly epsilon: number;
  };
  NormArgs: {
    readonly x: Pointer | null;
    readonly gain: Pointer | null;
    readonly out: Pointer | null;
    readonly tokens: number | boolean;
    readonly width: number | boolean;
    readonly epsilon: number;
  };
  NormLaunch: {
    readonly op: Structs["NormArgs"] | null;
    readonly out: Structs["Activations"] | null;
  };
  PatchAttentionArgs: {
    readonly qkv: Pointer | null;
    readonly grid: Structs["PatchGrid"] | null;
    readonly out: Pointer | null;
    readonly heads: number | boolean;
    readonly width: number | boolean;
  };
  PatchGrid: {
    readonly columns: number | boolean;
    readonly rows: number | boolean;
  };
  PatchStoreLaunch: {
    readonly op: Structs["PatchAttentionArgs"] | null;
    readonly queries: Pointer | null;
    readonly keys: Structs["VectorCache"] | null;
    readonly values: Structs["VectorCache"] | null;
  };
  PatchesArgs: {
    readonly pixels: Pointer | null;
    readonly table: Pointer | null;
    readonly grid: Structs["PatchGrid"] | null;
    readonly values: Pointer | null;
    readonly positions: Pointer | null;
    readonly side: number | boolean;
    readonly tableSide: number | boolean;
    readonly width: number | boolean;
    readonly means: readonly (number)[];
    readonly deviations: readonly (number)[];
  };
  PickArgs: {
    readonly x: Pointer | null;
    readonly columns: Pointer | null;
    readonly out: Pointer | null;
    readonly tokens: number | boolean;
    readonly xWidth: number | boolean;
    readonly width: number | boolean;
  };
  Place: {
    readonly position: number | boolean;
    readonly before: number | boolean;
    readonly pending: number | boolean;
    readonly firstPage: number | boolean;
    readonly state: number;
    readonly shift: Structs["Coordinates"] | null;
    readonly blockShift: Structs["Coordinates"] | null;
  };
  ProjectAddArgs: {
    readonly x: Pointer | null;
    readonly matrix: Structs["Matrix"] | null;
    readonly residual: Structs["Residual"] | null;
    readonly tokens: number | boolean;
  };
  ProjectArgs: {
    readonly x: Pointer | null;
    readonly matrices: readonly (Structs["Matrix"] | null)[];
    readonly outs: readonly (Pointer | null)[];
    readonly count: number | boolean;
    readonly tokens: number | boolean;
  };
  ProjectLaunch: {
    readonly op: Structs["ProjectArgs"] | null;
    readonly tilings: readonly (Structs["RowTiling"] | null)[];
    readonly residual: Structs["Residual"] | null;
    readonly x: Structs["Activations"] | null;
  };
  ProjectPrefillLaunch: {
    readonly op: Structs["ProjectArgs"] | null;
    readonly residual: Structs["Residual"] | null;
    readonly x: Structs["Activations"] | null;
  };
  RememberArgs: {
    readonly places: Pointer | null;
    readonly rows: Pointer | null;
    readonly history: Structs["History"] | null;
    readonly tokens: number | boolean;
    readonly width: number | boolean;
  };
  Residual: {
    readonly data: Pointer | null;
    readonly gains: Pointer | null;
    readonly streams: number | boolean;
    readonly scale: number;
  };
  Rope: {
    readonly frequencies: Pointer | null;
    readonly pairs: number | boolean;
    readonly adjacent: number | boolean;
    readonly magnitude: number;
    readonly rowPairs: number | boolean;
    readonly columnPairs: number | boolean;
  };
  RouteJob: {
    readonly source: Pointer | null;
    readonly keep: Pointer | null;
    readonly next: number | boolean;
    readonly onCpu: number | boolean;
  };
  RoutePlan: {
    readonly jobs: readonly (Structs["RouteJob"] | null)[];
    readonly ticket: number | boolean;
    readonly givenUp: number | boolean;
  };
  RowTiling: {
    readonly firstBlock: number | boolean;
    readonly blocks: number | boolean;
    readonly tokens: number | boolean;
    readonly passBytes: number | boolean;
    readonly early: number | boolean;
    readonly teams: number | boolean;
    readonly parts: number | boolean;
    readonly lanes: number | boolean;
    readonly warps: number | boolean;
    readonly depth: number | boolean;
  };
  SharedExpert: {
    readonly gate: Structs["Matrix"] | null;
    readonly up: Structs["Matrix"] | null;
    readonly down: Structs["Matrix"] | null;
    readonly logits: Pointer | null;
  };
  SpareBuffers: {
    readonly blockBytes: number | boolean;
    readonly offered: number | boolean;
    readonly taken: number | boolean;
    readonly buffers: readonly (number)[];
    readonly blocks: readonly (number | boolean)[];
  };
  Spares: {
    readonly offered: number | boolean;
    readonly taken: number | boolean;
    readonly slots: readonly (number)[];
  };
  StampArgs: {
    readonly nanoseconds: Pointer | null;
  };
  TiledExpert: {
    readonly gate: Structs["TiledPart"] | null;
    readonly up: Structs["TiledPart"] | null;
    readonly down: Structs["TiledPart"] | null;
    readonly hidden: Structs["Activations"] | null;
  };
  TiledPart: {
    readonly matrix: Structs["Matrix"] | null;
    readonly offset: number;
    readonly blocks: number | boolean;
    readonly warpRows: number | boolean;
    readonly leastLanes: number | boolean;
    readonly inputAt: number | boolean;
    readonly rowsAt: number | boolean;
  };
  VectorCache: {
    readonly data: Pointer | null;
    readonly format: number | boolean;
    readonly headBytes: number | boolean;
    readonly pageBytes: number | boolean;
  };
}

/** Each kernel, by its file in native/cuda and its name, and the struct that it takes. */
export const KERNELS = {
  "attention/attention_64": "AttentionLaunch",
  "attention/attention_128": "AttentionLaunch",
  "attention/attention_256": "AttentionLaunch",
  "attention/attention_finish": "AttentionLaunch",
  "attention/attention_merge": "AttentionLaunch",
  "attention_store/attention_store": "AttentionLaunch",
  "convert/embed": "EmbedArgs",
  "convert/weights_to_bf16": "ConvertArgs",
  "convert/floats_to_bf16": "ConvertArgs",
  "convert/weights_to_q8": "ConvertArgs",
  "delta_net/delta_prepare": "DeltaPrefillLaunch",
  "delta_net/delta_window_32": "DeltaWindowLaunch",
  "delta_net/delta_window_64": "DeltaWindowLaunch",
  "delta_net/delta_window_128": "DeltaWindowLaunch",
  "delta_net/delta_scan_32": "DeltaPrefillLaunch",
  "delta_net/delta_scan_64": "DeltaPrefillLaunch",
  "delta_net/delta_scan_128": "DeltaPrefillLaunch",
  "delta_net/delta_finish": "DeltaPrefillLaunch",
  "experts_prefill/experts_prefill": "ExpertsPrefillLaunch",
  "experts_window/experts_up": "ExpertsWindowLaunch",
  "experts_window/experts_down": "ExpertsWindowLaunch",
  "flash/flash_64": "FlashLaunch",
  "flash/flash_patches": "FlashLaunch",
  "flash/flash_128": "FlashLaunch",
  "flash/flash_256": "FlashLaunch",
  "gemm/gemm": "GemmArgs",
  "hyper_bf16/hyper_down_1": "HyperWindowLaunch",
  "hyper_bf16/hyper_down_4": "HyperWindowLaunch",
  "hyper_bf16/hyper_down_8": "HyperWindowLaunch",
  "hyper_bf16/hyper_up_1": "HyperWindowLaunch",
  "hyper_bf16/hyper_up_4": "HyperWindowLaunch",
  "hyper_bf16/hyper_up_8": "HyperWindowLaunch",
  "hyper_prefill/hyper_norm": "HyperPrefillLaunch",
  "hyper_prefill/hyper_activate": "HyperPrefillLaunch",
  "hyper_prefill/hyper_blend": "HyperPrefillLaunch",
  "hyper_window/hyper_down_1": "HyperWindowLaunch",
  "hyper_window/hyper_down_4": "HyperWindowLaunch",
  "hyper_window/hyper_up_1": "HyperWindowLaunch",
  "hyper_window/hyper_up_4": "HyperWindowLaunch",
  "indexer/index_scores": "AttentionLaunch",
  "indexer/index_choose": "AttentionLaunch",
  "ngram/ngram_match": "NgramLaunch",
  "ngram/ngram_add": "NgramLaunch",
  "pack/pack": "ConvertArgs",
  "pictures/cut_patches": "PatchesArgs",
  "pictures/layer_norm": "LayerNormArgs",
  "pictures/add_bias": "BiasArgs",
  "pictures/patch_store": "PatchStoreLaunch",
  "project/project_2": "ProjectLaunch",
  "project/project_4": "ProjectLaunch",
  "project/project_8": "ProjectLaunch",
  "project_prefill/project_stored": "ProjectPrefillLaunch",
  "project_prefill/project_packed": "ProjectPrefillLaunch",
  "routing/route_prefill": "ExpertsArgs",
  "routing/route_window": "ExpertsWindowLaunch",
  "routing/take_answers": "AnswersArgs",
  "routing/combine_window": "ExpertsWindowLaunch",
  "routing/combine_prefill": "ExpertsPrefillLaunch",
  "rows/norm_rows": "NormLaunch",
  "rows/round_rows": "Activations",
  "rows/draft_input": "DraftInputArgs",
  "rows/gate_rows": "GateArgs",
  "rows/pick_columns": "PickArgs",
  "rows/add_rows": "AddArgs",
  "rows/remember": "RememberArgs",
  "rows/candidates": "CandidatesArgs",
  "rows/copy_bytes": "CopyArgs",
  "rows/stamp": "StampArgs",
} as const;
