// What a decode window and the expert cache tell each other: the tables and the spares that go in,
// and the routes, fetches and reads that come out.

import { encodeTraceRecord, type CacheWindow, type WindowReport } from "@moraine/expert-cache";
import type { Control, WindowRecorder } from "../backend/backend.ts";
import { offsetOf, setUint64, sizeOf } from "../backend/structs.ts";
import type { Blueprint } from "../model/blueprint.ts";
import {
  alignUp,
  dataView,
  float32s,
  type HostRegion,
  int32s,
  type Pointer,
} from "../ops/memory.ts";
import { MAX_ROUTES, MAX_SPARE_BUFFERS, MAX_SPARES } from "../ops/native.gen.ts";
import type { CacheView, ExpertBank } from "../ops/operations.ts";
import type { Pass } from "../ops/ops.ts";

const FETCH_COUNTS_BYTES = alignUp(MAX_ROUTES + 1, 16);
const FETCHED_BYTES = 4 * (1 + MAX_SPARES);
const ROUTES_BYTES = 4 * MAX_ROUTES;

export class WindowTables {
  /** The cache writes this one itself. */
  readonly deviceTable: HostRegion;
  /** The cache's, once it is open. Only the CPU follows it. */
  readonly hostTable: { address: number } = { address: 0 };
  /** A SpareBuffers for each pool. */
  readonly spareBuffers: HostRegion;
  readonly poolSizes: readonly number[];
  /** The fetch counts, then a Spares for each pool. */
  private readonly input: HostRegion;
  /** Each pool's fetches, then each bank's routes and shares. */
  private readonly output: HostRegion;

  constructor(
    { banks, expertCount }: Blueprint,
    { host }: Control,
    private readonly cached: boolean,
  ) {
    this.poolSizes = [...new Set(banks.map((bank) => bank.blockBytes))];
    this.deviceTable = host.reserve(8 * expertCount);
    this.spareBuffers = host.reserve(this.poolSizes.length * sizeOf("SpareBuffers"));
    this.input = host.reserve(this.sparesAt(this.poolSizes.length));
    this.output = host.reserve(this.routesAt(Math.max(banks.length, 1)));
  }

  /** For a pass that fetches nothing, and reads each expert wherever it is. */
  viewAt(deviceTable: Pointer): CacheView | null {
    const view = {
      deviceTable,
      hostTable: this.hostTable,
      spares: null,
      fetchCounts: null,
      fetched: null,
    };
    return this.cached ? view : null;
  }

  /** Also lists, in `banks`, the banks that the program runs. */
  record(recorder: WindowRecorder, banks: ExpertBank[]): Pass["routing"] {
    const output = recorder.output(this.output);
    const [input, table] = this.cached
      ? [this.input, this.deviceTable].map((r) => recorder.input(r))
      : [];
    return (bank) => {
      banks.push(bank);
      const pool = this.poolSizes.indexOf(bank.blockBytes);
      const view = this.viewAt(table);
      return {
        cache: view && {
          ...view,
          fetchCounts: input,
          spares: input.part(this.sparesAt(pool), sizeOf("Spares")),
          fetched: output.part(pool * FETCHED_BYTES, FETCHED_BYTES),
        },
        routes: output.part(this.routesAt(bank.index), ROUTES_BYTES),
        shares: output.part(this.routesAt(bank.index) + ROUTES_BYTES, ROUTES_BYTES),
      };
    };
  }

  offer({ spares, spareBuffers }: CacheWindow, fetchCounts: Uint8Array): void {
    const [input, buffers] = [dataView(this.input), dataView(this.spareBuffers)];
    new Uint8Array(input.buffer, input.byteOffset).set(fetchCounts);
    const list = (view: DataView, at: number, first: number, addresses: readonly number[]) => {
      view.setInt32(at, addresses.length, true);
      view.setInt32(at + 4, 0, true);
      addresses.forEach((address, i) => setUint64(view, first + 8 * i, address));
    };
    this.poolSizes.forEach((size, pool) => {
      const at = this.sparesAt(pool);
      list(input, at, at + offsetOf("Spares", "slots"), spares[pool].slice(0, MAX_SPARES));
      const field = (name: string) => this.bufferField(pool, name);
      buffers.setInt32(field("block_bytes"), size, true);
      list(
        buffers,
        field("offered"),
        field("buffers"),
        spareBuffers[pool].slice(0, MAX_SPARE_BUFFERS),
      );
    });
  }

  /** `fetches` says whether the device writes any. The CPU does not. */
  report(banks: readonly ExpertBank[], tokens: number, fetches: boolean): WindowReport {
    const [results, buffers] = [int32s(this.output), int32s(this.spareBuffers)];
    const used: number[] = [];
    for (let token = 0; token < tokens; token++) {
      for (const bank of banks) {
        const first = this.routesAt(bank.index) / 4 + token * bank.used;
        for (let at = first; at < first + bank.used; at++) used.push(bank.firstBlock + results[at]);
      }
    }
    // A pool that no bank of the program belongs to has nothing written for it.
    const fetched = this.poolSizes.map((size, pool) => {
      const at = (pool * FETCHED_BYTES) / 4;
      const count = fetches && banks.some((bank) => bank.blockBytes === size) ? results[at] : 0;
      return results.slice(at + 1, at + 1 + count);
    });
    const loaded = this.poolSizes.map((_, pool) => {
      const [taken, first] = ["taken", "blocks"].map((name) => this.bufferField(pool, name) / 4);
      return buffers.slice(first, first + buffers[taken]);
    });
    return { used, tokens, fetched, loaded };
  }

  traceRecords(banks: readonly ExpertBank[], tokens: number): Uint8Array {
    const routes = int32s(this.output);
    const shares = float32s(this.output).subarray(ROUTES_BYTES / 4);
    const records = Array.from({ length: tokens }, (_, token) =>
      banks.map(({ index, used }) => {
        const at = this.routesAt(index) / 4 + token * used;
        return encodeTraceRecord(index, routes.slice(at, at + used), shares.slice(at, at + used));
      }),
    );
    return Buffer.concat(records.flat());
  }

  private sparesAt(pool: number): number {
    return FETCH_COUNTS_BYTES + pool * alignUp(sizeOf("Spares"), 16);
  }

  private routesAt(bank: number): number {
    return this.poolSizes.length * FETCHED_BYTES + bank * 2 * ROUTES_BYTES;
  }

  private bufferField(pool: number, name: string): number {
    return pool * sizeOf("SpareBuffers") + offsetOf("SpareBuffers", name);
  }
}
