// What a model's forward pass calls. Each method finds room for its results and hands one
// operation to a recorder; nothing is computed here.

import { blockFormat } from "@moraine/gguf";
import {
  sliceRows,
  tensorAt,
  type HostRegion,
  type Pointer,
  type Region,
  type Tensor,
} from "./memory.ts";
import type {
  AttentionLayer,
  CacheView,
  DeltaNetLayer,
  DraftLayer,
  ExpertBank,
  History,
  HyperConnection,
  Matrix,
  NgramLayer,
  Placed,
  Recorder,
  Residual,
  SharedExpert,
  Table,
} from "./operations.ts";

/** Tokens for one call of an operation with state. They end where that state is to be saved. */
export interface Stretch extends Placed {
  readonly first: number;
  readonly save?: (state: Region) => void;
}

/** Floats that take the place of a table's rows, for some tokens from `first`. */
export interface GivenRows {
  readonly first: number;
  readonly tokens: number;
  readonly rows: HostRegion;
}

/**
 * The part of these rows that falls on `count` tokens from `start`, with positions counted from
 * there.
 */
export function clipRows(given: readonly GivenRows[], start: number, count: number): GivenRows[] {
  return given.flatMap(({ first, tokens, rows }) => {
    const [from, to] = [Math.max(first, start), Math.min(first + tokens, start + count)];
    if (from >= to) return [];
    const rowBytes = rows.bytes / tokens;
    const own = rows.part((from - first) * rowBytes, (to - from) * rowBytes);
    return { first: from - start, tokens: to - from, rows: own };
  });
}

/** What differs between a decode window and a prefill chunk. */
export interface Pass {
  readonly tokens: number;
  readonly stretches: readonly Stretch[];
  /** Whether the recurrent state waits to hear how many tokens were accepted. */
  readonly deferred: boolean;
  /** The pass's rows of a table, as the host gathered them. */
  gathered(table: Table): Pointer;
  /** Those of pictures. */
  given?(table: Table): readonly GivenRows[];
  /** Calls `read` with the copy of a connection's matrices that this pass uses. */
  withPair(connection: HyperConnection, read: (down: Matrix, up: Matrix) => void): void;
  routing(bank: ExpertBank): { cache: CacheView | null; routes: Region; shares: Region };
}

const F32 = { type: "F32", format: blockFormat("F32").id } as const;

type Each<List extends readonly unknown[], Item> = { -readonly [Index in keyof List]: Item };
type Rows = <T extends Tensor | null>(tensor: T) => T;

export class Ops {
  constructor(
    private readonly recorder: Recorder,
    private readonly pass: Pass,
  ) {}

  /** Tensors made in `body` end with it. */
  scope(body: () => void): void {
    this.recorder.scratch.scope(body);
  }

  embed(table: Table, copies = 1, scale = 1): Tensor {
    const columns = table.rowsPerToken * table.matrix.columns;
    const rowBytes = table.rowsPerToken * table.matrix.rowBytes;
    const rows = this.pass.tokens;
    const gathered = { ...table.matrix, data: this.pass.gathered(table), rows, columns, rowBytes };
    const out = this.tensor(copies * columns);
    this.recorder.emit("Embed", { table: gathered, out, copies, scale });
    for (const { first, tokens, rows: source } of this.pass.given?.(table) ?? []) {
      this.scope(() => {
        const floats = {
          ...F32,
          data: this.recorder.input(source),
          rows: tokens,
          rowBytes: 4 * columns,
        };
        const own = sliceRows(out, first, tokens);
        this.recorder.emit("Embed", {
          table: { ...gathered, ...floats },
          out: own,
          copies,
          scale: 1,
        });
      });
    }
    return out;
  }

  norm(x: Tensor, gain: Pointer, epsilon: number): Tensor {
    const out = this.tensor(x.width);
    this.recorder.emit("Norm", { x, gain, out, tokens: x.rows, width: x.width, epsilon });
    return out;
  }

  project<const List extends readonly Matrix[]>(x: Tensor, ...matrices: List): Each<List, Tensor> {
    const outs = matrices.map(({ rows }) => this.recorder.scratch.tensor(x.rows, rows));
    this.recorder.emit("Project", { x, matrices, outs, count: outs.length, tokens: x.rows });
    return outs as Each<List, Tensor>;
  }

  /** The logits, with the memory that the host can fetch them from. */
  head(x: Tensor, matrix: Matrix): { logits: Tensor; region: Region } {
    const region = this.recorder.scratch.reserve(4 * x.rows * matrix.rows);
    const logits = tensorAt(region, x.rows, matrix.rows);
    const projection = { x, matrices: [matrix], outs: [logits], count: 1, tokens: x.rows };
    this.recorder.emit("Project", projection);
    return { logits, region };
  }

  projectAdd(x: Tensor, matrix: Matrix, residual: Residual): void {
    this.recorder.emit("ProjectAdd", { x, matrix, residual, tokens: x.rows });
  }

  gate(gate: Tensor, up: Tensor): Tensor {
    const out = this.tensor(gate.width);
    this.recorder.emit("Gate", { gate, up, out, count: out.rows * out.width });
    return out;
  }

  /** The `width` entries of each row that `columns` lists. */
  pick(x: Tensor, columns: Pointer, width: number): Tensor {
    const out = this.tensor(width);
    this.recorder.emit("Pick", { x, columns, out, tokens: x.rows, xWidth: x.width, width });
    return out;
  }

  hyperMix(residual: Tensor, connection: HyperConnection): { input: Tensor; gains: Tensor } {
    const out = this.tensor(connection.width);
    const gains = this.tensor(connection.streams);
    this.pass.withPair(connection, (down, up) => {
      const tokens = this.pass.tokens;
      this.recorder.emit("HyperMix", { ...connection, residual, down, up, out, gains, tokens });
    });
    return { input: out, gains };
  }

  ngramMix(layer: NgramLayer, residual: Tensor, key: Tensor, value: Tensor): void {
    this.advance([layer.history.rows], (placed, rows) => {
      const inputs = { residual: rows(residual), key: rows(key), value: rows(value) };
      this.recorder.emit("NgramMix", { ...layer, ...placed, ...inputs });
    });
  }

  /** Without `alpha`, `beta` holds both. */
  deltaNet(
    layer: DeltaNetLayer,
    qkv: Tensor,
    z: Tensor,
    beta: Tensor,
    alpha: Tensor | null,
  ): Tensor {
    const out = this.tensor(z.width);
    this.advance([layer.history.rows, layer.state], (placed, rows) => {
      const inputs = { qkv: rows(qkv), z: rows(z), beta: rows(beta), alpha: rows(alpha) };
      const deferred = this.pass.deferred;
      this.recorder.emit("DeltaNet", { ...layer, ...placed, ...inputs, out: rows(out), deferred });
    });
    return out;
  }

  /** Without queries it only fills the caches. */
  attend(
    layer: AttentionLayer,
    stored: { k: Tensor; v: Tensor; indexK: Tensor | null },
    queries?: { q: Tensor; indexQ: Tensor | null },
  ): Tensor | null {
    const { indexer } = layer;
    const out = queries ? this.tensor(layer.heads * layer.width) : null;
    this.advance(indexer ? [indexer.history.rows] : [], (placed, rows) => {
      this.recorder.emit("Attention", {
        ...layer,
        ...placed,
        q: rows(queries?.q ?? null),
        k: rows(stored.k),
        v: rows(stored.v),
        out: rows(out),
        indexer: indexer && {
          ...indexer,
          q: rows(queries?.indexQ ?? null),
          k: rows(stored.indexK!),
        },
      });
    });
    return out;
  }

  experts(
    bank: ExpertBank,
    x: Tensor,
    logits: Tensor,
    shared: SharedExpert | null,
    residual: Residual,
  ): void {
    const shape = { tokens: this.pass.tokens, used: bank.used };
    const routing = this.pass.routing(bank);
    this.recorder.emit("Experts", { bank, x, logits, shared, residual, ...shape, ...routing });
  }

  remember(history: History, tensor: Tensor): void {
    this.advance([history.rows], (placed, rows) => {
      this.recorder.emit("Remember", {
        ...placed,
        rows: rows(tensor),
        history,
        width: tensor.width,
      });
    });
  }

  /** A row for each token and stream. It remembers `hidden`, which may be null for one token. */
  draftInput(layer: DraftLayer, embedding: Tensor, hidden: Tensor | null): Tensor {
    const { history, streams, width } = layer;
    const out = this.tensor(streams * 2 * width);
    this.advance(hidden ? [history.rows] : [], (placed, rows) => {
      const tensors = { embedding: rows(embedding), hidden: rows(hidden), out: rows(out) };
      this.recorder.emit("DraftInput", { ...layer, ...placed, ...tensors });
      if (!hidden) return;
      this.recorder.emit("Remember", {
        ...placed,
        rows: rows(hidden),
        history,
        width: hidden.width,
      });
    });
    return tensorAt(out, out.rows * streams, 2 * width);
  }

  /** The same numbers, a row to a token. */
  byToken(tensor: Tensor): Tensor {
    return tensorAt(tensor, this.pass.tokens, (tensor.rows * tensor.width) / this.pass.tokens);
  }

  private tensor(width: number): Tensor {
    return this.recorder.scratch.tensor(this.pass.tokens, width);
  }

  /** Emits an operation that changes `state` stretch by stretch, saving the state in between. */
  private advance(state: readonly Region[], emit: (placed: Placed, rows: Rows) => void): void {
    for (const { places, first, tokens, save } of this.pass.stretches) {
      emit({ places, tokens }, ((tensor) => tensor && sliceRows(tensor, first, tokens)) as Rows);
      if (save) this.recorder.call(() => state.forEach(save));
    }
  }
}
