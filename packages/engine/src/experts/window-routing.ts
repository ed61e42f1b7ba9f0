// A decode window's dealings with the expert cache: the tables and spare slots that go in, the
// routes and fetches that come out.

import type { Device, HostMemory } from "@moraine/cuda-runtime";
import { encodeTraceRecord, type CacheWindow, type ExpertCache } from "@moraine/expert-cache";
import { allocatePinned } from "../backend/pinned.ts";
import { offsetOf, setUint64, sizeOf } from "../backend/structs.ts";
import type { Blueprint } from "../model/blueprint.ts";
import { alignUp, later, offsetBy } from "../ops/memory.ts";
import {
  MAX_ROUTES,
  MAX_SPARES,
  type ExpertBank,
  type Program,
  type Recorder,
} from "../ops/operations.ts";
import type { Pass } from "../ops/ops.ts";

const FETCH_COUNTS_BYTES = alignUp(MAX_ROUTES + 1, 16);
const FETCHED_BYTES = 4 * (1 + MAX_SPARES);
/** A bank's routes, then its shares. */
const BANK_BYTES = 8 * MAX_ROUTES;

export interface RoutingSetup {
  readonly cache?: ExpertCache;
  /** How many of a layer's misses to fetch, by their number. Read anew for each window. */
  readonly fetchCounts: Uint8Array;
  readonly trace?: (records: Uint8Array) => void;
}

export class WindowRouting {
  private readonly poolSizes: number[];
  private readonly inputBytes: number;
  private readonly outputBytes: number;
  private buffers?: {
    input: HostMemory;
    output: HostMemory;
    control: DataView;
    results: Int32Array;
  };
  private setup?: RoutingSetup;

  constructor(
    private readonly blueprint: Blueprint,
    private readonly cached: boolean,
  ) {
    this.poolSizes = [...new Set(blueprint.banks.map((bank) => bank.blockBytes))];
    this.inputBytes = this.sparesAt(this.poolSizes.length);
    this.outputBytes = this.routesAt(Math.max(blueprint.banks.length, 1));
  }

  async pin(device: Device): Promise<void> {
    const input = await allocatePinned(device, this.inputBytes);
    const output = await allocatePinned(device, this.outputBytes);
    const [inBytes, outBytes] = [input.view(), output.view()];
    const control = new DataView(inBytes.buffer, inBytes.byteOffset, inBytes.length);
    const results = new Int32Array(outBytes.buffer, outBytes.byteOffset, outBytes.length >> 2);
    this.buffers = { input, output, control, results };
  }

  open(setup: RoutingSetup): void {
    this.setup = setup;
  }

  /** Also lists, in `banks`, the banks that the program runs. */
  record(recorder: Recorder, banks: ExpertBank[]): Pass["routing"] {
    const cache = () => this.setup!.cache!;
    const output = recorder.output(this.outputBytes, () => this.buffers!.output);
    const inputs = this.cached && {
      control: recorder.input(this.inputBytes, () => this.buffers!.input),
      table: recorder.input(8 * this.blueprint.expertCount, () => cache().deviceTable),
    };
    const hostTable = later(() => cache().hostTable.hostAddress);
    return (bank) => {
      banks.push(bank);
      const pool = this.poolSizes.indexOf(bank.blockBytes);
      const routes = offsetBy(output, this.routesAt(bank.index));
      const view = inputs && {
        deviceTable: inputs.table,
        hostTable,
        fetchCounts: inputs.control,
        spares: offsetBy(inputs.control, this.sparesAt(pool)),
        fetched: offsetBy(output, pool * FETCHED_BYTES),
      };
      return { cache: view || null, routes, shares: offsetBy(routes, BANK_BYTES / 2) };
    };
  }

  /** Runs a program inside a window of the cache. The policy works while the device does. */
  async run(program: Program, banks: readonly ExpertBank[], tokens: number): Promise<void> {
    const { cache, trace } = this.setup!;
    const window = cache?.begin();
    try {
      if (window) this.offer(window);
      await program.run({
        atStart: () => cache?.maintain(),
        atMilestone: () => {
          window?.end({ used: this.used(banks, tokens), tokens, fetched: this.fetched(banks) });
          cache?.prepare();
        },
      });
    } finally {
      window?.end();
    }
    trace?.(this.traceRecords(banks, tokens));
  }

  private sparesAt(pool: number): number {
    return FETCH_COUNTS_BYTES + pool * sizeOf("Spares");
  }

  private routesAt(bank: number): number {
    return this.poolSizes.length * FETCHED_BYTES + bank * BANK_BYTES;
  }

  private offer({ spares }: CacheWindow): void {
    const { control, results } = this.buffers!;
    new Uint8Array(control.buffer, control.byteOffset).set(this.setup!.fetchCounts);
    const slotsAt = offsetOf("Spares", "slots");
    spares.forEach((slots, pool) => {
      const [at, offered] = [this.sparesAt(pool), Math.min(slots.length, MAX_SPARES)];
      control.setInt32(at, offered, true);
      control.setInt32(at + 4, 0, true);
      results[(pool * FETCHED_BYTES) / 4] = 0;
      for (let i = 0; i < offered; i++) setUint64(control, at + slotsAt + 8 * i, slots[i]);
    });
  }

  private used(banks: readonly ExpertBank[], tokens: number): number[] {
    const { results } = this.buffers!;
    const blocks: number[] = [];
    for (let token = 0; token < tokens; token++) {
      for (const { index, used, firstBlock } of banks) {
        const first = this.routesAt(index) / 4 + token * used;
        for (let at = first; at < first + used; at++) blocks.push(firstBlock + results[at]);
      }
    }
    return blocks;
  }

  /** A pool that no bank of the program belongs to has nothing written for it. */
  private fetched(banks: readonly ExpertBank[]): Int32Array[] {
    const { results } = this.buffers!;
    return this.poolSizes.map((size, pool) => {
      const at = (pool * FETCHED_BYTES) / 4;
      const count = banks.some((bank) => bank.blockBytes === size) ? results[at] : 0;
      return results.slice(at + 1, at + 1 + count);
    });
  }

  private traceRecords(banks: readonly ExpertBank[], tokens: number): Uint8Array {
    const { results } = this.buffers!;
    const shares = new Float32Array(results.buffer, results.byteOffset + BANK_BYTES / 2);
    const records = Array.from({ length: tokens }, (_, token) =>
      banks.map(({ index, used }) => {
        const at = this.routesAt(index) / 4 + token * used;
        return encodeTraceRecord(index, results.slice(at, at + used), shares.slice(at, at + used));
      }),
    );
    return Buffer.concat(records.flat());
  }
}
