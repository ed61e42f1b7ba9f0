// Whose turn it is on the device. One task has it at a time, until it asks for its next turn or
// leaves. A newcomer goes next, or else the task that has had the least time; tasks that wait
// for a decode window get one together when that pays, and so do those with short prompts a pass.

import { combineCounters, countersSince } from "../runtime/counters.ts";
import type { Counters, Reading, Row, Runtime } from "../runtime/contract.ts";
import { Sharing } from "./sharing.ts";

/** A task goes on until it is this far ahead of another, so that its experts stay in their slots. */
const LEAD_MILLISECONDS = 25;

export interface Wish {
  /** A task that cannot run yet says so here. It is asked again whenever the turn is free. */
  readonly isReady?: () => boolean;
  /** The turn starts with a window that holds this row. */
  readonly row?: Row;
  /** If others have one too, the turn starts with a pass that reads them all. */
  readonly reading?: Reading;
  /** Whether it goes before all others. */
  readonly isUrgent?: boolean;
}

export interface Task {
  readonly signal: AbortSignal;
  /** Its milliseconds on the device, counted from those of the others when it joined them. */
  served: number;
  /** Its share of the runtime's. */
  counters: Counters;
  /** Set once a pass that it shared has failed, so that the next failure is its own. */
  runsAlone: boolean;
}

/** Why a pass did not run, and whether other tasks had a part in it. */
export interface Failure {
  readonly error: unknown;
  readonly wasShared: boolean;
}

interface Waiter extends Wish {
  resume(failure?: Failure): void;
}

export class Turns {
  private readonly waiting = new Map<Task, Waiter>();
  private readonly sharing = new Sharing();
  private holder: { task: Task; handBack: () => void } | undefined;
  private isRunning = false;
  /** The tasks of the last turn, and the counters as they were when those were last credited. */
  private last: readonly Task[] = [];
  private credited: Counters;

  constructor(private readonly runtime: Runtime) {
    this.credited = structuredClone(runtime.counters());
  }

  /** Whether another task could use the turn. */
  get isWanted(): boolean {
    return this.ready().length > 0;
  }

  join(signal: AbortSignal): Task {
    const counters = countersSince(this.credited, this.credited);
    return { signal, served: 0, counters, runsAlone: false };
  }

  /** Gives up the turn if the task has it, and waits for the next. An abort rejects at once. */
  async wait(task: Task, wish: Wish = {}): Promise<Failure | undefined> {
    const { signal } = task;
    signal.throwIfAborted();
    let onAbort!: () => void;
    try {
      return await new Promise((resume, reject) => {
        onAbort = () => this.waiting.delete(task) && reject(signal.reason);
        signal.addEventListener("abort", onAbort);
        this.waiting.set(task, { ...wish, resume });
        this.leave(task);
      });
    } finally {
      signal.removeEventListener("abort", onAbort);
    }
  }

  /** Gives up the turn if the task has it. */
  leave(task: Task): void {
    if (this.holder?.task === task) this.holder.handBack();
    if (!this.isRunning) void this.run();
  }

  countersOf(task: Task): Counters {
    this.credit();
    return combineCounters(task.counters, task.counters, (total) => Math.round(total));
  }

  private async run(): Promise<void> {
    this.isRunning = true;
    for (let group; (group = this.nextGroup()).length > 0;) {
      const waiters = group.map((task) => this.waiting.get(task)!);
      for (const task of group) this.waiting.delete(task);
      const isSame = group.length === this.last.length && group.every((t) => this.last.includes(t));
      if (!isSame) this.credit();
      this.last = group;

      const rows = waiters.flatMap(({ row }) => row ?? []);
      const countTokens = () => rows.reduce((sum, { sequence }) => sum + sequence.tokens.length, 0);
      const [started, earlier] = [performance.now(), countTokens()];
      const failure = await this.runFor(
        rows,
        waiters.flatMap(({ reading }) => reading ?? []),
      );
      const decoded = performance.now();
      // One after another, since they sample through the same buffers.
      for (const [i, task] of group.entries()) {
        const resumed = performance.now();
        await new Promise<void>((handBack) => {
          this.holder = { task, handBack };
          waiters[i].resume(failure);
        });
        this.holder = undefined;
        task.served += performance.now() - resumed + (decoded - started) / group.length;
      }
      if (rows.length > 0)
        this.sharing.time(rows.length, countTokens() - earlier, decoded - started);
    }
    this.isRunning = false;
  }

  private async runFor(
    rows: readonly Row[],
    readings: readonly Reading[],
  ): Promise<Failure | undefined> {
    try {
      if (rows.length > 0) await this.runtime.decode(rows);
      if (readings.length > 1) await this.runtime.readTogether(readings);
      return undefined;
    } catch (error) {
      return { error, wasShared: rows.length + readings.length > 1 };
    }
  }

  private ready(): Task[] {
    const tasks: Task[] = [];
    for (const [task, { isReady }] of this.waiting) if (isReady?.() ?? true) tasks.push(task);
    return tasks;
  }

  private nextGroup(): Task[] {
    const ready = this.ready();
    if (ready.length === 0) return [];
    const wishOf = (task: Task) => this.waiting.get(task)!;
    // A task that has waited for room starts level with the others, so it cannot then hold the
    // device for long.
    const newcomer = ready.find((task) => wishOf(task).isReady);
    const served = ready.filter((task) => task !== newcomer).map((task) => task.served);
    if (newcomer) newcomer.served = served.length > 0 ? Math.min(...served) : 0;

    const rank = (task: Task) => {
      if (wishOf(task).isUrgent) return -Infinity;
      if (task === newcomer) return -Number.MAX_VALUE;
      // A short prompt goes right after any newcomers, so that they can join its pass.
      if (wishOf(task).reading) return -Number.MAX_VALUE / 2;
      return task.served - (this.last.includes(task) ? LEAD_MILLISECONDS : 0);
    };
    const next = ready.reduce((a, b) => (rank(b) < rank(a) ? b : a));
    const kind = wishOf(next).row ? "row" : "reading";
    const mayShare = (task: Task) => wishOf(task)[kind] !== undefined && !task.runsAlone;
    if (!mayShare(next)) return [next];
    const others = ready.filter((task) => task !== next && mayShare(task));
    const all = [next, ...others.sort((a, b) => a.served - b.served)];
    if (kind === "row") return all.slice(0, this.sharing.rowsFor(all.length));
    let room = this.runtime.sharedTokens();
    return all.filter((task, i) => (room -= wishOf(task).reading!.tokens.length) >= 0 || i === 0);
  }

  /** Gives the last turn's tasks equal shares of what the counters have gained. */
  private credit(): void {
    const now = structuredClone(this.runtime.counters());
    const gained = countersSince(this.credited, now);
    this.credited = now;
    for (const task of this.last) {
      const add = (total: number, more: number) => total + more / this.last.length;
      task.counters = combineCounters(task.counters, gained, add);
    }
  }
}
