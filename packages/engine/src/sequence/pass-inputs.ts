// What the host prepares for a pass: where it stands, and its rows of the tables in the file.

import type { Device, HostMemory } from "@moraine/cuda-runtime";
import { addon, type Gather, type Pool } from "../backend/addon.ts";
import { allocatePinned } from "../backend/pinned.ts";
import type { Table } from "../model/blueprint.ts";
import { alignUp, offsetBy, type Pointer } from "../ops/memory.ts";
import type { Recorder } from "../ops/operations.ts";
import { coldRows } from "./recent-pages.ts";

/** New tokens, and what comes before them. */
export interface Continuation {
  readonly tokens: readonly number[];
  /** Of the first new token. */
  readonly position: number;
  /** The sequence so far. Only the n-gram table looks back. */
  readonly earlier: readonly number[];
  /** How many tokens of the last window the recurrent state has yet to take in. */
  readonly pending: number;
}

/** A Step of ops.h. */
const STEP_BYTES = 8;

const tokenBytes = (table: Table): number => table.rowsPerToken * table.matrix.rowBytes;

export class PassInputs {
  private readonly rows = new Map<Table, HostMemory>();
  private steps?: { memory: HostMemory; fields: Int32Array };

  constructor(private readonly tables: readonly Table[]) {}

  async pin(device: Device, maxTokens: number): Promise<void> {
    const memory = await allocatePinned(device, STEP_BYTES * maxTokens);
    const bytes = memory.view();
    this.steps = { memory, fields: new Int32Array(bytes.buffer, bytes.byteOffset, 2 * maxTokens) };
    for (const table of this.tables) {
      this.rows.set(table, await allocatePinned(device, maxTokens * tokenBytes(table)));
    }
  }

  /** Gives the Step of the stretch that starts at a token. */
  recordSteps(recorder: Recorder, tokens: number): (first: number) => Pointer {
    const steps = recorder.input(alignUp(STEP_BYTES * tokens, 16), () => this.steps!.memory);
    return (first) => offsetBy(steps, STEP_BYTES * first);
  }

  recordRows(recorder: Recorder, table: Table, tokens: number): Pointer {
    return recorder.input(tokens * tokenBytes(table), () => this.rows.get(table)!);
  }

  /** On this thread, for a window. */
  fill(next: Continuation, tables = this.tables): void {
    this.writeSteps(next);
    for (const table of tables) addon().gather(this.gather(table, next));
  }

  /** On the pool, for a chunk: its rows may be on a cold disk. */
  async fillOn(pool: Pool, next: Continuation): Promise<void> {
    this.writeSteps(next);
    await Promise.all(this.tables.map((table) => pool.gather(this.gather(table, next))));
  }

  private writeSteps({ tokens, position, pending }: Continuation): void {
    const { fields } = this.steps!;
    for (let i = 0; i < tokens.length; i++) {
      fields[2 * i] = position + i;
      fields[2 * i + 1] = i === 0 ? pending : 0;
    }
  }

  private gather(table: Table, { tokens, position, earlier }: Continuation): Gather {
    const tokenAt = (at: number): number => (at < position ? earlier[at] : tokens[at - position]);
    const rows = table.rows(tokenAt, position, position + tokens.length);
    const { data, rowBytes } = table.matrix;
    const cold = coldRows(rows, data.address, rowBytes);
    return { target: this.rows.get(table)!.hostAddress, table: data.address, rowBytes, rows, cold };
  }
}
