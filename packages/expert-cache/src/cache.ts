// The open cache: it checks each call, opens and closes windows, and runs the long operations
// (exchange, lend, settle) one at a time. While one runs, windows get no spares and the policy
// only learns.

import type { HostMemory, Memory } from "@moraine/cuda-runtime";
import type { CacheWindow, ExpertCache, Loan, Place, WindowReport } from "./contract.ts";
import { NONE } from "./directory.ts";
import { CacheError, requireInteger } from "./errors.ts";
import { exchange, type Pair } from "./exchange.ts";
import { checkInvariants } from "./invariants.ts";
import { sum } from "./layout.ts";
import type { Parcel } from "./link.ts";
import { Loans } from "./loans.ts";
import { finishCopies, type Parts } from "./parts.ts";
import type { Resources } from "./storage.ts";

/** Refills in flight while nobody reads: little enough that the next window hardly notices. */
const IDLE_REFILLS = 64;

export class Cache implements ExpertCache {
  readonly poolSizes;
  readonly deviceTable;
  readonly hostTable;
  readonly counters;
  /** The addresses on offer. Only one window at a time has spares, so these are reused. */
  private readonly spares: readonly number[][];
  private readonly spareBuffers: readonly number[][];
  private readonly loans: Loans;
  private readonly noSpares: readonly number[][];
  private operations = 0;
  private lastOperation: Promise<unknown> = Promise.resolve();
  /** Changes with every window and operation, to stop the idle refill. */
  private epoch = 0;
  private closing?: Promise<void>;
  private readonly closed = new AbortController();

  constructor(
    private readonly parts: Parts,
    private readonly resources: Resources,
  ) {
    this.poolSizes = parts.directory.layout.pools.map((pool) => pool.size);
    this.deviceTable = parts.storage.deviceTable;
    this.hostTable = parts.storage.hostTable;
    this.counters = parts.transfers.counters;
    this.spares = this.poolSizes.map(() => []);
    this.spareBuffers = this.poolSizes.map(() => []);
    this.loans = new Loans(parts);
    this.noSpares = this.poolSizes.map(() => []);
  }

  locate(block: number): Place {
    const { directory, storage } = this.parts;
    this.checkOpen();
    this.checkBlock(block);
    const slot = directory.slotOf[block];
    if (slot !== NONE) return { tier: "device", memory: storage.slot(slot) };
    const buffer = directory.bufferOf[block];
    return buffer === NONE ? { tier: "source" } : { tier: "host", memory: storage.buffers[buffer] };
  }

  async read(block: number): Promise<Uint8Array> {
    const { directory, gate, link, storage } = this.parts;
    const place = this.locate(block);
    const slot = place.tier === "device" ? place.memory : undefined;
    gate.enter();
    try {
      return await link.read(block, slot, storage.buffers[directory.bufferOf[block]]);
    } finally {
      if (!this.closing) gate.leave();
    }
  }

  score(block: number): number {
    this.checkBlock(block);
    const { scores } = this.parts.policy;
    scores.catchUp();
    return scores.values[block];
  }

  begin(): CacheWindow {
    const { gate, policy, storage } = this.parts;
    this.checkOpen();
    const hasSpares = gate.quiet && this.operations === 0;
    if (hasSpares) {
      policy.prepare();
      policy.offerSpares();
      for (const { pool, spares, offered } of policy.pools) {
        const addresses = this.spares[pool.index];
        for (let i = 0; i < offered; i++) addresses[i] = storage.slotAddresses[spares[i]];
        addresses.length = offered;
        const buffers = this.spareBuffers[pool.index];
        buffers.length = 0;
        for (const i of policy.ram.offers[pool.index].buffers)
          buffers.push(storage.buffers[i].hostAddress);
      }
    }
    gate.enter();
    this.epoch++;
    const spares = hasSpares ? this.spares : this.noSpares;
    const spareBuffers = hasSpares ? this.spareBuffers : this.noSpares;
    let open = true;
    const end = (report?: WindowReport) => {
      if (!open || this.closing) return;
      open = false;
      try {
        if (!report) return;
        this.checkReads(report.used, report.tokens);
        this.checkFilled(report.fetched, spares);
        this.checkFilled(report.loaded ?? [], spareBuffers);
        policy.report(report, hasSpares);
      } finally {
        gate.leave();
      }
    };
    const ship: CacheWindow["ship"] = async (
      blocks,
      targets,
      stream,
      ready = Promise.resolve(),
    ) => {
      if (!open) throw new CacheError("invalid-state", "the window has ended");
      await this.parts.link.ship(this.parcelsOf(blocks, targets), stream, ready);
    };
    return { spares, spareBuffers, ship, end };
  }

  prepare(): void {
    const { gate, policy } = this.parts;
    this.checkOpen();
    if (gate.quiet && this.operations === 0) policy.prepare();
  }

  maintain(): void {
    const { gate, policy } = this.parts;
    this.checkOpen();
    if (this.operations > 0) return;
    if (gate.quiet) policy.commit();
    policy.maintain();
  }

  observe(used: ArrayLike<number>, tokens: number): void {
    this.checkOpen();
    this.checkReads(used, tokens);
    this.parts.policy.observe(used, tokens);
  }

  observeTotals(reads: ArrayLike<number>, tokens: number): void {
    this.checkOpen();
    const { length } = this.parts.directory.slotOf;
    requireInteger("the number of totals", reads.length, length, length);
    requireInteger("tokens", tokens, 0);
    this.parts.policy.scores.noteTotals(reads, tokens);
  }

  idle(): void {
    if (!this.closing) void this.refillWhileIdle();
  }

  async exchange(pairs: readonly Pair[], signal?: AbortSignal): Promise<void> {
    this.checkOpen();
    const copy = pairs.map(({ newcomer, victim }) => ({ newcomer, victim }));
    const stop = signal ? AbortSignal.any([signal, this.closed.signal]) : this.closed.signal;
    await this.exclusively(() => exchange(this.parts, copy, stop));
  }

  async lend(bytes: number, offset = 0): Promise<Loan> {
    const { arena } = this.parts.storage;
    this.checkBetweenWindows("lend");
    requireInteger("the offset of a loan", offset, 0, arena.bytes - 1);
    requireInteger("the bytes of a loan", bytes, 1, arena.bytes - offset);
    const claim = this.loans.claim(offset, bytes);
    try {
      await this.exclusively(() => this.loans.clear(claim));
      this.checkOpen();
    } catch (error) {
      this.loans.drop(claim);
      throw error;
    }
    let out = true;
    const release = () => {
      if (!out || this.closing) return;
      out = false;
      this.loans.drop(claim);
      // Another loan that is being cleared has counted the empty slots, and may share one.
      if (this.operations === 0) this.loans.release(claim);
      else this.exclusively(async () => this.loans.release(claim)).catch(() => {});
      this.idle();
    };
    return { memory: arena.slice(offset, bytes), release };
  }

  async settle(): Promise<void> {
    const { directory, gate, policy } = this.parts;
    this.checkBetweenWindows("settle");
    await this.exclusively(async () => {
      await finishCopies(this.parts);
      policy.refill(Infinity);
      await finishCopies(this.parts);
      if (policy.ram.hasLostBlocks()) await gate.whenQuiet(() => policy.backups.shedAll());
      for (const pool of directory.pools) policy.ram.restore(pool);
      await finishCopies(this.parts);
    });
  }

  checkInvariants(): void {
    this.checkOpen();
    checkInvariants(this.parts, this.operations > 0);
  }

  close(): Promise<void> {
    return (this.closing ??= this.shutDown());
  }

  private async shutDown(): Promise<void> {
    this.epoch++;
    this.closed.abort(new CacheError("invalid-state", "the expert cache is closed"));
    this.parts.gate.force();
    await this.lastOperation;
    await this.parts.link.drain();
    this.resources.free();
  }

  private exclusively<T>(operation: () => Promise<T>): Promise<T> {
    this.operations++;
    this.epoch++;
    const result = this.lastOperation
      .then(() => {
        this.checkOpen();
        return operation();
      })
      .finally(() => this.operations--);
    this.lastOperation = result.catch(() => {});
    return result;
  }

  /** Refills until a window opens; `maintain` carries on from there. */
  private async refillWhileIdle(): Promise<void> {
    const { directory, gate, link, policy } = this.parts;
    const epoch = ++this.epoch;
    while (this.epoch === epoch && this.operations === 0 && gate.quiet) {
      policy.commit();
      if (link.failed) return;
      const loads = directory.pools.map((pool) => policy.ram.maintain(pool));
      if (policy.refill(IDLE_REFILLS) + sum(loads) === 0) return;
      await link.drain();
    }
  }

  private checkOpen(): void {
    this.closed.signal.throwIfAborted();
  }

  private checkBetweenWindows(call: string): void {
    this.checkOpen();
    if (this.parts.gate.quiet) return;
    throw new CacheError("invalid-state", `${call} must be called between windows`);
  }

  private checkBlock(block: number): void {
    requireInteger("a block", block, 0, this.parts.directory.slotOf.length - 1);
  }

  private checkReads(used: ArrayLike<number>, tokens: number): void {
    const blocks = this.parts.directory.slotOf.length;
    requireInteger("tokens", tokens, 0);
    for (let i = 0; i < used.length; i++) {
      if (used[i] >>> 0 !== used[i] || used[i] >= blocks) this.checkBlock(used[i]);
    }
  }

  private parcelsOf(blocks: readonly number[], targets: readonly Memory[]): Parcel[] {
    const { directory, storage, transfers } = this.parts;
    return blocks.map((block, i) => {
      this.checkBlock(block);
      const { size } = directory.poolOf(block).layout;
      const home: HostMemory | undefined = storage.buffers[directory.bufferOf[block]];
      transfers.counters.bytesToDevice += size;
      if (!home) transfers.counters.sourceReads++;
      return { block, home, target: targets[i].slice(0, size) };
    });
  }

  /** What a reader says that it put in its spares. */
  private checkFilled(filled: WindowReport["fetched"], spares: CacheWindow["spares"]): void {
    const { poolOfBlock } = this.parts.directory.layout;
    for (let pool = 0; pool < filled.length; pool++) {
      const blocks = filled[pool];
      if (blocks.length > (spares[pool]?.length ?? 0)) {
        throw new CacheError("invalid-argument", `pool ${pool} has more fetches than spares`);
      }
      for (let i = 0; i < blocks.length; i++) {
        if (poolOfBlock[blocks[i]] === pool) continue;
        throw new CacheError("invalid-argument", `block ${blocks[i]} is not in pool ${pool}`);
      }
    }
  }
}
