// A benchmark's results by name, saved after every change so that an interrupted run loses nothing.

import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";

export interface ResultFiles {
  /** The file to write. What it already holds is kept, unless it is measured again. */
  out?: string;
  /** Earlier runs. Of two results with one name, the later file's counts. */
  merge?: readonly string[];
}

interface Stored<Entry> {
  benchmark: string;
  entries: Record<string, Entry>;
  failures: Record<string, string>;
}

export class Results<Entry> {
  /** Whether a step of this run has failed. */
  failed = false;
  readonly #stored: Stored<Entry>;
  readonly #out: string | undefined;

  constructor(benchmark: string, { out, merge = [] }: ResultFiles = {}) {
    this.#stored = { benchmark, entries: {}, failures: {} };
    this.#out = out;
    for (const path of out && existsSync(out) ? [out, ...merge] : merge) this.#read(path);
    this.#save(); // a path that cannot be written is found before anything is measured
  }

  get entries(): Entry[] {
    return Object.values(this.#stored.entries);
  }

  /** Markdown paragraphs. */
  get failures(): string[] {
    const failures = Object.entries(this.#stored.failures).filter(([, reason]) => reason);
    return failures.map(([step, reason]) => `FAILED: ${step}: ${reason}`);
  }

  set(name: string, entry: Entry): void {
    this.#stored.entries[name] = entry;
    this.#save();
  }

  /** Runs a step. Its failure is printed and saved, and the run goes on. */
  async attempt(step: string, work: () => Promise<unknown>): Promise<void> {
    try {
      await work();
      this.#stored.failures[step] = ""; // so that merging forgets an earlier failure
    } catch (error) {
      this.failed = true;
      this.#stored.failures[step] = error instanceof Error ? error.message : String(error);
      progress(`FAILED: ${step}: ${this.#stored.failures[step]}`);
    }
    this.#save();
  }

  #read(path: string): void {
    const { benchmark, entries, failures } = this.#stored;
    const text = readFileSync(path, "utf8");
    if (!new RegExp(`^\\{\\s*"benchmark":\\s*"${benchmark}"`).test(text)) {
      throw new Error(`${path} holds no results of the ${benchmark} benchmark`);
    }
    const earlier = JSON.parse(text) as Stored<Entry>;
    Object.assign(entries, earlier.entries);
    Object.assign(failures, earlier.failures);
  }

  #save(): void {
    if (!this.#out) return;
    writeFileSync(`${this.#out}.partial`, `${JSON.stringify(this.#stored)}\n`);
    renameSync(`${this.#out}.partial`, this.#out);
  }
}

/** Goes to stderr, which leaves stdout to the report. */
export function progress(line: string): void {
  console.error(`[${process.uptime().toFixed(0).padStart(3)} s] ${line}`);
}
