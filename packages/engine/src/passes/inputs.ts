// What the host prepares for a pass: where each token stands, and its rows of the tables in the file.

import { setImmediate } from "node:timers/promises";
import { addon, type Pool } from "../backend/addon.ts";
import type { Control } from "../backend/backend.ts";
import { offsetOf, setUint64, sizeOf } from "../backend/structs.ts";
import type { Blueprint } from "../model/blueprint.ts";
import { type PlacedPicture, shiftAt } from "../model/picture.ts";
import { alignUp, dataView, type HostRegion, type Pointer } from "../ops/memory.ts";
import { MAX_WINDOW, PAGE_POSITIONS } from "../ops/native.gen.ts";
import type { Recorder, Table } from "../ops/operations.ts";
import { sum } from "../sizes.ts";
import { coldRows } from "./recent-pages.ts";

/** New tokens of one sequence, and what comes before them. */
export interface Continuation {
  readonly tokens: readonly number[];
  /** Of the first new token. */
  readonly position: number;
  /** The sequence so far. Only the n-gram table looks back. */
  readonly earlier: readonly number[];
  /** How many tokens of the last window the recurrent state has yet to take in. */
  readonly pending: number;
  /** Where the sequence starts in the KV cache, and how far its state lies from the first. */
  readonly start: number;
  readonly stateOffset: number;
  /** All of the sequence's. Their tokens are negative. */
  readonly pictures: readonly PlacedPicture[];
}

/** How rows come from the file: through its mapping, or with `copyFunction`, past the page cache. */
export interface RowReader {
  readonly pool: Pool;
  readonly copyFunction?: number;
}

/** Rows are found for so many tokens between two turns of the event loop. */
const TOKENS_AT_A_TIME = 2048;

const tokenBytes = (table: Table): number => table.rowsPerToken * table.matrix.rowBytes;

export class PassInputs {
  private readonly places: HostRegion;
  private readonly rows: ReadonlyMap<Table, HostRegion>;
  private readonly placeBytes = sizeOf("Place");
  private readonly fields = [
    "position",
    "before",
    "pending",
    "first_page",
    "state",
    "shift",
    "block_shift",
  ].map((field) => offsetOf("Place", field));

  constructor(
    private readonly blueprint: Blueprint,
    { host }: Control,
    maxTokens: number,
  ) {
    this.places = host.reserve(maxTokens * this.placeBytes);
    this.rows = new Map(
      blueprint.tables.map((table) => [table, host.reserve(maxTokens * tokenBytes(table))]),
    );
  }

  /** Gives the address of the `Place` records, from a given token of the pass on. */
  recordPlaces(recorder: Recorder, tokens: number): (first: number) => Pointer {
    const places = recorder.input(this.places.part(0, tokens * this.placeBytes));
    return (first) => places.part(first * this.placeBytes, this.placeBytes);
  }

  recordRows(recorder: Recorder, table: Table, first: number, tokens: number): Pointer {
    // A transfer starts on a multiple of 16 bytes.
    const [start, end] = [first, first + tokens].map((token) => token * tokenBytes(table));
    const skew = start % 16;
    const rows = recorder.input(
      this.regionOf(table).part(start - skew, alignUp(end - start + skew, 16)),
    );
    return rows.part(skew, end - start);
  }

  /** The sequences' tokens follow each other. `cuts` are where the pass's stretches start. */
  writePlaces(sequences: readonly Continuation[], cuts: readonly number[] = []): void {
    const view = dataView(this.places);
    const [positionAt, beforeAt, pendingAt, pageAt, stateAt, shiftsAt, blockShiftsAt] = this.fields;
    const [blockSize = 1] = this.blueprint.blockSizes;
    const starts = new Set(cuts);
    let at = 0;
    const writeShift = (field: number, shift: readonly number[]): void =>
      shift.forEach((value, axis) => view.setInt32(at + field + 4 * axis, value, true));
    for (const { tokens, position, pending, start, stateOffset, pictures } of sequences) {
      for (let i = 0, before = 0; i < tokens.length; i++, before++, at += this.placeBytes) {
        if (starts.has(at / this.placeBytes)) before = 0;
        view.setInt32(at + positionAt, position + i, true);
        view.setInt32(at + beforeAt, before, true);
        view.setInt32(at + pendingAt, i === 0 ? pending : 0, true);
        view.setInt32(at + pageAt, start / PAGE_POSITIONS, true);
        setUint64(view, at + stateAt, stateOffset);
        writeShift(shiftsAt, shiftAt(pictures, position + i));
        writeShift(blockShiftsAt, shiftAt(pictures, position + i - ((position + i) % blockSize)));
      }
    }
  }

  async gather(
    reader: RowReader,
    sequences: readonly Continuation[],
    tables: Iterable<Table> = this.rows.keys(),
  ) {
    const { pool, copyFunction } = reader;
    for (const table of tables) {
      const rows = await rowsOf(table, sequences, this.blueprint.pictureToken);
      const { data, rowBytes } = table.matrix;
      const target = this.regionOf(table).memory.hostAddress;
      if (copyFunction) {
        const runs = new Float64Array(3 * rows.length);
        const start = data.address;
        for (let i = 0; i < rows.length; i++) {
          runs[3 * i] = target + i * rowBytes;
          runs[3 * i + 1] = start + rows[i] * rowBytes;
          runs[3 * i + 2] = rowBytes;
        }
        await pool.read(runs, copyFunction);
        continue;
      }
      const cold = coldRows(rows, data.address, rowBytes);
      const gather = { target, table: data.address, rowBytes, rows, cold };
      // A window gathers its rows on this thread: it has few, and handing them to the pool would
      // take longer.
      if (rows.length <= MAX_WINDOW * table.rowsPerToken) addon().gather(gather);
      else await pool.gather(gather);
    }
  }

  private regionOf(table: Table): HostRegion {
    return this.rows.get(table)!;
  }
}

async function rowsOf(
  table: Table,
  sequences: readonly Continuation[],
  pictureToken = 0,
): Promise<Float64Array> {
  const rows = new Float64Array(
    table.rowsPerToken * sum(sequences.map(({ tokens }) => tokens.length)),
  );
  let filled = 0;
  for (const { tokens, position, earlier } of sequences) {
    const tokenAt = (at: number): number => {
      const token = at < position ? earlier[at] : tokens[at - position];
      return token < 0 ? pictureToken : token;
    };
    const end = position + tokens.length;
    for (let first = position; first < end; first += TOKENS_AT_A_TIME) {
      if (first > position) await setImmediate();
      const part = table.rows(tokenAt, first, Math.min(first + TOKENS_AT_A_TIME, end));
      rows.set(part, filled);
      filled += part.length;
    }
  }
  return rows;
}
